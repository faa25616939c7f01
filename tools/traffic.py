"""Prints the launches and the activation bytes of models, as planned for a GPU that is absent.

These are counts, and no timings. Each model is planned as by default, and with no kernels merged.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from gpuacc.backends.opencl.compiler.choices import keeping_apart
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.cli.terminal import print_table
from gpuacc.devices import device_profile
from gpuacc.diagnose.work import kernel_work
from gpuacc.frontends import open_model
from gpuacc.graph import Network
from tools import u_net, yolo, zoo


def seeded_models() -> dict[str, Path]:
    mobilenet = zoo.onnx_file("mobilenet_v2", trained=False)
    return {"MobileNetV2": mobilenet, "YOLOv8n": yolo.onnx_file(), "U-Net": u_net.onnx_file()}


def network_of(path: Path) -> Network:
    source = open_model(path)
    return source.build(source.usual_shapes)


def counts(network: Network, target: Target) -> tuple[int, float]:
    """Returns the launches and the megabytes of activations, as `gpuacc support` counts them."""
    kernels = kernel_work(Plan.of(network, target), network)
    return len(kernels), sum(kernel.activation_bytes for kernel in kernels) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="files besides three seeded networks")
    parser.add_argument("--profile", default="mali-g610")
    parser.add_argument("--precision", default="fp16", choices=("fp32", "fp16"))
    options = parser.parse_args()
    target = Target.of("GpuAcc", device_profile(options.profile), options.precision)
    rows = [["Model", "Launches", "MB", "Unmerged: launches", "MB"]]
    for name, path in (seeded_models() | {path.name: path for path in options.models}).items():
        network, row = network_of(path), [name]
        for each in (target, replace(target, chooser=keeping_apart(target.chooser))):
            launches, megabytes = counts(network, each)
            row += [str(launches), f"{megabytes:.1f}"]
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
