"""Random numbers from the Philox 4x32 generator that LiteRT uses, built from integer layers.

Each operator gets an extra last operand: a variable that holds the generator's counter.
"""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation, counting
from gpuacc.frontends.tflite.options import Options
from gpuacc.graph import Array, Tensor

_FACTORS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 2**32 - 1


def _seeds(options: Options) -> list[int]:
    """Returns an operator's two seeds. The file has 64 bits for each, but LiteRT reads 32."""
    return [int(np.int64(options.get(name)).astype(np.int32)) for name in ("Seed", "Seed2")]


def first_count(options: Options) -> Array:
    """Returns a generator's initial counter: 0 with seeds, and otherwise a random one."""
    is_seeded = any(_seeds(options))
    return np.array(0 if is_seeded else np.random.default_rng().integers(2**63), np.uint64)


def _words(op: TfliteOperation, count: int, skip: int | None = None) -> Tensor:
    """Returns `count` random 32-bit words, which are generated in blocks of four.

    The counter advances by `skip` blocks, or by default by the blocks used.
    """
    blocks, start, seeds = -(-count // 4), op[-1], _seeds(op.options)
    op.write(-1, op.math("add", start, blocks if skip is None else skip))

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        return op.math("and", x, _WORD), op.math("shift_right", x, 32)

    counts = op.add(layers.BroadcastTo((blocks,)), op.like(start, seeds[1] % 2**64))
    words = [*halves(op.math("add", start, counting(blocks))), *halves(counts)]
    for turn in range(_ROUNDS):
        keys = [((seeds[0] >> 32 * i) + turn * step) & _WORD for i, step in enumerate(_KEY_STEPS)]
        products = [halves(op.math("mul", words[2 * i], _FACTORS[i])) for i in (1, 0)]
        words = [
            word
            for (low, high), odd, key in zip(products, words[1::2], keys, strict=True)
            for word in (op.math("xor", op.math("xor", high, odd), key), low)
        ]
    flat = op.reshaped(op.add(layers.Stack(-1), *words), (4 * blocks,))
    return op.add(layers.Slice((0,), (count,)), flat)


def _fraction(op: TfliteOperation, words: Tensor, bits: int = 23) -> Tensor:
    return op.math("mul", op.cast(op.math("and", words, 2**bits - 1), np.float32), 2.0**-bits)


def _pairs(op: TfliteOperation, words: Tensor) -> tuple[Tensor, ...]:
    return op.add_all(layers.Splitter(1, (1, 1)), op.reshaped(words, (words.info.size // 2, 2)))


def uniform(op: TfliteOperation) -> Tensor:
    return op.reshaped(_fraction(op, _words(op, math.prod(op.integers(0)))), op.integers(0))


def normal(op: TfliteOperation) -> Tensor:
    """Converts RANDOM_STANDARD_NORMAL, two numbers at a time by the Box-Muller transform."""
    count = math.prod(shape := op.integers(0))
    first, second = _pairs(op, _fraction(op, _words(op, count + count % 2)))
    logarithm = op.add(layers.ElementwiseUnary("log"), op.math("max", first, 1e-7))
    radius = op.add(layers.ElementwiseUnary("sqrt"), op.math("mul", logarithm, -2))
    angle = op.math("mul", second, 2 * math.pi)
    waves = (op.add(layers.ElementwiseUnary(name), angle) for name in ("sin", "cos"))
    both = op.reshaped(
        op.math("mul", op.add(layers.Concat(1), *waves), radius), (count + count % 2,)
    )
    return op.reshaped(op.add(layers.Slice((0,), (count,)), both), shape)


def multinomial(op: TfliteOperation) -> Tensor:
    """Converts MULTINOMIAL. A sample is the number of cumulative sums that its draw reaches."""
    (rows, classes), samples = op[0].shape, op.integer(1)
    high, low = _pairs(op, _words(op, 2 * rows * samples, skip=rows * -(-samples // 4) * 2048))
    draws = _fraction(op, op.math("or", op.math("shift_left", high, 32), low), bits=52)
    is_finite = op.math("less", op.add(layers.ElementwiseUnary("abs"), op[0]), math.inf)
    logits = op.add(layers.Select(), is_finite, op[0], op.like(op[0], -math.inf))
    totals = op.reshaped(
        op.add(layers.CumSum(), op.add(layers.Softmax(), logits)), (rows, 1, classes)
    )
    whole = op.add(layers.Slice((0, 0, classes - 1), (-1, 1, 1)), totals)
    passed = op.math(
        "less_equal", totals, op.math("mul", op.reshaped(draws, (rows, samples, 1)), whole)
    )
    passed = op.add(layers.LogicalBinary("and"), passed, op.math("less", totals, whole))
    return op.add(layers.Reduce("sum", (2,)), op.cast(passed, op.output.dtype))


CONVERTERS: dict[str, Converter] = {
    "MULTINOMIAL": multinomial,
    "RANDOM_STANDARD_NORMAL": normal,
    "RANDOM_UNIFORM": uniform,
}
