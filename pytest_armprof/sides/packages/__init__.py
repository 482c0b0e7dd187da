"""Giving each side the versions of the packages that it pins."""
