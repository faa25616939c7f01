"""The report of `gpuacc check --report`, which users can share. It holds nothing personal."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from gpuacc.backends.base import Progress
from gpuacc.backends.opencl.calibration import ceilings
from gpuacc.backends.opencl.selftest import SelfTest
from gpuacc.devices.verdicts import PLAIN
from gpuacc.diagnose.schedules import Ranked, kernel_times
from gpuacc.errors import GpuAccError
from gpuacc.frontends import open_model
from gpuacc.graph import Layer, Network, Quantization, Shape, Tensor, TensorInfo
from gpuacc.layers import Convolution2d, DepthwiseConvolution2d, FullyConnected, Reverse, Softmax
from gpuacc.runtime.inputs import random_input
from gpuacc.version import VERSION

FORMAT_VERSION = 1
_RANKS = range(6)
_PATH = re.compile(r"(?:[A-Za-z]:\\|(?<![\w)])/(?=[\w.]))[^:\"'\n]*")
"""Matches a file path up to a colon or quote. Compilers' messages name the user's folders."""
_SAME = ((1, 1), (1, 1))
_BYTES = Quantization(0.02, 128)


def device_report(
    test: SelfTest, failures: Mapping[str, str | None], progress: Progress | None = None
) -> dict[str, Any]:
    """Returns the device's profile, self-test results, ceilings and times of schedules.

    `failures` are the self-test's results. A device whose plain kernels failed is not timed.
    """
    report: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "gpuacc_version": VERSION,
        "profile": json.loads(test.profile.to_json()),
        "backend": test.backend,
        "self_test": check_rows(failures),
        "ceilings": None,
        "schedules": [],
    }
    if failures[PLAIN]:
        return report
    try:
        report["ceilings"] = asdict(ceilings.measure(test.device))
    except GpuAccError as error:
        report["ceilings"] = {"error": _anonymous(str(error))}
    rounds = [(precision, rank) for precision in ("fp32", "fp16") for rank in _RANKS]
    for done, (precision, rank) in enumerate(rounds):
        if progress:
            progress(done, len(rounds))
        report["schedules"].append(_timed(test, precision, rank))
    return report


def check_rows(failures: Mapping[str, str | None]) -> list[dict[str, Any]]:
    return [
        {"check": check, "passed": not failure, "reason": failure and _anonymous(failure)}
        for check, failure in failures.items()
    ]


def _timed(test: SelfTest, precision: str, rank: int) -> dict[str, Any]:
    network = typical_layers(in_8_bits=precision == "fp32" and test.profile.int64)
    arrays = {name: random_input(tensor.info) for name, tensor in network.inputs.items()}
    chooser = Ranked(rank)
    backend = chooser.backend(test.backend, test.device, precision)
    result: dict[str, Any] = {"precision": precision, "rank": rank}
    try:
        result["kernels"] = kernel_times(open_model(network), arrays, backend)
    except GpuAccError as error:
        result["error"] = _anonymous(str(error))
    return result | {"choices": list(chooser.choices.values())}


def typical_layers(in_8_bits: bool) -> Network:
    """Builds a network of typical image and transformer layers, optionally one in 8 bits."""
    network, random = Network(), np.random.default_rng(0)

    def weighted(name: str, layer: Layer, x: Tensor, shape: Shape) -> Tensor:
        if x.info.quantization:
            weights = network.constant(random.integers(0, 256, shape, np.uint8), _BYTES)
        else:
            values = random.standard_normal(shape, np.float32)
            weights = network.constant(values / math.sqrt(shape[-1]))
        return network.add(layer, x, weights, name=name)

    def inner_input(name: str, shape: Shape) -> Tensor:
        """Adds an input behind a layer, since fp16 leaves the model's own inputs in float32."""
        return network.add(Reverse((1,)), network.input(name, TensorInfo(shape)))

    x = inner_input("image", (1, 28, 28, 128))
    x = weighted("3x3 convolution", Convolution2d(padding=_SAME), x, (128, 3, 3, 128))
    x = weighted("depthwise", DepthwiseConvolution2d(padding=_SAME), x, (1, 3, 3, 128))
    x = weighted("1x1 convolution", Convolution2d(), x, (512, 1, 1, 128))
    network.output("features", network.add(Reverse((1,)), x))
    x = weighted("GEMM", FullyConnected(), inner_input("tokens", (128, 384)), (1536, 384))
    network.output("weights", network.add(Softmax(), x))
    x = network.input("token", TensorInfo((1, 1024)))
    network.output("logits", weighted("GEMV", FullyConnected(), x, (1000, 1024)))
    if in_8_bits:
        x = network.input("bytes", TensorInfo((1, 28, 28, 128), "uint8", _BYTES))
        layer = Convolution2d(output=Quantization(1.0, 128))
        network.output("quantized", weighted("8-bit convolution", layer, x, (512, 1, 1, 128)))
    return network


def _anonymous(message: str) -> str:
    return _PATH.sub("FILE", message)
