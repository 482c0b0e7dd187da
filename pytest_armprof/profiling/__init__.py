"""Profiler, scopes and instruments. Standard library only."""
