"""Examples of attention, rotary embeddings and weights in blocks."""

from __future__ import annotations

from gpuacc import layers as L
from gpuacc.graph import Layer, Shape, Tensor
from tools.generators.draw import Draw, Example, Generator


def _attention(d: Draw) -> Example:
    batch, groups, sharing = d.wholes(3, 1, 3)
    queries, keys, depth, width = (d.size() for _ in range(4))
    shapes = (groups * sharing, queries, depth), (groups, keys, depth), (groups, keys, width)
    inputs = [d.x((batch, *shape)) for shape in shapes]
    first = d.pick((None, 0, max(keys - queries, 0)))
    layer = L.Attention(
        scale=0.3,
        first_position=first,
        window=0 if first is None else d.pick((0, 3, 40)),
        softcap=d.pick((0, 2.0)),
        zeroes=d.pick(("none", "blind", "all")),
        bias_hides=d.flag(),
    )
    bias = d.x(d.part_of((batch, groups * sharing, queries, keys)))
    return layer, inputs + [bias] * d.flag()


def _rotary(d: Draw) -> Example:
    rows, turning = d.shape(0, 3), d.pick((2, 6, 16, 32))
    table = (*d.part_of(rows), turning)
    x = d.x((*rows, turning + d.pick((0, 0, 3, 16))))
    return L.RotaryEmbedding(interleaved=d.flag()), [x, d.x(table), d.x(table)]


def _blocks(d: Draw, shape: Shape, bits: int, size: int) -> list[Tensor]:
    packed = d.reals((*shape, size * bits // 8), 0, 256, "uint8")
    zeros = d.reals(shape, 0, 2**bits, d.pick(("uint8", "")))
    return [packed, d.reals(shape, -(0.5**bits), 0.5**bits), *[zeros] * d.flag()]


def _dequantize(d: Draw) -> Example:
    bits = d.pick((2, 4, 8))
    return L.DequantizeBlocks(bits=bits), _blocks(d, d.shape(1, 2), bits, d.pick((4, 32)))


def _product(d: Draw) -> Example:
    bits, size, blocks = d.pick((2, 4, 8)), d.pick((16, 32, 96)), d.whole(1, 3)
    x = d.x((*d.shape(0, 2), blocks * size - d.pick((0, 0, 5))))
    return L.BlockFullyConnected(bits=bits), [x, *_blocks(d, (d.size(), blocks), bits, size)]


def _rms(d: Draw) -> Example:
    shape = d.shape(1)
    inputs = [d.x(shape), *(d.x(d.part_of(shape)) for _ in range(d.whole(0, 2)))]
    return L.RmsNormalization(axis=d.axis(len(shape))), inputs


GENERATORS: dict[type[Layer], Generator] = {
    L.Attention: _attention,
    L.BlockFullyConnected: _product,
    L.DequantizeBlocks: _dequantize,
    L.RmsNormalization: _rms,
    L.RotaryEmbedding: _rotary,
}
