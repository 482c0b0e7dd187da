import ast
import graphlib
from functools import cache
from pathlib import Path

import pytest_armprof

ROOT = Path(__file__).parents[2]
LAYERS = "__main__ cli peers extending plugin reports measure explain worker sides".split()
LAYERS += "baselines formats gate processes scheduling profiling emulation".split()
LAYERS += "workloads redaction estimates escaping names units model errors".split()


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


def import_cycle(package, ignored=None):
    """The modules of one cycle, or None. A package's __init__.py is a module like any other."""
    modules = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = path

    def module_of(parts):
        name = ".".join(parts)
        return name if name in modules else ".".join(parts[:-1])

    graph = {name: {*map(module_of, imports_of(path))} for name, path in modules.items()}
    graph.pop(ignored, None)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_no_modules_import_each_other_in_a_cycle():
    # The plugin's entry point defines names for its modules, and imports them only inside hooks.
    assert import_cycle(ROOT / "pytest_armprof", ignored="pytest_armprof.plugin") is None


def test_a_cycle_through_a_package_and_a_function_level_import_is_seen(tmp_path):
    (tmp_path / "top/inner").mkdir(parents=True)
    (tmp_path / "top/user.py").write_text("def wrap():\n    from top.inner import adapt\n")
    (tmp_path / "top/inner/__init__.py").write_text("from top.inner import one\n")
    (tmp_path / "top/inner/one.py").write_text("from top.user import wrap\n")
    assert import_cycle(tmp_path / "top") == {"top.user", "top.inner", "top.inner.one"}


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
