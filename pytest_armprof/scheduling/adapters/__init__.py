"""Adapters for executors and runtimes. Each is an implementation of pytest_armprof_intercept.

No adapter imports its runtime. If there is an object to wrap, the user has already imported it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

from pytest_armprof.scheduling.adapters import executors, litert, onnx_runtime, opencl, pytorch
from pytest_armprof.scheduling.adapters.interface import Interceptor

_WITH_OPERATORS = onnx_runtime, pytorch
_ADAPTERS = (executors, *_WITH_OPERATORS, litert, opencl)


def adapt(target: object, interceptor: Interceptor, among: Sequence[ModuleType] = _ADAPTERS) -> Any:
    """The target as wrapped by the first adapter that supports it, or None."""
    answers = (adapter.pytest_armprof_intercept(target, interceptor) for adapter in among)
    return next((answer for answer in answers if answer is not None), None)


adapt_model = partial(adapt, among=_WITH_OPERATORS)
