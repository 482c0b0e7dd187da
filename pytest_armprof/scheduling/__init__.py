"""The Scheduler protocol, schedulers, the interceptor and runtime adapters."""
