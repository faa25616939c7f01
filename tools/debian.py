"""Unpacks Debian's packages into a folder, and runs programs from there.

Nothing is installed in the system, so the packages may be of another release or processor.
"""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path


def unpacked(path: Path, suite: str, architecture: str, packages: Sequence[str]) -> Path:
    """Returns `path`, after unpacking the packages and all that they need there if it is absent."""
    if not path.exists():
        print(f"Unpacking Debian {suite} for {architecture} into {path}", flush=True)
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        # So that the system's proxy and mirror settings hold here too.
        settings = subprocess.check_output(
            ["apt-config", "dump", "--no-empty", "Acquire"], text=True
        )
        command = ["mmdebstrap", "--quiet", "--variant=extract", "--skip=check/qemu"]
        command += [f"--architectures={architecture}", f"--aptopt={settings}"]
        command += [f"--include={','.join(packages)}", suite, str(partial)]
        subprocess.run(command, check=True)
        (partial / "lib").symlink_to("usr/lib")
        partial.rename(path)
    return path


def with_usr_of(root: Path) -> list[str]:
    """Returns the start of a command line whose process sees `root`'s `/usr` as its own."""
    script = 'mount --bind "$0" /usr && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, f"{root}/usr"]
