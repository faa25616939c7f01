"""An export's weights pass through the disk, and reach its file once each."""

import numpy as np
import pytest

from gpuacc.backends.opencl.compiler import packing
from gpuacc.export.weights import Weights
from gpuacc.module.constants import Constant
from tests.export.harness import Exported, assert_same
from tests.support.machine import exhaustive
from tests.support.onnx_models import OnnxModel, declared


def test_the_file_has_each_used_constant_once_and_memory_has_none(tmp_path):
    values = np.arange(2**18 + 5, dtype="<u4")
    first, again, unused = Constant(values), Constant(values.view("u1")), Constant(values[:9])
    with Weights.bound_for(tmp_path / "new" / "folder") as weights:
        assert weights.keep([unused, first])
        np.testing.assert_array_equal(first.values, values)
        assert not np.shares_memory(first.values, values)
        assert weights.offset(first) == weights.offset(again) == 0
        content, checksum = b"".join(weights), weights.checksum()
    assert first.values is None
    assert content == values.tobytes() + bytes(108)
    totals = np.frombuffer(content, "<u4").cumsum(dtype=np.uint64)
    low = int(totals[-1])
    assert checksum == int(totals.sum()) ^ (low << 32 | low >> 32) % 2**64
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("backend", ["CpuAcc", exhaustive("GpuAcc")])
def test_weights_that_are_kept_while_they_are_packed(backend, monkeypatch, tmp_path):
    monkeypatch.setattr(packing, "_LEAST_KEPT_BYTES", 0)
    table = np.random.default_rng(0).random(packing.LEAST_LAZY_BYTES // 4, np.float32)
    model = OnnxModel()
    model.graph.input.append(declared("x", "int64", [3]))
    name = model.node("Gather", model.constant(table), "x")
    model.graph.output.append(declared(name, "float32", [3]))
    feeds = {"x": np.array([0, 77, table.size - 1])}
    exported = Exported(model.content(), feeds, backend, tmp_path)
    assert_same(exported.run(feeds, GPUACC_TRUST_DEVICE="1"), {name: table[feeds["x"]]})
