"""Gives a child process the stand-ins. Python imports this module as it starts.

gpuacc is imported only once the process asks for a package that it stands in for.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_PACKAGES = ("ai_edge_litert", "onnxruntime", "tflite_runtime")


class _StandIns:
    """An import hook whose module replaces itself with the stand-in."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _PACKAGES:
            return None
        if find_spec("gpuacc") is None:
            print(f"gpuacc: {sys.executable} lacks gpuacc, and keeps its {name}", file=sys.stderr)
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from gpuacc.compat import children, install

        install(**children.inherited_options())


def _run_hidden_sitecustomize() -> None:
    """Runs the module of this name that Python would have imported without this folder."""
    own = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every child's start)
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != own])
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _StandIns())
    _run_hidden_sitecustomize()
