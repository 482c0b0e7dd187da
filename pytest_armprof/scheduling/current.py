"""Which scheduler library code dispatches to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_armprof.scheduling.protocols import Scheduler
from pytest_armprof.scheduling.schedulers import ThreadPoolScheduler

# Two stacks, so that an interceptor stays active when another scheduler is chosen.
schedulers: list[Scheduler] = [ThreadPoolScheduler(1)]
interceptors: list[Scheduler] = []


def current_scheduler() -> Scheduler:
    """The interceptor while one is active, else the scheduler in use: by default, one thread."""
    return (interceptors or schedulers)[-1]


@contextmanager
def use_scheduler(scheduler: Scheduler) -> Iterator[Scheduler]:
    """Run kernels on ``scheduler``, in every thread. An active interceptor still sees them."""
    if scheduler in interceptors:
        yield scheduler
        return
    schedulers.append(scheduler)
    try:
        yield scheduler
    finally:
        schedulers.pop()
