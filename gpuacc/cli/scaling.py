"""How a picture's pixels become an input's values: from the options, or from the model's files."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

from gpuacc.cli.preprocessor import Preprocessor
from gpuacc.errors import InputError
from gpuacc.frontends.tflite_metadata import input_normalization


@dataclass(frozen=True)
class PixelScaling:
    """The scaling (pixel - mean) / std. Each is one number, or one for each input channel."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False
    origin: str = "--mean and --std"

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or 0 in self.std:
            raise InputError(f"the scaling from {self.origin} must be finite, with no std of 0")

    def __str__(self) -> str:
        return f"(pixel - {_listed(self.mean)}) / {_listed(self.std)}"


NAMED = {
    "raw": (PixelScaling(), "0 to 255: EfficientNet in Keras, MLPerf Tiny"),
    "unit": (PixelScaling(std=(255,)), "0 to 1: YOLO"),
    "signed": (PixelScaling((127.5,), (127.5,)), "-1 to 1: TensorFlow's MobileNet and Inception"),
    "imagenet": (
        PixelScaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
        "most classifiers from PyTorch",
    ),
    "caffe": (PixelScaling((103.939, 116.779, 123.68), bgr=True), "VGG and ResNet in Keras"),
}


@dataclass(frozen=True)
class PictureOptions:
    scaling: PixelScaling | None = None
    bgr: bool = False
    may_guess: bool = False
    """Whether to guess an unknown scaling, for commands that only time or compare."""

    @staticmethod
    def parse(
        name: str | None,
        mean: str | None = None,
        std: str | None = None,
        bgr: bool = False,
        may_guess: bool = False,
    ) -> PictureOptions:
        if name is None and mean is None and std is None:
            return PictureOptions(None, bgr, may_guess)
        if name is None:
            scaling = PixelScaling(_numbers("--mean", mean, 0), _numbers("--std", std, 1))
        elif mean is not None or std is not None:
            raise InputError("--scaling stands for --mean and --std: give it or them, not both")
        elif name.lower() in NAMED:
            scaling = replace(NAMED[name.lower()][0], origin=f"--scaling {name}")
        else:
            raise InputError(f"no scaling is named {name!r}. {choices()}")
        return PictureOptions(scaling, bgr, may_guess)


def stated_scaling(model: Path, position: int) -> PixelScaling | None:
    """Returns an input's scaling from the model's metadata, or else its preprocessor's config."""
    if model.is_file() and (found := input_normalization(model, position)):
        return PixelScaling(found.mean or (0,), found.std or (1,), origin="the model's metadata")
    if (config := Preprocessor.beside(model)) and (numbers := config.mean_and_std()):
        return PixelScaling(*numbers, config.is_bgr, str(config.path))
    return None


def choices() -> str:
    lines = ["The usual choices are:"]
    for name, (scaling, use) in NAMED.items():
        long = (
            f"--mean {_listed(scaling.mean)} --std {_listed(scaling.std)}" + " --bgr" * scaling.bgr
        )
        lines.append(f"  --scaling {name:9} {use} ({long})")
    return "\n".join(lines)


def _numbers(option: str, text: str | None, default: float) -> tuple[float, ...]:
    try:
        return (default,) if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{option} {text!r} is not a number, or numbers with commas") from None


def _listed(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
