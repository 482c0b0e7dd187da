"""Ways to see where a call's time goes. They disturb it, so each has passes of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from typing import Any

from pytest_armprof.worker.lenses.raw_profiles import ProfileCollector, RawProfile

#: Stacks of every thread, task and child; call counts; native symbols; a model's operators.
SAMPLED, TRACED, NATIVE, OPERATORS = "sampled", "traced", "native", "operators"


def look(
    run: Callable[[Callable[[], Any]], float], names: Sequence[str], calls: int
) -> tuple[RawProfile, ...]:
    """``run`` holds a context manager over the calls that it makes, and returns their time."""
    with ExitStack() as stack:
        modules = (import_module(f"{__name__}.{name}") for name in names)
        lenses: list[ProfileCollector] = [stack.enter_context(closing(module.ProfileCollector())) for module in modules]

        @contextmanager
        def windows() -> Iterator[None]:
            with ExitStack() as opened:
                for lens in lenses:
                    opened.enter_context(lens.window())
                yield

        timed = run(windows)
        return tuple(lens.sighting(timed, calls) for lens in lenses)
