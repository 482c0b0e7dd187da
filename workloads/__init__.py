"""The workloads that come with pytest-armprof: CPU kernels and a speech pipeline.

PYTEST_DONT_REWRITE: a program may import this package before pytest does.
"""
