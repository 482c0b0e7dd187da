"""The @workload decorator, which registers code to measure."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

Factory = TypeVar("Factory", bound=Callable[..., Any])

_ATTRIBUTE = "__armprof_workload__"


@dataclass(frozen=True)
class Case:
    """What a workload returns when a bare callable is not enough.

    ``check`` gets the output of ``run`` and fails the test by raising or returning False.
    ``real_time`` is the seconds of input that one call handles, for the real-time factor.
    ``info`` goes into the report.
    """

    run: Callable[[], Any]
    check: Callable[[Any], object] | None = None
    real_time: float | None = None
    info: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    name: str
    factory: Callable[..., Any]
    params: Mapping[str, tuple[Any, ...]]
    check: Callable[..., object] | None

    def cases(self) -> dict[str, dict[str, Any]]:
        """The arguments of every combination of parameters, by the name of its test."""
        if not self.params:
            return {self.name: {}}
        columns = [list(zip(_labels(k, v), v, strict=True)) for k, v in self.params.items()]
        return {
            f"{self.name}[{'-'.join(label for label, _ in row)}]": {
                key: value for key, (_, value) in zip(self.params, row, strict=True)
            }
            for row in itertools.product(*columns)
        }


def workload(
    name: str,
    *,
    params: Mapping[str, Iterable[Any]] | None = None,
    check: Callable[..., object] | None = None,
) -> Callable[[Factory], Factory]:
    """Register a function that prepares its input and returns the callable, or Case, to time.

    Each combination of ``params`` is collected as a test; the function's other arguments are
    fixtures. ``check`` gets the output, and any parameters that it names.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f'a workload needs a name, as in @workload("resize"); got {name!r}')
    values = {}
    for key, given in (params or {}).items():
        values[key] = () if isinstance(given, str) or not isinstance(given, Iterable) else (*given,)
        if not values[key]:
            raise ValueError(f"parameter {key!r} of workload {name!r} needs a list of values")

    def register(factory: Factory) -> Factory:
        try:
            inspect.signature(factory).bind_partial(**values)
        except TypeError as error:
            raise TypeError(f"workload {name!r} does not take its params: {error}") from None
        setattr(factory, _ATTRIBUTE, Workload(name, factory, values, check))
        return factory

    return register


def declared_by(candidate: object) -> Workload | None:
    return getattr(candidate, _ATTRIBUTE, None) if inspect.isfunction(candidate) else None


def _labels(key: str, values: tuple[Any, ...]) -> list[str]:
    """Short, stable labels: a simple value itself, and otherwise the key with an index."""
    simple = [isinstance(value, str | int | float | None) for value in values]
    labels = [str(value) if ok else "" for value, ok in zip(values, simple, strict=True)]
    return [
        label
        if 0 < len(label) <= 40 and label.isprintable() and labels.count(label) == 1
        else f"{key}{index}"
        for index, label in enumerate(labels)
    ]
