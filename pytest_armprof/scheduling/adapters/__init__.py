"""Adapters for executors and runtimes. Each is an implementation of pytest_armprof_intercept.

None imports its runtime: whoever has an object to wrap has already done so.
"""

from __future__ import annotations

from typing import Any

from pytest_armprof.scheduling.adapters import executors, litert, onnx_runtime, opencl, pytorch
from pytest_armprof.scheduling.interceptor import SchedulerInterceptor

_ADAPTERS = (executors, onnx_runtime, pytorch, litert, opencl)


def adapt(target: object, interceptor: SchedulerInterceptor) -> Any:
    """The first adapter's answer, or None if none knows the target."""
    answers = (adapter.pytest_armprof_intercept(target, interceptor) for adapter in _ADAPTERS)
    return next((answer for answer in answers if answer is not None), None)
