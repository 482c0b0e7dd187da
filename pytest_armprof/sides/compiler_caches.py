"""Giving a side empty caches of compiled code, which would otherwise hold the other side's."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_armprof.names import cache_folder, qemu_plugin_folder, user_cache
from pytest_armprof.sides.kinds import holds_machine_code

_VARIABLES = """NUMBA_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TORCH_EXTENSIONS_DIR TRITON_CACHE_DIR
POCL_CACHE_DIR CUDA_CACHE_PATH CUPY_CACHE_DIR CYTHON_CACHE_DIR""".split()
# Setting these would switch a cache on.
_ONLY_IF_SET = ("JAX_COMPILATION_CACHE_DIR",)
# Tools keep programs that they downloaded here, which no side could make again.
_DOWNLOADS = "ms-playwright selenium puppeteer cypress uv pip pypoetry pre-commit bazel".split()


def own_caches(
    folder: Path, inherited: Mapping[str, str], is_shared: Callable[[str], bool]
) -> dict[str, str]:
    """The variables that point them into ``folder``. Caches of data, such as models, are shared."""
    others = (
        name
        for name, value in inherited.items()
        if "CACHE" in name and not name.startswith(("XDG_", "UV_", "PIP_", "PYTHON"))
        if name in _ONLY_IF_SET or (os.path.isabs(value) and holds_machine_code(Path(value)))
    )
    variables = {name: folder / name.lower() for name in (*_VARIABLES, *others)}
    variables["XDG_CACHE_HOME"] = home = folder / "home"
    for path in variables.values():
        path.mkdir(exist_ok=True)
    try:
        for entry in Path(inherited.get("XDG_CACHE_HOME") or user_cache()).glob("*"):
            is_kept = entry.name.lower() in _DOWNLOADS or is_shared(entry.name)
            if entry.name != cache_folder().name and (is_kept or not holds_machine_code(entry)):
                (home / entry.name).symlink_to(entry, entry.is_dir())
        plugins = qemu_plugin_folder()
        link = home / plugins.parent.name / plugins.name
        if plugins.exists() and not link.exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(plugins, target_is_directory=True)
    except OSError:  # Without links, an empty folder would cost the user their downloads.
        del variables["XDG_CACHE_HOME"]
    return {name: str(path) for name, path in variables.items() if not is_shared(name)}
