"""Statistics and verdicts: no clock, no I/O."""
