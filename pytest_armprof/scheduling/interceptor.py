"""Stands in for the current scheduler and records every dispatch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, Self, cast

from pytest_armprof.errors import ArmprofError
from pytest_armprof.profiling.clock import now
from pytest_armprof.profiling.profiler import Profiler
from pytest_armprof.profiling.scopes import AnyDetails, Scope, open_node
from pytest_armprof.scheduling import current
from pytest_armprof.scheduling.protocols import Hints, Kernel, OpKernel, Scheduler, Task

Adapter = Callable[[Any, "SchedulerInterceptor"], Any]

_MAX_DISPATCHES = 100_000


@dataclass(frozen=True, slots=True)
class Dispatch:
    """One kernel's run: its duration in nanoseconds, and whether it raised."""

    name: str
    duration: float
    raised: bool = False


class SchedulerInterceptor:
    """A Scheduler that forwards everything and times each dispatch under the open scope.

    Inside ``with interceptor:`` it is ``current_scheduler()``. On leaving, the scheduler and
    its number of threads are as they were.
    """

    def __init__(self, profiler: Profiler, adapter: Adapter | None = None) -> None:
        self._recorder = profiler._recorder
        self._adapter = adapter
        self._undo = ExitStack()
        #: The dispatches in the order they ended, up to 100,000; the profiler totals them all.
        self.kernels: list[Dispatch] = []

    def __enter__(self) -> Self:
        current.interceptors.append(self)
        self._undo.callback(current.interceptors.remove, self)
        self._undo.callback(self._target.set_num_threads, self._target.num_threads())
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._undo.close()

    @property
    def _target(self) -> Scheduler:
        return current.schedulers[-1]

    def set_num_threads(self, num_threads: int) -> None:
        self._target.set_num_threads(num_threads)

    def num_threads(self) -> int:
        return self._target.num_threads()

    def schedule(self, kernel: Kernel, hints: Hints = Hints()) -> None:  # noqa: B008
        with self.kernel(kernel.name, **_declared(kernel)):
            self._target.schedule(cast(Kernel, self._traced(kernel, "run")), hints)

    def schedule_op(self, kernel: OpKernel, hints: Hints, tensors: Any) -> None:
        with self.kernel(kernel.name, **_declared(kernel)):
            self._target.schedule_op(cast(OpKernel, self._traced(kernel, "run_op")), hints, tensors)

    def run_workloads(self, workloads: Sequence[Task]) -> None:
        with self.kernel("Workload"):
            self._target.run_workloads(self._traced_tasks("Workload", workloads))

    def run_tagged_workloads(self, workloads: Sequence[Task], tag: str | None = None) -> None:
        name = tag or "Unknown"
        with self.kernel(name):
            self._target.run_tagged_workloads(self._traced_tasks(name, workloads), tag)

    def wrap(self, target: Any) -> Any:
        """An executor, session, model or queue that works as before and records its kernels."""
        from pytest_armprof.scheduling.adapters import adapt

        wrapped = (self._adapter or adapt)(target, self)
        if wrapped is None:
            raise ArmprofError(
                f"no adapter intercepts a {type(target).__module__}.{type(target).__name__}; "
                "there are adapters for concurrent.futures executors, ONNX Runtime sessions, "
                "PyTorch modules, LiteRT interpreters and OpenCL queues, and the "
                "pytest_armprof_intercept hook adds more"
            )
        return wrapped

    @property
    def timing(self) -> bool:
        """Whether the gated time is being taken now, so that adapters must do nothing costly."""
        return self._recorder.timing

    @contextmanager
    def kernel(
        self, name: str, *, details: AnyDetails | None = None, **work: float | None
    ) -> Iterator[None]:
        """Time a block as one kernel. ``work`` is any of ops, bytes_read and bytes_written."""
        timer, raised = Scope(name, self._recorder, "kernel", details, **work), True
        timer.__enter__()
        try:
            yield
            raised = False
        finally:
            self._list(name, timer.close() or 0, raised)

    def recorder(self) -> Callable[..., None]:
        """A function that records, under the scope open now, kernels that something else timed.

        It may be called later, from any thread: ``record(name, duration, details=None,
        lane=None, start=None, raised=False)``. ``lane`` and ``start``, on the clock of
        ``time.perf_counter_ns``, place the kernel on the timeline.
        """
        parent, listed = open_node(self._recorder), not self._recorder.repeating

        def record(
            name: str,
            duration: float,
            *,
            details: AnyDetails | None = None,
            lane: str | None = None,
            start: float | None = None,
            raised: bool = False,
        ) -> None:
            node = parent.child(name, "kernel")
            node.add(max(duration, 0))
            if details is not None:
                node.describe(details)
            if start is not None:
                self._recorder.add_span(name, "kernel", start, duration, lane)
            if listed:
                self._list(name, duration, raised)

        return record

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have an adapter's changes undone when interception ends."""
        self._undo.callback(callback)

    def _list(self, name: str, duration: float, raised: bool) -> None:
        if not self._recorder.repeating and len(self.kernels) < _MAX_DISPATCHES:
            self.kernels.append(Dispatch(name, duration, raised))

    def _traced(self, kernel: Kernel | OpKernel, method: str) -> object:
        """The kernel itself, unless a timeline needs to see each thread's share of it."""
        if self._recorder.timeline is None:
            return kernel
        run = partial(self._run_traced, kernel.name, getattr(kernel, method))
        return SimpleNamespace(name=kernel.name, window=kernel.window, **{method: run})

    def _traced_tasks(self, name: str, tasks: Sequence[Task]) -> Sequence[Task]:
        if self._recorder.timeline is None:
            return tasks
        return [partial(self._run_traced, name, task) for task in tasks]

    def _run_traced(self, name: str, run: Callable[..., object], *arguments: object) -> None:
        start = now()
        try:
            run(*arguments)
        finally:
            self._recorder.add_span(f"{name} (window)", "kernel", start, now() - start)


def _declared(kernel: object) -> dict[str, Any]:
    names = "details", "ops", "bytes_read", "bytes_written"
    return {name: getattr(kernel, name, None) for name in names}
