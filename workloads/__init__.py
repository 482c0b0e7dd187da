"""The workloads that come with pytest-armprof: CPU kernels and a speech pipeline."""
