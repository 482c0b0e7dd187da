"""Finding asv's benchmarks, by asv's rules."""

from __future__ import annotations

import inspect
import itertools
import json
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from pytest_armprof.peers.asv.running import Benchmark
from pytest_armprof.plugin import add_note, add_test_folder

_KIND = re.compile(r"(time|timeraw|peakmem|mem|track)_.|(Timeraw|Time|PeakMem|Mem|Track)[A-Z_].")
_LEFT_OUT = "asv's mem_ and track_ benchmarks are left out, since they time nothing."
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//.*|/\*[\s\S]*?\*/')
_FOLDER = re.compile(r'"benchmark_dir"\s*:\s*("(?:\\.|[^"\\])*")')


class Suites:
    def __init__(self, config: pytest.Config, files: Iterable[Path]) -> None:
        self._config = config
        self._folders = [folder for folder in map(benchmark_folder, files) if folder.is_dir()]
        for folder in self._folders:
            add_test_folder(config, folder)

    def pytest_sessionstart(self) -> None:
        """testpaths seldom names them."""
        config = self._config
        if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
            paths = [(config.rootpath / argument).resolve() for argument in config.args]
            missed = (f for f in self._folders if not any(map(f.is_relative_to, paths)))
            config.args += map(str, missed)

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        found = yield
        is_module = file_path.suffix == ".py" and file_path.name != "conftest.py"
        folder = next(filter(file_path.resolve().is_relative_to, self._folders), None)
        if not (is_module and folder and _is_in_package(file_path.resolve(), folder)):
            return found
        ours = AsvModule.from_parent(parent, path=file_path)
        patterns = parent.config.getini("python_files")
        ours.has_tests = any(fnmatch(file_path.name, pattern) for pattern in patterns)
        return [ours]


def benchmark_folder(file: Path) -> Path:
    """The file is JSON with comments, and perhaps with trailing commas."""
    content = file.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    named = _FOLDER.search(_STRING_OR_COMMENT.sub(r"\1", text))
    return (file.parent / (json.loads(named[1]) if named else "benchmarks")).resolve()


def _is_in_package(file: Path, folder: Path) -> bool:
    """asv imports no script from a folder of data."""
    between = (parent for parent in file.parents if folder in parent.parents)
    return all((parent / "__init__.py").exists() for parent in between)


class AsvModule(pytest.Module):
    has_tests = False

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        if self.has_tests:
            yield from super().collect()
        for name, value in list(vars(self.obj).items()):
            if name.startswith("_"):
                continue
            if inspect.isfunction(value):
                yield from self._items(name, None, name, value)
            elif inspect.isclass(value) and not inspect.isabstract(value):
                for attribute, member in inspect.getmembers_static(value):
                    is_wrapped = isinstance(member, staticmethod | classmethod)
                    if inspect.isfunction(function := member.__func__ if is_wrapped else member):
                        yield from self._items(f"{name}.{attribute}", value, attribute, function)

    def _items(
        self, name: str, owner: type | None, attribute: str, function: Any
    ) -> Iterator[pytest.Item]:
        named = _KIND.match(getattr(function, "benchmark_name", attribute).rpartition(".")[2])
        if not named or getattr(function, "skip_benchmark", False):
            return
        if (kind := (named[1] or named[2]).lower()) in ("mem", "track"):
            add_note(self.config, _LEFT_OUT)
            return
        benchmark = Benchmark(kind, self.obj, owner, attribute)
        axes = _axes(benchmark.bind()[1].first("params", ()))
        cases = zip(itertools.product(*axes), itertools.product(*map(_ids, axes)), strict=True)
        for values, ids in cases:
            test = benchmark.as_test(function, values)
            label = f"{name}[{'-'.join(ids)}]" if ids else name
            item = pytest.Function.from_parent(self, name=label, callobj=test)
            if kind == "peakmem":
                item.add_marker(pytest.mark.armprof(gate_on=["peak_rss"]))
            yield item


def _axes(params: Iterable[Any]) -> list[list[Any]]:
    """One list of values stands for one parameter."""
    given = list(params)
    if given and not isinstance(given[0], tuple | list):
        return [given]
    return [list(axis) for axis in given]


def _ids(values: Sequence[Any]) -> list[str]:
    ids, seen = [], Counter[str]()
    for value in values:
        text = value if isinstance(value, str) else getattr(value, "__name__", None) or repr(value)
        text = " ".join(re.sub(r" at 0x[0-9a-fA-F]+| from '[^']*'", "", str(text)).split())[:60]
        seen[text] += 1
        ids.append(text if seen[text] == 1 else f"{text}#{seen[text]}")
    return ids
