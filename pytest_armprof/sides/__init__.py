"""Preparing each version of the project as a separate copy that is ready to run."""
