"""Turns a picture into the tensor that an input takes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuacc.errors import InputError
from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.affine import quantize

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class PixelScaling:
    """(pixel - mean) / std, with one number or one for each channel that the model sees."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False


def read_picture(path: Path, info: TensorInfo, scaling: PixelScaling) -> tuple[Array, str]:
    """The tensor, and a line that says what was done to get it."""
    picture = _opened(path)
    axes = _axes(info, path)
    sizes = dict(zip(axes, info.shape, strict=True))
    width, height = sizes["W"] or picture.width, sizes["H"] or picture.height
    mode = _MODES[sizes.get("C", 1)]
    resized = picture.convert(mode).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(resized))
    if scaling.bgr and mode != "L":
        pixels, mode = pixels[..., [2, 1, 0, 3][: len(mode)]], "BGR" + mode[3:]
    values, how = _scaled(pixels, info, scaling)
    if "C" not in axes:
        values = values[..., 0]
    elif "CHW" in axes:
        values = values.transpose(2, 0, 1)
    if "N" in axes:
        values = np.broadcast_to(values, (sizes["N"] or 1, *values.shape))
    colours = "grey" if mode == "L" else mode
    return values, f"resized to {width}x{height}, {colours}, {axes}, {how}"


def _opened(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a picture, an .npy file or an .npz file") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {path}: {error}") from None
    if picture.mode == "F":
        raise InputError(f"{path} has floating-point pixels of no known range; save it as .npy")
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        return Image.fromarray(np.rint(np.asarray(picture).clip(0, 65535) / 257).astype(np.uint8))
    return picture


def _axes(info: TensorInfo, path: Path) -> str:
    layouts = {4: ("NHWC", "NCHW"), 3: ("HWC", "CHW", "NHW"), 2: ("HW",)}.get(info.rank, ())
    for axes in layouts:
        sizes = dict(zip(axes, info.shape, strict=True))
        if sizes.get("C", 1) in _MODES and 1 not in (sizes["H"], sizes["W"]):
            return axes
    raise InputError(f"{path} is a picture, but the input, {info}, does not have a picture's shape")


def _scaled(pixels: Array, info: TensorInfo, scaling: PixelScaling) -> tuple[Array, str]:
    is_default = scaling.mean is None and scaling.std is None
    if is_default and info.dtype == np.int8:
        return (pixels.astype(np.int16) - 128).astype(np.int8), "pixels minus 128"
    if is_default and info.dtype == np.uint8:
        return pixels, "pixels as they are"
    if info.dtype.kind != "f" and not info.quantization:
        raise InputError(f"a picture cannot be scaled for an input of type {info.dtype}")
    mean, std = ((127.5,), (127.5,)) if is_default else (scaling.mean or (0,), scaling.std or (1,))
    if {len(mean), len(std)} - {1, pixels.shape[2]} or 0 in std:
        raise InputError(f"--mean and --std take 1 or {pixels.shape[2]} numbers, and no --std of 0")
    real = (pixels - np.array(mean)) / np.array(std)
    how = "(pixel - {}) / {}".format(*(",".join(f"{n:g}" for n in row) for row in (mean, std)))
    if info.quantization:
        return quantize(real, info), f"{how}, quantized"
    return real.astype(info.dtype), how
