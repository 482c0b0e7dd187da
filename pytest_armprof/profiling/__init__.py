"""The profiler, scopes and instruments. Importing them needs only the standard library."""
