"""Writes MobileNetV2 and ResNet-50 as ordinary ONNX files, without PyTorch.

The weights are timm's, from Hugging Face, or seeded random ones for work offline.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuacc.devices.cache import cache_folder
from gpuacc.files import write_whole
from gpuacc.graph import Array, Shape

IMAGE_SHAPE = (3, 224, 224)
RECURRENT_UNITS = 256

Sizes = tuple[int | str, ...]


class Writer:
    """Adds nodes as PyTorch's exporter would, batch normalization and all. Names are timm's."""

    def __init__(self, trained: Mapping[str, Array] | None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.channels = {"input": IMAGE_SHAPE[0]}
        self._trained, self._random = trained, np.random.default_rng(0)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))
        self.channels[output] = self.channels[inputs[0]]
        return output

    def constant(self, name: str, values: Array) -> str:
        self.initializers.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def integers(self, *values: int) -> str:
        name = f"integers_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def join(self, *parts: str) -> str:
        y = self.node("Concat", *parts, axis=1)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def weight(self, name: str, shape: Shape, centre: float, spread: float) -> str:
        if self._trained is None:
            return self.constant(name, self._random.uniform(-spread, spread, shape) + centre)
        return self.constant(name, self._trained[name].reshape(shape))

    def convolution(
        self,
        x: str,
        name: str,
        norm: str,
        filters: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
    ) -> str:
        shape = (filters, self.channels[x] // groups, size, size)
        weights = self.weight(f"{name}.weight", shape, 0, math.sqrt(4 / math.prod(shape[1:])))
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        y = self.node("Conv", x, weights, group=groups, **window)
        self.channels[y] = filters
        centres = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        statistics = [self.weight(f"{norm}.{k}", (filters,), c, 0.1) for k, c in centres.items()]
        return self.node("BatchNormalization", y, *statistics)

    def classifier(self, x: str, name: str) -> str:
        shape = (1000, self.channels[x])
        weights = self.weight(f"{name}.weight", shape, 0, math.sqrt(3 / shape[1]))
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node(
            "Gemm", features, weights, self.weight(f"{name}.bias", (1000,), 0, 0.1), transB=1
        )

    def save(self, path: Path, input_shape: Sizes, output: str, output_shape: Sizes) -> None:
        """Writes the model, whose output is the last node's."""
        self.nodes[-1].output[0] = output
        first, last = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in (("input", input_shape), (output, output_shape))
        )
        graph = helper.make_graph(self.nodes, path.stem, [first], [last], self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, model.SerializeToString())


def mobilenet_v2(w: Writer) -> str:
    bounds = w.constant("zero", np.array(0)), w.constant("six", np.array(6))

    def relu6(x: str) -> str:
        return w.node("Clip", x, *bounds)

    x = relu6(w.convolution("input", "conv_stem", "bn1", 32, 3, stride=2))
    x = relu6(w.convolution(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 3, groups=32))
    x = w.convolution(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (filters, blocks, stride) in enumerate(stages, 1):
        for block in range(blocks):
            at, wide = f"blocks.{stage}.{block}", 6 * w.channels[x]
            y = relu6(w.convolution(x, f"{at}.conv_pw", f"{at}.bn1", wide, 1))
            y = relu6(
                w.convolution(
                    y, f"{at}.conv_dw", f"{at}.bn2", wide, 3, 1 if block else stride, wide
                )
            )
            y = w.convolution(y, f"{at}.conv_pwl", f"{at}.bn3", filters, 1)
            x = w.node("Add", y, x) if block else y
    return w.classifier(relu6(w.convolution(x, "conv_head", "bn2", 1280, 1)), "classifier")


def resnet_50(w: Writer) -> str:
    x = w.node("Relu", w.convolution("input", "conv1", "bn1", 64, 7, stride=2))
    x = w.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3), 1):
        for block in range(blocks):
            at, narrow = f"layer{stage}.{block}", 32 * 2**stage
            stride = 2 if stage > 1 and not block else 1
            y = w.node("Relu", w.convolution(x, f"{at}.conv1", f"{at}.bn1", narrow, 1))
            y = w.node("Relu", w.convolution(y, f"{at}.conv2", f"{at}.bn2", narrow, 3, stride))
            y = w.convolution(y, f"{at}.conv3", f"{at}.bn3", 4 * narrow, 1)
            if not block:
                x = w.convolution(
                    x, f"{at}.downsample.0", f"{at}.downsample.1", 4 * narrow, 1, stride
                )
            x = w.node("Relu", w.node("Add", y, x))
    return w.classifier(x, "fc")


NETWORKS: dict[str, tuple[str, Callable[[Writer], str]]] = {
    "mobilenet_v2": ("timm/mobilenetv2_100.ra_in1k", mobilenet_v2),
    "resnet_50": ("timm/resnet50.a1_in1k", resnet_50),
}


def onnx_file(name: str, trained: bool = True, batch: int = 1) -> Path:
    """Returns a network's ONNX file, and writes it into the cache on first use."""
    path = cache_folder() / "models" / f"{name}_{'imagenet' if trained else 'random'}_{batch}.onnx"
    if not path.exists():
        repository, architecture = NETWORKS[name]
        writer = Writer(_trained_weights(repository) if trained else None)
        architecture(writer)
        writer.save(path, (batch, *IMAGE_SHAPE), "logits", (batch, 1000))
    return path


def minilm_file() -> Path:
    return _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def kokoro_file() -> Path:
    return _download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def piper_file(suffix: str = "") -> Path:
    name = f"en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx{suffix}"
    return _download("rhasspy/piper-voices", name)


def recurrent_file(kind: str) -> Path:
    """Writes a model of one LSTM or GRU with random weights, over any number of steps."""
    path, w, units = (
        cache_folder() / "models" / f"{kind.lower()}.onnx",
        Writer(None),
        RECURRENT_UNITS,
    )
    rows = {"LSTM": 4, "GRU": 3}[kind] * units
    shapes = {"w": (1, rows, units), "r": (1, rows, units), "b": (1, 2 * rows)}
    weights = [w.weight(name, shape, 0, units**-0.5) for name, shape in shapes.items()]
    # PyTorch's GRU applies the reset gate after the recurrent GEMM.
    options = {"linear_before_reset": 1} if kind == "GRU" else {}
    w.node(kind, "input", *weights, hidden_size=units, **options)
    w.save(path, ("steps", 1, units), "states", ("steps", 1, 1, units))
    return path


def minilm_weights() -> Mapping[str, Array]:
    """Returns the weights of MiniLM, by their names in PyTorch."""
    return _trained_weights("sentence-transformers/all-MiniLM-L6-v2")


def imagenet_labels() -> list[str]:
    names = json.loads(_download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def _trained_weights(repository: str) -> Mapping[str, Array]:
    from safetensors.numpy import load_file

    return load_file(_download(repository, "model.safetensors"))


def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))
