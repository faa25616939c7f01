"""Depthwise convolution, on runs of neighbouring pixels that share their loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from gpuacc.backends.opencl.compiler import costs
from gpuacc.backends.opencl.compiler.codegen import KernelSpec, c
from gpuacc.backends.opencl.compiler.families.grid import grid_spec
from gpuacc.backends.opencl.compiler.families.texels import ImageShape, Texels, image_shape
from gpuacc.backends.opencl.compiler.families.weighted import (
    are_halves,
    centring,
    exact_sums,
    finish,
    plain_weights,
    sum_dtype,
)
from gpuacc.backends.opencl.compiler.lowering import AnchorOp, lower
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.devices.vendors import Architecture
from gpuacc.graph import Array, Tensor, TensorInfo
from gpuacc.graph.sizes import divides, same, typical, varies
from gpuacc.layers import DepthwiseConvolution2d
from gpuacc.layers.spatial import Window
from gpuacc.passes.rewrite import Replacement, Rewriter

_MOST_HALF_TERMS = 9
_TEXEL_TYPES = ("float32", "float16", "uint8", "int8")


@dataclass(frozen=True)
class Runs:
    """How a kernel takes the output's rows in runs of `length` pixels. Templates are given this."""

    window: Window
    x: TensorInfo
    y: TensorInfo
    length: int
    in_halves: bool
    """Whether products and sums are float16, and are made by the function `multiply_add`."""
    multiply_add: str

    @property
    def count(self) -> int:
        """The runs in a row."""
        return ceil_div(self.y.shape[2], self.length)

    @property
    def step(self) -> int:
        """The input's pixels from one run to the next."""
        return self.length * self.window.stride[1]

    @property
    def zero(self) -> Array | None:
        return centring(self.x)

    @property
    def readers(self) -> list[tuple[int, list[tuple[int, int]]]]:
        """Each input column under a run, with the pairs of a pixel and a tap that read it."""
        found, window = defaultdict(list), self.window
        for pixel, tap in product(range(self.length), range(window.size[1])):
            found[pixel * window.stride[1] + tap * window.dilation[1]].append((pixel, tap))
        return sorted(found.items())

    def is_always_inside(self, offset: int) -> bool:
        """Whether this column under a run lies in the image for every run."""
        breadth, left = self.x.shape[2], self.window.padding[1][0]
        if varies(breadth, left):
            return False
        return offset >= left and (self.count - 1) * self.step + offset - left < breadth


@dataclass(frozen=True)
class DepthwiseSums(AnchorOp):
    window: Window
    in_halves: bool = False
    """Whether the input, the weights and the kernel's output are stored as float16."""

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        x, weights = inputs
        size = self.window.output_size(x.shape[1:3])
        return TensorInfo((x.shape[0], *size, weights.shape[3]), sum_dtype(x))

    def runs(self, inputs: Sequence[TensorInfo], length: int, target: Target) -> Runs:
        arithmetic = self.in_halves, target.architecture.half_multiply_add
        return Runs(self.window, inputs[0], self.infer(inputs), length, *arithmetic)

    def cycles(self, y: TensorInfo, target: Target) -> float:
        """Returns the estimated time of its own kernel on a GPU, whose output is `y`."""
        run, gpu = _run_length(y, self.window, target), target.architecture
        batch, height, width, channels = map(typical, y.shape)
        items = batch * height * ceil_div(width, run) * ceil_div(channels, 4)
        slots = run_slots(self.window, run, gpu, gpu.load_cost) + run * costs.STORE_SLOTS
        return costs.grid_cycles(target.profile, items, slots, self.window.size[0])

    def kernel_spec(self, inputs: Sequence[TensorInfo], target: Target) -> KernelSpec:
        y = self.infer(inputs)
        batch, height, width, channels = y.shape
        run = _run_length(y, self.window, target)
        image, gpu = _input_image(inputs[0], y, target), target.architecture
        texels = image and partial(Texels, shape=image, in_halves=self.in_halves)
        names = {"runs": self.runs(inputs, run, target), "Texels": texels}
        loads = {0: gpu.load_cost} | ({image.dimensions: gpu.texel_cost(1)} if image else {})
        label = "depthwise{}x{}_".format(*self.window.size) + c.stored(inputs[0].dtype)
        ways, effort = ["half_arithmetic" if self.in_halves else ""], run * self.window.size[0]
        size = batch * height * ceil_div(width, run), channels
        options = {"effort": effort, "ways": ways, "views": sorted(loads, key=loads.__getitem__)}
        return grid_spec("convolution/depthwise", label, size, target, names, **options)


def _input_image(x: TensorInfo, y: TensorInfo, target: Target) -> ImageShape | None:
    """Returns the image through which a GPU could read the input, a vector to a texel."""
    _, _, width, channels = x.shape
    is_plain = x.dtype.name in _TEXEL_TYPES and same(channels, y.shape[3]) and divides(4, channels)
    return image_shape(x, 4, width * channels, target) if is_plain else None


def _run_length(y: TensorInfo, window: Window, target: Target) -> int:
    """Longer runs load less for each output, but waste more at the edge and fill a GPU less."""
    longest = 8 if target.for_cpu else max(min(typical(y.size) // (4 * target.busy_items), 4), 1)
    return cheapest_run(typical(y.shape[2]), window, min(longest, max(64 // window.size[1], 1)))


def run_slots(window: Window, run: int, gpu: Architecture, input_load: float) -> float:
    """Estimates the sums of a GPU's run for one vector, where an input costs `input_load`."""
    down, across = window.size
    cells = min(run * across, (run - 1) * window.stride[1] + window.span[1])
    return down * (across * (4 * run + gpu.load_cost) + cells * (input_load + 2))


def cheapest_run(width: int, window: Window, longest: int) -> int:
    """Returns the run of pixels that covers a row of `width` with the fewest loads."""
    overlap = max(window.span[1] - window.stride[1], 0)
    return min(
        range(1, longest + 1),
        key=lambda run: ceil_div(width, run) * (run * window.stride[1] + overlap + window.size[1]),
    )


def _may_sum_halves(x: TensorInfo, weights: TensorInfo, target: Target) -> bool:
    """Float16 values are loaded as whole vectors, and a long sum of them would round too much."""
    _, height, width, filters = weights.shape
    is_plain = x.shape[3] == filters and divides(4, filters) and height * width <= _MOST_HALF_TERMS
    return is_plain and target.profile.float16 and not target.for_cpu


@lower.register
def _(
    layer: DepthwiseConvolution2d, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    target.require_steps(weights.shape[1] * weights.shape[2])
    may_halve = _may_sum_halves(x.info, weights.info, target)

    def sums(x: Tensor, weights: Tensor) -> Tensor:
        plain = plain_weights(graph, weights, target, may_halve)
        in_halves = may_halve and are_halves(graph, x, plain, target)
        in_halves = in_halves and target.allows("half_arithmetic")
        return graph.add(DepthwiseSums(layer.window(weights.shape), in_halves), x, plain)

    return finish(layer, graph, inputs, exact_sums(graph, x, weights, (1, 2), sums))
