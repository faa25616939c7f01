"""Runs a script, or a module as `python -m` does, with the stand-ins installed."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from gpuacc.compat import install, notice

_USAGE = "usage: python -m gpuacc.compat (SCRIPT | -m MODULE) [ARGS]"


def _refuse(*problem: str) -> NoReturn:
    print(*problem, _USAGE, sep="\n", file=sys.stderr)
    sys.exit(2)


def _run_module(name: str) -> None:
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        sys.exit(f"{sys.executable}: {error}")
    if spec is None:
        sys.exit(f"{sys.executable}: No module named {name}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _main() -> None:
    del sys.argv[0]
    if is_module := sys.argv[:1] == ["-m"]:
        del sys.argv[0]
    if not sys.argv:
        _refuse()
    if not (is_module or Path(sys.argv[0]).is_file()):
        _refuse(f"{sys.argv[0]!r} is not a file")
    install()
    notice.request()
    if is_module:
        _run_module(sys.argv[0])
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


_main()
