"""Runs every suite of this folder, each in a process of its own, and fails if any does."""

import pkgutil
import subprocess
import sys
from pathlib import Path

names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
statuses = [
    subprocess.run([sys.executable, "-m", f"{__package__}.{name}"]).returncode
    for name in names
    if not name.startswith("_")
]
sys.exit(any(statuses))
