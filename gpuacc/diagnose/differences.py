"""How far one tensor is from another, and whether that is too far."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Shape, TensorInfo

_MOST_FLIPPED = 0.25
"""The largest share of elements that may round the other way. More than that shows a bias."""


@dataclass(frozen=True)
class Tolerance:
    relative: float = 0
    """The error allowed in a float, as a share of its expected magnitude plus the tensor's RMS."""
    steps: int = 0
    """The difference allowed in an integer."""
    flip: float = 0
    """The extra error allowed in a minority of elements, where an inexact float is quantized."""


@dataclass(frozen=True)
class Difference:
    """How far a tensor is from its reference. Norms are taken of dequantized values."""

    max_abs: float
    relative_l2: float
    cosine: float
    steps: int | None
    """The largest difference of two integers. `None` for floats."""
    nans: int
    infinities: int
    expected_nans: int
    expected_infinities: int
    wrong: int
    """The number of elements that are beyond the tolerance."""
    size: int
    worst: Shape
    """The index of the worst element, in the model's own layout."""
    actual: float
    expected: float
    """`actual` and `expected` are the worst element's values, not dequantized."""

    def is_within(self, relative_l2: float) -> bool:
        """Whether the relative L2 error is within a limit, or no integer element is wrong."""
        return self.relative_l2 <= relative_l2 or (self.steps is not None and not self.wrong)


def difference(
    actual: Array, expected: Array, info: TensorInfo, tolerance: Tolerance
) -> Difference:
    """Measures how far `actual` is from `expected`.

    A NaN or an infinity is right if the reference has the same value. Otherwise its error is
    infinite.
    """
    if not expected.size:
        return Difference(0, 0, 1, None, 0, 0, 0, 0, 0, 0, (), 0, 0)
    with np.errstate(all="ignore"):
        a, e = (np.asarray(x).astype(np.float64).ravel() for x in (actual, expected))
        finite = np.isfinite(a) & np.isfinite(e)
        if info.is_float:
            alike = (a == e) | (np.isnan(a) & np.isnan(e))
            errors = np.where(finite, np.abs(a - e), np.where(alike, 0, np.inf))
            sizes = np.where(np.isfinite(e), np.abs(e), 0)
            allowed = tolerance.relative * (sizes + _norm(sizes) / math.sqrt(e.size))
        else:  # float64 cannot tell all 64-bit integers apart.
            errors = np.maximum(np.abs(a - e), (actual != expected).ravel())
            allowed = np.full(e.size, tolerance.steps)
        wrong = errors > allowed
        flipped = wrong & (errors <= allowed + tolerance.flip)
        if flipped.sum() <= math.ceil(_MOST_FLIPPED * e.size):
            wrong &= ~flipped
        worst = int(np.argmax(errors * wrong if wrong.any() else errors))

        scales, zeros = np.ones(1), np.zeros(1)
        if info.quantization:
            scales, zeros = (
                np.broadcast_to(x, info.shape).ravel() for x in info.qparams.arrays(info.rank)
            )
        real_errors = errors * scales
        real_a, real_e = (((x - zeros) * scales)[finite] for x in (a, e))
        norm_a, norm_e, distance = _norm(real_a), _norm(real_e), _norm(real_errors)
        cosine = (real_a / norm_a) @ (real_e / norm_e) if norm_a and norm_e else not distance
    return Difference(
        max_abs=float(real_errors.max()),
        relative_l2=distance and (distance / norm_e if norm_e else math.inf),
        cosine=float(np.clip(cosine, -1, 1)),
        steps=None if info.is_float else int(errors.max()),
        nans=int(np.isnan(a).sum()),
        infinities=int(np.isinf(a).sum()),
        expected_nans=int(np.isnan(e).sum()),
        expected_infinities=int(np.isinf(e).sum()),
        wrong=int(wrong.sum()),
        size=e.size,
        worst=tuple(map(int, np.unravel_index(worst, info.shape))),
        actual=float(a[worst]),
        expected=float(e[worst]),
    )


def _norm(values: Array) -> float:
    """Returns the L2 norm. The values are scaled first, since their squares may overflow."""
    peak = float(np.abs(values).max(initial=0))
    return peak * math.sqrt(np.square(values / peak).sum()) if 0 < peak < math.inf else peak
