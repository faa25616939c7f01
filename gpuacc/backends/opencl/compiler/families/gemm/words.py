"""How the GPU's templates of tiled GEMMs read their operands, and multiply them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.codegen.writer import KernelWriter
from gpuacc.backends.opencl.compiler.families.gemm.gpu import GpuTiles, ViewingTiles
from gpuacc.backends.opencl.compiler.families.gemm.int8 import SignShift, dot_function
from gpuacc.backends.opencl.compiler.families.gemm.problem import Gemm
from gpuacc.backends.opencl.compiler.families.texels import ImageShape, Texels
from gpuacc.backends.opencl.compiler.families.weighted import centring
from gpuacc.devices.vendors import Architecture
from gpuacc.graph import Tensor

_EACH_BYTE = 0x01010101
_SMALL_TILE = 2
"""A tile of up to this many vectors fits half of a work-item's registers, in any kernel."""


class Words:
    """A word is one number, or 32 bits packed with four 8-bit values or two float16."""

    def __init__(
        self,
        k: KernelWriter,
        s: GpuTiles,
        p: Gemm,
        sign_shift: SignShift | None,
        gpu: Architecture,
        operands: Sequence[Tensor] = (),
        image: ImageShape | None = None,
    ):
        """`operands` are the GEMM's input and weights, where the kernel has other inputs too.

        `image` is the one that can view the input, if there is any.
        """
        x, weights = operands or k.inputs
        self._schedule, self._sign_shift = s, sign_shift
        self._input, self._weights = k.storage(x), k.storage(weights)
        self.step = s.step(p)
        """The words of the input in one load."""
        self.is_raw = s.together > 1 or s.halves
        """Whether words are multiplied as they are stored."""
        self.type = "uint" if s.together > 1 else "half" if s.halves else c.register(x.info.dtype)
        self._k, self._gpu = k, gpu
        self.weights_zero = ""
        """The weights' zero point. Each sum loses it times the total of its inputs."""
        self._dot = sign_shift and dot_function(s.dot, sign_shift.signed_input)
        self.texels = Texels(k, x, image, s.halves) if image and type(s) is ViewingTiles else None
        if not (self.texels or k.is_fused(x)):
            k.buffer(x, "input")
        (k.image if s.in_image else k.buffer)(weights, "weights")
        self._centre = "" if sign_shift else k.centred("", centring(x.info))
        if sign_shift and sign_shift.weights_zero:
            self.weights_zero = k.argument("weights_zero", sign_shift.weights_zero)

    def vector(self, count: int) -> str:
        return self.type + c.suffix(count)

    @property
    def required_lanes(self) -> int:
        """The size of sub-group that leaves the tile its registers, or 0 if any does."""
        gpu, s = self._gpu, self._schedule
        return gpu.simd_width if gpu.doubles_simd and s.rows * s.vectors > _SMALL_TILE else 0

    @property
    def padding(self) -> str:
        """A word of the input that stands for zero."""
        if not self._sign_shift:
            return "0"
        return self._k.scalar("padding", np.uint32(self._sign_shift.input_zero % 256 * _EACH_BYTE))

    def input(self, at: str, count: int, pointer: str = "input") -> str:
        """Returns C that loads `count` words of the input, from element `at`."""
        if count == 3:  # A vector of three has the size and alignment of four.
            places = (f"{at} + {n * self._schedule.together}" for n in range(3))
            return c.vector(self.vector(3), (self.input(place, 1, pointer) for place in places))
        if not self.is_raw:
            return c.load(self._input, pointer, at, count, aligned=True) + self._centre
        return self._recoded(f"*(__global const {self.vector(count)} *)({pointer} + ({at}))")

    def from_image(self, place: str, offset: str, count: int) -> str:
        """Returns C that reads `count` words of the input, from `offset` texels after a place."""
        assert self.texels is not None
        texels = (self.texels.read(place, f"{offset} + {n}") for n in range(count // 4))
        return self._recoded(c.vector(self.vector(count), texels))

    def weights(self, pointer: str, at: str) -> str:
        """Returns C that loads one word for each of four columns."""
        if self.is_raw:
            return f"*(__global const {self.vector(4)} *)({pointer} + ({at}))"
        return c.load(self._weights, pointer, at, 4, aligned=True)

    def weights_of_sub_group(self, at: str) -> str:
        """Returns C with which 16 lanes load one word of 64 columns. Each gets every 16th."""
        if self._weights.itemsize == 4:
            block = f"intel_sub_group_block_read4((__global const uint *)(weights + ({at})))"
            return f"as_{self.vector(4)}({block})"
        block = f"intel_sub_group_block_read_us4((__global const ushort *)(weights + ({at})))"
        if self._weights != np.float16:
            return f"from_bfloat4({block})"
        return f"convert_{self.vector(4)}(as_half4({block}))"

    @property
    def read_image(self) -> str:
        """The function that reads the words of four columns from an image."""
        return "read_image" + {"float": "f", "half": "h", "uint": "ui"}[self.type]

    def accumulate(self, total: str, pairs: Sequence[tuple[str, str]]) -> str:
        """Adds each of the input's words times its four columns of weights."""
        s = self._schedule
        if s.halves:
            partial = "{} * {}".format(*pairs[0])
            for x, w in pairs[1:]:
                partial = f"{self._gpu.half_multiply_add}((half4)({x}), {w}, {partial})"
            return f"{total} += convert_float4({partial});"
        if not s.dot:
            return "\n".join(f"{total} += {x} * {w};" for x, w in pairs)
        lanes = (
            self._dots(f"{total}.s{n}", [(x, f"{w}.s{n}") for x, w in pairs]) for n in range(4)
        )
        return "\n".join(lanes)

    def count(self, total: str, inputs: Sequence[str]) -> str:
        """Adds up the quantized values in the input's words."""
        return self._dots(total, [(x, f"{_EACH_BYTE:#010x}U") for x in inputs])

    def _recoded(self, words: str) -> str:
        is_flipped = self._sign_shift and self._sign_shift.flips_input
        return f"{words} ^ 0x80808080U" if is_flipped else words

    def _dots(self, total: str, pairs: Sequence[tuple[str, str]]) -> str:
        result = total
        for x, w in pairs:
            result = f"{self._dot}({x}, {w}, {result})"
        return f"{total} = {result};"
