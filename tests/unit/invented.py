"""The real engine, over workers that run a small project in this process on an invented clock.

A project's code spends time by calling ``spend(nanoseconds)``. Its tests take ``profiler`` and
fixtures, and may be marked with ``parametrize`` or ``skip``.
"""

import builtins
import inspect
import linecache
import math
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

from pytest_armprof.baselines.store import Store
from pytest_armprof.engine.session import Engine
from pytest_armprof.engine.settings import Settings
from pytest_armprof.gate.budget import Limit
from pytest_armprof.gate.policy import Policy
from pytest_armprof.model import WHOLE_TEST, Machine, Profile, Signature, Stats
from pytest_armprof.names import short_hash
from pytest_armprof.plugin import signatures
from pytest_armprof.plugin.selection import body_of
from pytest_armprof.processes.trees import Scratch
from pytest_armprof.profiling.calls import Call
from pytest_armprof.profiling.subjects import WHOLE, Batch
from pytest_armprof.sides import snapshots
from pytest_armprof.sides.lending import Lending
from pytest_armprof.sides.project import Project
from pytest_armprof.sides.stillness import Stillness
from pytest_armprof.units import parse_amount
from pytest_armprof.worker.crowding import ThreadTimes
from pytest_armprof.worker.messages import CollectedTest, Collection, Finished, ReachedCall
from pytest_armprof.worker.protocol import WorkerError


class SkipError(Exception):
    pass


def skip(reason):
    raise SkipError(reason)


def _run(profiler, target, args, name):
    profiler(target, *args, name=name)


def marking(**attributes):
    return lambda function: vars(function).update(attributes) or function


PYTEST = SimpleNamespace(
    fixture=lambda function: function,
    skip=skip,
    mark=SimpleNamespace(
        skip=marking(skipped=True),
        parametrize=lambda name, values: marking(cases=(name, values)),
        armprof=lambda budget: marking(options={"budget": (Limit("", *parse_amount(budget)),)}),
    ),
)


class InventedWorker:
    def __init__(self, world, side, files):
        self.world, self.alive, self.is_old = world, True, side.is_old
        self.root = side.tree.root if side.tree else world.root
        self.bias = math.exp(world.rng.gauss(0, world.noise))
        self.modules, self.items, self.spent, self.open_scopes = {}, {}, Counter(), []
        tests, errors = [], {}
        names = sorted(p.name for p in self.root.glob("test_*.py")) if files is None else files
        for file in (name for name in names if (self.root / name).exists()):
            try:
                tests += self.collect(file)
            except (ImportError, AttributeError, SkipError) as error:
                errors[file] = str(error)
        known = frozenset(test.id for test in tests)
        whole = frozenset(names) - errors.keys()
        self.collection = Collection((*tests,), known, whole, errors, (*{t.file for t in tests},))

    def load(self, name, *_):
        if name == "pytest":
            return PYTEST
        if name not in self.modules:
            path = self.root / f"{name}.py"
            module = self.modules[name] = ModuleType(name)
            tools = {"__import__": self.load, "spend": self.spend, "scope": self.scope}
            vars(module).update(__builtins__=vars(builtins) | tools, __file__=str(path))
            exec(compile(path.read_text(), str(path), "exec"), vars(module))
        return self.modules[name]

    def collect(self, file):
        module = self.load(file.removesuffix(".py"))
        for name, function in vars(module).items():
            if not name.startswith("test_"):
                continue
            parameter, values = getattr(function, "cases", (None, [None]))
            for index, value in enumerate(values):
                given = {parameter: value} if parameter else {}
                label = f"{value if isinstance(value, int) else f'{parameter}{index}'}]"
                identity = f"{file}::{name}" + (f"[{label}" if given else "")
                self.items[identity] = module, function, given
                yield CollectedTest(
                    identity,
                    file,
                    short_hash(body_of(function) + label),
                    skipped=hasattr(function, "skipped"),
                    values=signatures.digest(given, "/") if given else None,
                    inputs=signatures.digest(given, "/", "inputs") if given else None,
                    source=file,
                    function=name,
                    **getattr(function, "options", {}),
                )

    def spend(self, nanoseconds):
        for depth in range(len(self.open_scopes) + 1):
            self.spent["/".join(self.open_scopes[:depth])] += nanoseconds

    @contextmanager
    def scope(self, name):
        self.open_scopes.append(name)
        yield
        self.open_scopes.pop()

    def run(self, test, patience):
        self.world.on_run(self)
        module, function, given = self.items[test]
        self.queue, self.ending, names = [], Finished("passed"), Counter()

        def profiler(target, *args, name=None):
            target(*args)
            plain = name or target.__name__.replace("<lambda>", "call")
            names[plain] += 1
            unique = plain + (f"#{names[plain]}" if names[plain] > 1 else "")
            key = unique if name or any(not w.call.key for w, _ in self.queue) else ""
            call = signatures.signature(key, plain, bool(name), Call(target, (args, {})), "/")
            self.queue.append((ReachedCall(call, unique, 1, False), lambda: target(*args)))

        # The frames of the product are passed over in finding where a call was made.
        profiler = type(profiler)(
            profiler.__code__,
            globals() | {"__name__": "pytest_armprof.invented"},
            closure=profiler.__closure__,
        )
        profiler.__kwdefaults__ = {"name": None}
        profiler.run = partial(_run, profiler)

        def whole():
            wanted = inspect.signature(function).parameters.keys() - {"profiler", *given}
            function(profiler=profiler, **given, **{n: getattr(module, n)() for n in wanted})

        try:
            self.spent.clear()
            whole()
            if not self.queue and len(self.spent) > 1:
                call, scopes = Signature(WHOLE_TEST, "test"), tuple(filter(None, self.spent))
                self.queue.append((ReachedCall(call, "test", 1, True, scopes=scopes), whole))
        except SkipError as error:
            self.ending = Finished("skipped", str(error))
        except (AttributeError, TypeError, AssertionError) as error:
            self.ending = Finished("failed", repr(error))
        return self.proceed(None)

    def proceed(self, patience):
        if not self.queue:
            return replace(self.ending, files=tuple(m.__file__ for m in self.modules.values()))
        waiting, self.subject = self.queue.pop(0)
        return waiting

    def batch(self, iterations, core):
        self.spent.clear()
        self.subject()
        times = {path: spent * self.bias for path, spent in self.spent.items()}
        return Batch(times, times[WHOLE] * iterations)

    def long_run(self, turns, iterations):
        return [self.batch(iterations, None) for _ in range(turns)]

    def inspect(self, iterations, instrument, timeline):
        times = self.batch(1, None).times
        tops = (Stats(p, "scope", 1, t, t, t, t) for p, t in times.items() if p and "/" not in p)
        return Profile(() if instrument else tuple(tops))

    def look(self, iterations, lenses):
        self.world.on_profile(self)
        return ()

    def crash(self):
        self.alive = False
        raise WorkerError(self, "the worker crashed with SIGSEGV")

    def probe(self):
        return {"loop": 1.0}

    def thread_times(self):
        return ThreadTimes()

    def memory(self):
        return 0

    def settle(self, one_thread):
        return False

    def has_children(self):
        return False

    def kill(self):
        self.alive = False

    wait_to_stop = kill

    def ask_to_stop(self):
        pass

    wait_until_ready = ask_to_stop


class World:
    """A project in ``root``. ``keep`` makes its present state the old code."""

    def __init__(self, folder: Path, noise=0.005, seed=0):
        self.root, self.old = folder.resolve() / "project", folder.resolve() / "old"
        self.noise, self.rng = noise, random.Random(seed)
        self.on_run = self.on_profile = lambda worker: None
        self.shown = []

    def write(self, files, root=None):
        root = root or self.root
        root.mkdir(exist_ok=True)
        for stale in root.glob("*.py"):
            stale.unlink()
        for name, text in files.items():
            (root / name).write_text(text + "\n")
        return self

    def keep(self, files):
        return self.write(files).write(files, self.old)

    def start(self, order, litter):
        return InventedWorker(self, order.side, order.files)

    def say(self, text):
        pass

    def show(self, text, seconds_left):
        self.shown.append((text, seconds_left))

    def against(self, **options):
        return self.gate(against=str(self.old), policy=Policy(True, may_add=True), **options)

    def update(self, **options):
        return self.gate(mode="update", policy=Policy(fail_uncompared=True), **options)

    def gate(self, machine="ci", **options):
        settings = Settings(self.root / ".armprof", **{"policy": Policy(strict=True)} | options)
        project, store = Project(self.root, settings.baselines), Store(settings.baselines)
        store.load()
        linecache.clearcache()
        with Scratch() as scratch:
            about = settings, project, Stillness(project), store, Machine(machine)
            lending = Lending(project, store.cache, ())
            engine = Engine(*about, lending, scratch, lambda provenance: self, self)
            engine.collection = engine.discover()
            tests = [test for test in engine.collection.tests if not test.skipped]
            outcomes = engine.measure(tests).values()
            gone, orphans = engine.left_over()
            engine.provenance.watcher.close()
            if baselines := [outcome.baseline for outcome in outcomes if outcome.baseline]:
                store.update(baselines)
                snapshots.keep(engine.snapshot, store.cache, [])
        benchmarks = {b.id.partition("::")[2]: b for o in outcomes for b in o.benchmarks}
        return SimpleNamespace(
            benchmarks=benchmarks,
            verdicts={name: benchmark.verdict for name, benchmark in benchmarks.items()},
            gone=[*gone, *orphans, *(name for outcome in outcomes for name in outcome.gone)],
            skipped=[test.id for test in engine.collection.tests if test.skipped],
            errors=[outcome.error for outcome in outcomes if outcome.error],
            failed=any(benchmark.failed for benchmark in benchmarks.values()),
            caveats=[caveat for b in benchmarks.values() for caveat in b.caveats],
            baselines=baselines,
        )
