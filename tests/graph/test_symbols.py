"""A symbolic size computes as a number does, wherever its guards hold."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuacc.graph import sizes
from gpuacc.graph.symbols import Symbols, describing, settled
from gpuacc.module.expressions import checker, evaluator

OPERATIONS = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    *(sizes.minimum, sizes.maximum, min, max),
    lambda a, b: -(-a // b),
    lambda a, b: a if a == b else abs(a - b),
    lambda a, b: a + (a < b),
)
PLACE = st.integers(0, 40)


def computed(steps, a, b):
    values = [a, b, 1, 2, 3, 4, 16, -3]
    for operation, left, right in steps:
        values.append(operation(values[-left % len(values)], values[-right % len(values)]))
    return values


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(OPERATIONS), PLACE, PLACE), max_size=7),
    st.tuples(st.integers(0, 20), st.integers(0, 20)),
)
def test_sizes_are_right_wherever_the_guards_hold(steps, first):
    try:
        computed(steps, *first)
    except ZeroDivisionError:
        return
    symbols = Symbols(first)
    results = computed(steps, symbols.symbol(0), symbols.symbol(1))
    holds, evaluate = checker(symbols.guards), evaluator([*map(sizes.expression, results)])
    assert holds(first)
    for values in filter(holds, itertools.product(range(22), repeat=2)):
        try:
            plain = computed(steps, *values)
        except ZeroDivisionError:  # A factor cancels with no guard, as in n // n.
            continue
        assert list(evaluate(values)) == plain
        for size, number in zip(results, plain, strict=True):
            assert number == 0 or number % sizes.known_factor(size) == 0
            assert number >= 0 or not sizes.at_most(0, size)


@pytest.mark.parametrize("use", [int, float, str, range, np.zeros, np.array, lambda n: n / 2])
def test_a_size_that_is_used_as_a_number_is_held_to_it(use):
    symbols = Symbols([5])
    use(symbols.symbol(0))
    assert [n for n in range(20) if checker(symbols.guards)([n])] == [5]


def test_arithmetic_and_messages_need_no_guard():
    symbols = Symbols([5, 7])
    a, b = symbols.symbol(0), symbols.symbol(1)
    assert a > 0
    known = len(symbols.guards)
    assert a * b * 12 // (a * 4) == 3 * b
    assert (a + 1) // 2 <= a
    with describing():
        assert f"{a * b}" == "35"
    assert len(symbols.guards) == known


def test_tied_symbols_are_solved_in_a_second_trace():
    def trace(symbols):
        total, past, new, one, free = map(symbols.symbol, range(5))
        assert total - new == past
        assert 0 < one < 2
        return total, past, new, one, free

    total, past, new, one, free = settled(trace, [7, 4, 3, 1, 1])
    assert sizes.same(total, past + new)
    assert type(one) is int
    assert sizes.varies(free)


def test_an_assumption_ends_with_its_block():
    symbols = Symbols([0])
    n = symbols.symbol(0)
    with sizes.assuming_nonzero(n):
        assert n > 0
        assert (4 * n - 1) // n == 3
    assert not sizes.at_most(1, n)
    assert all(checker(symbols.guards)([value]) for value in range(5))


@pytest.mark.parametrize("scale", [1 / 300, 0.7, 0.3, 1 / 3, 1.1, 2, 0.6180339, 299.99])
def test_a_scaled_size_rounds_as_float32_does(scale):
    symbols = Symbols([17])
    evaluate = evaluator([sizes.expression(sizes.scaled(symbols.symbol(0), scale))])
    holds = checker(symbols.guards)
    for n in range(3000):
        assert holds([n])
        assert evaluate([n]) == (int(np.float32(n) * np.float32(scale)),)


def test_an_expression_from_a_file_cannot_run_code():
    for expression in (("s", "print()"), ("__import__", 1), ("+", "1", 2)):
        with pytest.raises((TypeError, KeyError, ValueError)):
            evaluator([expression])
