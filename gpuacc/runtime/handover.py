"""Hands layers to the next backend when a driver will not build their kernels."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TypeVar

from gpuacc.backends.base import LayersRefused
from gpuacc.errors import GpuAccWarning, UnsupportedError

T = TypeVar("T")


def with_handover(place_and_prepare: Callable[[], T]) -> T:
    """Calls `place_and_prepare` again each time a driver fails to build more layers.

    Those layers go to the next backend, with a warning. If no backend takes them, the driver's
    error is raised.
    """
    refused: LayersRefused | None = None
    while True:
        try:
            prepared = place_and_prepare()
        except LayersRefused as error:
            if not error.count:
                raise
            refused = error
        except UnsupportedError:
            if refused:
                raise refused from None
            raise
        else:
            if refused:
                message = f"some layers run on the next backend, since {refused}"
                warnings.warn(message, GpuAccWarning, stacklevel=2)
            return prepared
