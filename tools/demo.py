"""Classifies a photo with a pretrained MobileNetV2, through OpenCL kernels made for this device."""

from __future__ import annotations

import argparse
import statistics
import sys
import timeit
from importlib.resources import files
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.backends.policy import backend_for, best_device
from gpuacc.cli.labels import top_five
from gpuacc.cli.pictures import read_picture
from gpuacc.cli.scaling import PictureOptions
from gpuacc.cli.terminal import progress_bar, say
from tools import zoo


def classify(photo: Path) -> None:
    device = best_device()
    backend = backend_for(device.type)
    scaling = PictureOptions.parse("imagenet")
    image, _ = read_picture(photo, gpuacc.TensorInfo((1, *zoo.IMAGE_SHAPE)), scaling)
    path, labels = zoo.onnx_file("mobilenet_v2"), zoo.imagenet_labels()
    say(f"Model:   {path}")
    say(f"Photo:   {photo}")
    say(f"Device:  {device.name} ({backend}, {device.profile.platform})")

    with progress_bar("Compiling kernels") as progress:
        model = gpuacc.load(path, backends=[backend], device=device, progress=progress)
    logits = model.run(image)["logits"]
    odds = np.exp(logits - logits.max())
    say()
    for guess in top_five(odds / odds.sum(), model.outputs["logits"], labels)[0]:
        say(f"{guess.score:7.1%}  {guess.label}")

    seconds = statistics.median(timeit.repeat(lambda: model.run(image), number=1, repeat=30))
    reference = gpuacc.load(path, backends=["CpuRef"]).run(image)["logits"]
    distance = np.linalg.norm(logits - reference) / np.linalg.norm(reference)
    say()
    say(f"Latency: {seconds * 1e3:.1f} ms (median of 30 runs, {model.launches} kernels each)")
    say(f"Distance from CpuRef: {distance:.1e} (relative L2)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    photo = parser.parse_args().photo or Path(str(files("skimage") / "data" / "chelsea.png"))
    try:
        classify(photo)
    except (gpuacc.GpuAccError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
