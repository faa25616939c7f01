"""`python -m gpuacc.compat SCRIPT [ARGS]` runs a script with the stand-ins installed."""

import runpy
import sys
from pathlib import Path

from gpuacc.compat import install

del sys.argv[0]
if not sys.argv or not Path(sys.argv[0]).is_file():
    problem = f"{sys.argv[0]!r} is not a file\n" if sys.argv else ""
    print(f"{problem}usage: python -m gpuacc.compat SCRIPT [ARGS]", file=sys.stderr)
    sys.exit(2)
install()
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
runpy.run_path(sys.argv[0], run_name="__main__")
