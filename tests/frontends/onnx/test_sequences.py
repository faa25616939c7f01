"""Sequences within a graph."""

import numpy as np
import pytest

from gpuacc import ModelError, UnsupportedError
from tests.support.machine import load
from tests.support.onnx_models import assert_agrees, parsed

X = np.arange(14, dtype=np.float32).reshape(2, 7)


def test_chunk_unbind_and_lists(any_backend):
    text = """(float[2, 7] x, int64 i) => (float[] row, float[] joined, float[] stack, int64 n)
        <int64 three = {3}, int64 back = {-2}, int64[2] sizes = {5, 2}> {
        rows = SplitToSequence <keepdims = 0> (x)
        row = SequenceAt (rows, i)
        chunks = SplitToSequence <axis = -1> (x, three)
        n = SequenceLength (chunks)
        parts = SplitToSequence <axis = 1> (x, sizes)
        part = SequenceAt (parts, i)
        longer = SequenceInsert (chunks, part, back)
        shorter = SequenceErase (longer)
        joined = ConcatFromSequence <axis = 1> (shorter)
        none = SequenceEmpty ()
        one = SequenceInsert (none, x)
        same = Identity (one)
        sums = SequenceMap (same, row) <body = g (float[] a, float[] b) => (float[] c) {
            c = Add (a, b)
        }>
        stack = ConcatFromSequence <axis = -1, new_axis = 1> (sums)
    }"""
    assert_agrees(parsed(text), any_backend, *({"x": X, "i": np.array(i)} for i in (0, -1)))


def test_functions_take_and_give_sequences():
    text = """(float[2, 7] x) => (float[] y) { s = own.Twice (x) y = own.Joined (s) }
    <domain: "own", opset_import: ["": 21]> Twice (x) => (s) { s = SequenceConstruct (x, x) }
    <domain: "own", opset_import: ["": 21]> Joined (s) => (y) {
        y = ConcatFromSequence <axis = 0> (s)
    }"""
    assert_agrees(parsed(text), "CpuRef", {"x": X})


def test_position_outside():
    text = """(float[2, 7] x) => (float[] y) <int64 i = {2}> {
        s = SplitToSequence (x)
        y = SequenceAt (s, i)
    }"""
    with pytest.raises(ModelError, match="position 2 is outside a sequence of 2"):
        load(parsed(text), "CpuRef")


def test_a_loop_carries_no_sequence():
    text = """(float[2, 7] x) => (float[] y) <int64 n = {2}> {
        s = SequenceEmpty ()
        t = Loop (n, , s) <body = g (int64 i, bool c, seq(float[]) a) => (bool c, seq(float[]) b) {
            b = SequenceInsert (a, x)
        }>
        y = ConcatFromSequence <axis = 0> (t)
    }"""
    with pytest.raises(UnsupportedError, match=r"Loop.*only within one graph"):
        load(parsed(text), "CpuRef")
