"""Making both sides of a pair draw the same random input, though the test sets no seed."""

from __future__ import annotations

import random
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Where every NumPy generator that is given no seed gets one.
_NUMPY_ENTROPY = "numpy.random.bit_generator"


class Seeder:
    """Also a finder, to reach NumPy's generators when they are imported."""

    def __init__(self, seed: int, root: str) -> None:
        self._seed, self._entropy = seed, random.Random(seed)
        plain = random.Random.seed

        def seed_alike(generator: random.Random, a: Any = None, version: int = 2) -> None:
            # Only for the project. Libraries use unseeded generators to name temporary files.
            caller = sys._getframe(1).f_back if a is None else None
            file = caller.f_code.co_filename if caller else ""
            is_ours = file.startswith(root) and "-packages" not in file
            plain(generator, self._entropy.getrandbits(64) if is_ours else a, version)

        setattr(random.Random, "seed", seed_alike)  # noqa: B010 - mypy refuses the assignment.
        if module := sys.modules.get(_NUMPY_ENTROPY):
            self._replace_entropy(module)
        else:
            sys.meta_path.insert(0, self)
        self.reseed()

    def reseed(self) -> None:
        self._entropy.seed(self._seed + 1)
        random.seed(self._seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self._seed)
        if generator := getattr(sys.modules.get("torch"), "default_generator", None):
            generator.manual_seed(self._seed)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _NUMPY_ENTROPY else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_replace_entropy(module: ModuleType) -> None:
                run(module)
                self._replace_entropy(module)

            vars(spec.loader)["exec_module"] = run_and_replace_entropy
        return spec

    def _replace_entropy(self, module: ModuleType) -> None:
        vars(module)["randbits"] = self._entropy.getrandbits
