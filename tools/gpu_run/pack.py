"""Gathers the wheels and sample models that `tools.gpu_run` needs, and checks their size."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.gpu_run.bundle import DEFAULT_FOLDER, ROOT, SAMPLES

_LIMIT_MIB = 64
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))
"""The wheels' platform tags. All are listed, since pip matches each tag exactly."""
_FOR_STEPS = ("gguf", "tinygrad")
_PRESENT = {
    *("flatbuffers", "markupsafe", "ml-dtypes", "numpy", "onnx", "pillow", "pyyaml"),
    *("requests", "rich", "tqdm", "typer", "typing-extensions"),
}
"""A machine that is set up for PyTorch and ONNX has these, and all that they require."""


def lacking(requirements: Iterable[str], python: str) -> set[str]:
    """Returns the packages to bring for these requirements, with those that they need in turn."""
    found, waiting = set[str](), list(requirements)
    there = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    there |= {"sys_platform": "linux", "platform_system": "Linux"}
    while waiting:
        wanted = Requirement(waiting.pop())
        name = canonicalize_name(wanted.name)
        if name not in found | _PRESENT and (not wanted.marker or wanted.marker.evaluate(there)):
            found.add(name)
            with suppress(metadata.PackageNotFoundError):
                waiting += metadata.requires(name) or ()
    return found


def pinned(name: str) -> str:
    """Returns a requirement for the installed version of a package, or for any if there is none."""
    try:
        return f"{name}=={metadata.version(name)}"
    except metadata.PackageNotFoundError:
        return name


def download(names: Iterable[str], python: str, machine: str, folder: Path) -> None:
    # Two versions of one package would stop the install.
    for stale in folder.glob("*.whl"):
        stale.unlink()
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", "--python-version", python, "--dest", str(folder)]
    command += [f"--platform={platform}_{machine}" for platform in _PLATFORMS]
    if subprocess.run([*command, *map(pinned, names)]).returncode:
        sys.exit("pip could not download the wheels")


def travelling_bytes(checkout: Path, folder: Path) -> int:
    """Returns the size of the bundle, plus every file in the checkout that Git does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
    paths = {checkout / name for name in listed.stdout.split("\0")} | set(folder.rglob("*"))
    return sum(path.stat().st_size for path in paths if path.is_file())


def main() -> None:
    samples = Path(os.environ.get("GPUACC_SAMPLES", ROOT.parent / "shared")) / "models"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, default=DEFAULT_FOLDER, help="the folder to fill")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--machine", default="x86_64", help="its processor, as `uname -m` says")
    parser.add_argument(
        "--add", action="append", default=[], metavar="PACKAGE", help="another that it lacks"
    )
    options = parser.parse_args()
    folder = options.bundle.resolve()

    if absent := [name for name in SAMPLES if not (samples / name).is_file()]:
        sys.exit(f"{samples} lacks {', '.join(absent)}; set GPUACC_SAMPLES")
    (folder / "models").mkdir(parents=True, exist_ok=True)
    for name in SAMPLES:
        shutil.copyfile(samples / name, folder / "models" / name)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    names = lacking([*project["dependencies"], *_FOR_STEPS], options.python) | {*options.add}
    download(sorted(names), options.python, options.machine, folder / "wheels")

    size = travelling_bytes(ROOT, folder) / 2**20
    print(f"{folder} and the working tree hold {size:.1f} MiB")
    if size > _LIMIT_MIB:
        sys.exit(f"that is over the limit of {_LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
