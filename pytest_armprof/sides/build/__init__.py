"""Giving each side its own build."""
