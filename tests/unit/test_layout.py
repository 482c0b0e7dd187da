import ast
import graphlib
from functools import cache
from pathlib import Path

import pytest_armprof

ROOT = Path(__file__).parents[2]
LAYERS = "__main__ cli peers extending plugin reports engine explain workers checkouts".split()
LAYERS += "baselines formats gate processes scheduling profiling".split()
LAYERS += "workloads estimates escaping names units model errors".split()


@cache
def imports_of(path):
    found = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            found += (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            found += (alias.name.split(".") for alias in node.names)
    return found


def test_imports_point_down_the_layers():
    upwards = [
        (layer, parts[1])
        for index, layer in enumerate(LAYERS)
        for path in [
            *ROOT.glob(f"pytest_armprof/{layer}/**/*.py"),
            *ROOT.glob(f"pytest_armprof/{layer}.py"),
        ]
        for parts in imports_of(path)
        if parts[0] == "pytest_armprof" and parts[1] in LAYERS[:index]
    ]
    assert upwards == []
    assert {path.stem for path in ROOT.glob("pytest_armprof/[a-z]*")} - {"py"} == {*LAYERS[1:]}


def test_no_modules_import_each_other_in_a_cycle():
    paths = ROOT.glob("pytest_armprof/**/*.py")
    modules = {p.relative_to(ROOT).with_suffix("").parts: p for p in paths if p.stem != "__init__"}
    graph = {
        name: {m for parts in imports_of(path) for m in ((*parts,), (*parts[:-1],)) if m in modules}
        for name, path in modules.items()
    }
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(modules)


def test_only_public_interfaces_are_used():
    for path in ROOT.glob("workloads/**/*.py"):
        assert {p[1] for p in imports_of(path) if p[0] == "pytest_armprof"} <= {
            *pytest_armprof.__all__
        }
    assert not [
        path
        for path in ROOT.glob("pytest_armprof/**/*.py")
        if "_pytest" in {p[0] for p in imports_of(path)}
    ]
