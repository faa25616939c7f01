"""Networks of many kinds as PyTorch exports them, with seeded weights, and their 8-bit forms."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gpuacc.devices.cache import cache_folder
from gpuacc.frontends import open_model
from gpuacc.runtime.inputs import random_input
from tools import yolo, zoo


def _classifier(name: str) -> Any:
    import timm

    return timm.create_model(name)


def _face_embedder() -> Any:
    """Builds a network like MobileFaceNet: PReLU, and a depthwise layer as the last pooling."""
    from torch import nn

    def unit(wide: int, out: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
        convolution = nn.Conv2d(wide, out, size, stride, size // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(out), nn.PReLU(out)]

    parts, width = [*unit(3, 64, 3, 2), *unit(64, 64, 3, groups=64)], 64
    for out, blocks in ((64, 5), (128, 7), (128, 3)):
        for block in range(blocks):
            wide = 2 * out
            parts += [*unit(width, wide, 1), *unit(wide, wide, 3, 1 if block else 2, wide)]
            parts += unit(wide, width := out, 1)[:2]
    head = nn.Conv2d(512, 512, 7, groups=512), nn.Flatten(), nn.Linear(512, 128)
    return nn.Sequential(*parts, *unit(width, 512, 1), *head)


def _u_net() -> Any:
    import torch
    from torch import nn

    def block(wide: int, out: int) -> Any:
        pairs = [(nn.Conv2d(n, out, 3, padding=1), nn.GroupNorm(8, out)) for n in (wide, out)]
        return nn.Sequential(*(part for pair in pairs for part in (*pair, nn.SiLU())))

    class Level(nn.Module):  # type: ignore[misc]
        def __init__(self, wide: int, out: int) -> None:
            super().__init__()
            inner = Level(out, 2 * out) if out < 128 else block(out, 2 * out)
            self.down, self.up = block(wide, out), block(2 * out, out)
            self.below = nn.Sequential(
                nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * out, out, 2, 2)
            )

        def forward(self, x: Any) -> Any:
            return self.up(torch.cat([x := self.down(x), self.below(x)], 1))

    return nn.Sequential(Level(3, 32), nn.Conv2d(32, 3, 1))


_EXPORTED: dict[str, tuple[Callable[[], Any], int]] = {
    "resnet_18": (partial(_classifier, "resnet18"), 224),
    "efficientnet_b0": (partial(_classifier, "efficientnet_b0"), 224),
    "mobilenet_v3": (partial(_classifier, "mobilenetv3_large_100"), 224),
    "vit_tiny": (partial(_classifier, "vit_tiny_patch16_224"), 224),
    "face_embedder": (_face_embedder, 112),
    "u_net": (_u_net, 128),
}
"""Each network's builder, and the side of its square input."""


def _exported(name: str) -> Path:
    if not (path := cache_folder() / "models" / f"{name}.onnx").exists():
        import torch

        make, side = _EXPORTED[name]
        torch.manual_seed(0)
        network, pictures = make(), torch.rand(4, 3, side, side) * 2 - 1
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                torch.nn.init.ones_(module.weight)
        network.train()(pictures)  # Without real statistics, values would fade to nothing.
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(network.eval(), (pictures[:1],), path, external_data=False, verbose=False)
    return path


def _in_8_bits(path: Path) -> Path:
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    if (saved := path.with_stem(f"{path.stem}_int8")).exists():
        return saved
    options = onnxruntime.SessionOptions()  # It folds batch normalizations into the weights.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded := path.with_stem("folded"))
    onnxruntime.InferenceSession(path, options)
    model = onnx.load(folded)
    folded.unlink()
    # The quantizer names a constant's copies by adding digits, which may give a name that is taken.
    constants = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        node.input[:] = [name + "_" * (name in constants) for name in node.input]
    for tensor in model.graph.initializer:
        tensor.name += "_"
    inputs, unsigned = open_model(path).inputs.items(), quantization.QuantType.QUInt8
    feeds = ({name: random_input(info, seed) for name, info in inputs} for seed in range(2))
    reader = SimpleNamespace(get_next=partial(next, feeds, None))
    quantization.quantize_static(model, saved, reader, per_channel=True, activation_type=unsigned)
    return saved


def every_file() -> Iterator[Path]:
    for path in (*map(zoo.onnx_file, zoo.NETWORKS), yolo.onnx_file(), *map(_exported, _EXPORTED)):
        yield from (path, _in_8_bits(path))
    yield Path(
        str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_op15.onnx"))
    )
