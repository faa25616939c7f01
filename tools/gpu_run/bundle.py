"""The folder that travels to the GPU machine: what it holds, and how it is installed there."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEFAULT_FOLDER = ROOT / "build" / "gpu_run"

PHOTO = "grace_hopper.bmp"
UINT8_MOBILENET = "mobilenet_v2_224_uint8.tflite"
IMAGE_MODELS = (
    UINT8_MOBILENET,
    "mobilenet_v1_0.25_224_float.tflite",
    "ssd_mobilenet_v1_uint8.tflite",
    "vww_96_int8.tflite",
    "selfie_segmentation_fp16.tflite",
    "ultraface_rfb_320.onnx",
)
SAMPLES = (PHOTO, *IMAGE_MODELS)


def wheels(folder: Path) -> list[Path]:
    return sorted((folder / "wheels").glob("*.whl"))


def install_command(folder: Path, site: Path) -> tuple[str, ...]:
    options = ("--quiet", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir")
    files = map(str, wheels(folder))
    return (sys.executable, "-m", "pip", "install", *options, "--target", str(site), *files)


def copy_sources(site: Path) -> None:
    """Lays the working tree out as a wheel would, so an edit needs no new bundle."""
    places = {name: site / name for name in ("gpuacc", "tools", "tests")}
    places |= {name: site / "gpuacc" / name for name in ("templates", "kernels_cl")}
    for name, place in places.items():
        shutil.copytree(ROOT / name, place, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", site)
