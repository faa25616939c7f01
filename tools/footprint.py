"""Measures device memory against what a model needs, and a batch of 10 against a batch of 1."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import gpuacc
from gpuacc.cli.terminal import print_table
from gpuacc.frontends import open_model
from gpuacc.graph import Array, Network
from gpuacc.passes import optimize
from gpuacc.runtime.inputs import random_input
from tools import zoo
from tools.benchmark import interleaved

_MIB = 2**20


def needs(network: Network) -> tuple[int, int]:
    """Returns the bytes of the weights, and of the largest set of tensors that are live at once."""
    nodes, unread = network.live_nodes(), network.use_counts()
    weights = {tensor for node in nodes for tensor in node.inputs if tensor.is_static}
    live, peak = set(network.inputs.values()), 0
    for node in nodes:
        live.update(node.outputs)
        peak = max(peak, sum(tensor.info.nbytes for tensor in live))
        unread.subtract(node.inputs)
        live = {tensor for tensor in live if unread[tensor]}
    return sum(tensor.info.nbytes for tensor in weights), peak


def _run(model: gpuacc.Model, arrays: list[Array], _: object) -> list[Array]:
    return list(model.run(arrays).values())


def measure(path: Path, backends: list[str] | None, device: str | None) -> list[str]:
    source, load = open_model(path), partial(gpuacc.load, path, backends=backends, device=device)
    weights, live = needs(optimize(source.build(source.usual_shapes)))
    models = {"one": load()}
    held = models["one"].device_bytes
    row = [path.name, *(f"{count / _MIB:.1f}" for count in (held, weights, live))]
    row.append(f"{(held - weights) / live:.2f}")
    try:
        models["ten"] = load(shapes={n: (10, *s[1:]) for n, s in source.usual_shapes.items()})
    except gpuacc.ModelError:  # The file's own shapes fix its batch.
        return [*row, "-", "-"]
    runners = {
        batch: partial(_run, model, [random_input(info) for info in model.inputs.values()])
        for batch, model in models.items()
    }
    times = interleaved(runners, [], 10)
    return [*row, f"{models['ten'].device_bytes / held:.2f}", f"{times['ten'] / times['one']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: MobileNetV2 and ResNet-50")
    parser.add_argument("--backend", action="append")
    parser.add_argument("--device")
    options = parser.parse_args()
    paths = options.models or [zoo.onnx_file(name, trained=False) for name in zoo.NETWORKS]
    heading = ["Model", "MiB", "Weights", "Live", "(MiB - weights) / live", "Memory x", "Time x"]
    print_table([heading, *(measure(path, options.backend, options.device) for path in paths)])


if __name__ == "__main__":
    main()
