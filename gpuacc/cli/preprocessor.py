"""Reads the `preprocessor_config.json` that Hugging Face's exports keep beside a model."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuacc.errors import InputError
from gpuacc.graph import Array

_NAME = "preprocessor_config.json"
_SCALING_KEYS = {"do_normalize", "do_rescale", "rescale_factor", "image_mean", "image_std"}


@dataclass(frozen=True)
class Preprocessor:
    path: Path
    settings: dict[str, Any]

    @staticmethod
    def find(model: Path) -> Path | None:
        """Returns the configuration beside the model, or beside its `onnx/` folder, if any."""
        folder = model.absolute().parent
        places = [model.parent, folder.parent] if folder.name == "onnx" else [model.parent]
        return next((place / _NAME for place in places if (place / _NAME).is_file()), None)

    @staticmethod
    def beside(model: Path) -> Preprocessor | None:
        if (path := Preprocessor.find(model)) is None:
            return None
        try:
            settings = json.loads(path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON: {error}") from None
        if not isinstance(settings, dict):
            raise InputError(f"{path} is not a JSON object")
        return Preprocessor(path, {key: v for key, v in settings.items() if v is not None})

    @property
    def is_bgr(self) -> bool:
        return self._flag("do_flip_channel_order", self._flag("do_flip_channels", False))

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and width of every preprocessed picture, or `None` if they are not fixed."""
        is_cropped = "crop_size" in self.settings and self._flag("do_center_crop", True)
        if not (is_cropped or self._flag("do_resize", True)):
            return None
        size = self.settings.get("crop_size" if is_cropped else "size")
        sides = (size, size)
        if isinstance(size, dict):
            square = size.get("shortest_edge") if "crop_pct" in self.settings else None
            sides = (size.get("height", square), size.get("width", square))
        elif "max_size" in self.settings:  # `size` is then only the shorter side.
            return None
        height, width = sides
        return (
            (height, width)
            if type(height) is type(width) is int and min(height, width) > 1
            else None
        )

    def mean_and_std(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """Returns the mean and standard deviation for pixels from 0 to 255.

        Returns `None` if the file leaves them to the image processor's defaults, which vary.
        """
        given = self.settings.keys()
        mean, std = np.zeros(1), np.ones(1)
        # RT-DETR lists a mean, and by default does not apply it.
        by_default = "image_mean" in given and "RTDetr" not in str(
            self.settings.get("image_processor_type")
        )
        if self._flag("do_normalize", by_default):
            if not {"image_mean", "image_std"} <= given:
                return None
            mean, std = self._numbers("image_mean"), self._numbers("image_std")
            if self._flag("include_top", False):  # EfficientNet divides a second time.
                std = std * std
        elif not _SCALING_KEYS & given:
            return None
        if self._flag("do_rescale", True):
            factor = self._numbers("rescale_factor")[0] if "rescale_factor" in given else 1 / 255
            offset = self._flag("rescale_offset", self._flag("offset", False))
            with np.errstate(all="ignore"):
                mean, std = (mean + offset) / factor, std / factor
        order = -1 if self.is_bgr else 1  # Channels are flipped last.
        return tuple(mean[::order].tolist()), tuple(std[::order].tolist())

    def _flag(self, key: str, default: bool) -> bool:
        if (value := self.settings.get(key, default)) not in (True, False):
            raise InputError(f"{key} in {self.path} is {value!r}, not true or false")
        return bool(value)

    def _numbers(self, key: str) -> Array:
        value = self.settings[key]
        values = value if isinstance(value, list) else [value]
        if not values or any(type(n) not in (int, float) or abs(n) > 1e30 for n in values):
            raise InputError(f"{key} in {self.path} is {value!r}, not a number or a list of them")
        return np.array(values, np.float64)
