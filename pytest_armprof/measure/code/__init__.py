"""The project's code: finding an older version, laying it out, and proving which one ran."""
