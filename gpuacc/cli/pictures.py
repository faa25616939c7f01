"""Turns a picture into the tensor that an input takes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from gpuacc.cli.preprocessor import Preprocessor
from gpuacc.cli.scaling import NAMED, PictureOptions, PixelScaling, choices, stated_scaling
from gpuacc.errors import InputError
from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.affine import quantize

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_picture(
    path: Path,
    info: TensorInfo,
    options: PictureOptions,
    model: Path | None = None,
    position: int = 0,
) -> tuple[Array, str]:
    """Returns a picture as an input tensor, and a line that says how it was converted.

    A size or scaling that is not given comes from the metadata or configuration of the file
    `model`, for its input at `position`.
    """
    picture, steps = open_picture(path), []
    info = _with_stated_size(info, model) if model else info
    axes = _axes(info, path)
    sizes = dict(zip(axes, info.shape, strict=True))
    width, height = sizes["W"] or picture.width, sizes["H"] or picture.height
    mode = _MODES[sizes.get("C", 1)]
    if picture.mode == "RGBA" and mode != "RGBA":
        picture = over_white(picture)
        steps.append("transparent parts laid over white")
    resized = picture.convert(mode).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(resized))
    scaling = options.scaling or _model_scaling(info, options, model, position)
    if (options.bgr or (scaling and scaling.bgr)) and mode != "L":
        pixels, mode = pixels[..., [2, 1, 0, 3][: len(mode)]], "BGR" + mode[3:]
    values, how = _scaled(pixels, info, scaling) if scaling else _as_bytes(pixels, info)
    if "C" not in axes:
        values = values[..., 0]
    elif "CHW" in axes:
        values = values.transpose(2, 0, 1)
    if "N" in axes:
        values = np.broadcast_to(values, (sizes["N"] or 1, *values.shape))
    colours = "grey" if mode == "L" else mode
    return values, ", ".join((*steps, f"resized to {width}x{height}", colours, axes, how))


def open_picture(path: Path) -> Image.Image:
    """Returns the picture upright and in 8 bits: RGBA if any of it is transparent, or else RGB."""
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
            white = _white_level(stored)
        if picture.mode.startswith("I"):  # Pillow would clip grey of over 8 bits, not scale it.
            picture = _in_8_bits(picture, white)
        colours = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a picture, an .npy file or an .npz file") from None
    except Exception as error:  # Each decoder has its own errors for a damaged file.
        raise InputError(f"cannot read the picture {path}: {error}") from None
    if picture.mode == "F":
        raise InputError(f"{path} has floating-point pixels of no known range; save it as .npy")
    is_opaque = colours.mode == "RGBA" and np.asarray(colours)[..., 3].min() == 255
    return colours.convert("RGB") if is_opaque else colours


def _in_8_bits(picture: Image.Image, white: int) -> Image.Image:
    levels = np.asarray(picture)
    if levels.min() < 0 or levels.max() > white:
        raise ValueError(
            f"its pixels go from {levels.min()} to {levels.max()}, and it does not say which "
            "value is white; save it in 8 or 16 unsigned bits, or as .npy"
        )
    alpha = 255 * (levels != picture.info.get("transparency", -1))
    return Image.fromarray(np.dstack([np.rint(levels * (255 / white)), alpha]).astype(np.uint8))


def _white_level(stored: Image.Image) -> int:
    """Returns the value of white in a grey picture of over 8 bits.

    Signed and 32-bit pixels have no range of their own, so only 8-bit values are read from them.
    """
    if isinstance(stored, TiffImageFile) and stored.mode.startswith("I;16"):
        return int(2 ** stored.tag_v2[BITSPERSAMPLE][0] - 1)
    return 255 if stored.mode == "I" and stored.format not in ("PNG", "PPM") else 65535


def over_white(picture: Image.Image) -> Image.Image:
    ground = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(ground, picture.convert("RGBA")).convert("RGB")


def _with_stated_size(info: TensorInfo, model: Path) -> TensorInfo:
    """Fills in an open NCHW input's size from Hugging Face's preprocessor configuration."""
    is_open = info.rank == 4 and info.shape[1] in (None, *_MODES) and not any(info.shape[2:])
    if not (is_open and (config := Preprocessor.beside(model))):
        return info
    return info.with_shape((info.shape[0], info.shape[1] or 3, *(config.size or (None, None))))


def _axes(info: TensorInfo, path: Path) -> str:
    layouts = {4: ("NHWC", "NCHW"), 3: ("HWC", "CHW", "NHW"), 2: ("HW",)}.get(info.rank, ())
    for axes in layouts:
        sizes = dict(zip(axes, info.shape, strict=True))
        if sizes.get("C", 1) in _MODES and 1 not in (sizes["H"], sizes["W"]):
            return axes
    advice = "; give one with --shape" * info.is_dynamic
    raise InputError(
        f"{path} is a picture, but the input, {info}, does not have a picture's shape{advice}"
    )


def _model_scaling(
    info: TensorInfo, options: PictureOptions, model: Path | None, position: int
) -> PixelScaling | None:
    """Returns the model's pixel scaling, or `None` for an 8-bit input that takes raw pixels."""
    takes_bytes = info.dtype in (np.uint8, np.int8)
    if takes_bytes and not info.quantization:
        return None
    _require_scalable(info)
    stated = stated_scaling(model, position) if model else None
    if takes_bytes and (stated is None or _only_rounds(stated, info)):
        return None
    if stated is None and not options.may_guess:
        raise InputError(f"the model does not say how to scale a picture for {info}. {choices()}")
    return stated or replace(NAMED["signed"][0], origin="a guess")


def _only_rounds(scaling: PixelScaling, info: TensorInfo) -> bool:
    """Whether scaling and then quantizing gives the raw pixels again, to within one."""
    if scaling.bgr or len({*scaling.mean}) > 1 or len({*scaling.std}) > 1:
        return False
    levels = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1)
    scaled, plain = _scaled(levels, info, scaling)[0], _as_bytes(levels, info)[0]
    return bool(np.abs(scaled.astype(int) - plain).max() <= 1)


def _as_bytes(pixels: Array, info: TensorInfo) -> tuple[Array, str]:
    if info.dtype == np.int8:
        return (pixels.astype(np.int16) - 128).astype(np.int8), "pixels minus 128"
    return pixels, "pixels as they are"


def _scaled(pixels: Array, info: TensorInfo, scaling: PixelScaling) -> tuple[Array, str]:
    _require_scalable(info)
    mean, std = (row[:1] if len({*row}) == 1 else row for row in (scaling.mean, scaling.std))
    if {len(mean), len(std)} - {1, channels := pixels.shape[2]}:
        raise InputError(
            f"the scaling from {scaling.origin}, {scaling}, does not fit {channels} channels"
        )
    real = (pixels - np.array(mean)) / np.array(std)
    how = f"{scaling} from {scaling.origin}"
    if info.quantization:
        return quantize(real, info), f"{how}, quantized"
    return real.astype(info.dtype), how


def _require_scalable(info: TensorInfo) -> None:
    if not (info.is_float or info.quantization):
        raise InputError(f"a picture cannot be scaled for an input of type {info.dtype}")
