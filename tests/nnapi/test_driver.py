"""The driver, its options, and what executions may give."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuacc
from gpuacc import DeviceType, InputError, UnsupportedError, nnapi
from tests.support.machine import ROOT, device_for, python
from tests.support.nnapi_models import described, driver, one_operation

X = np.float32([-3, 5])


def test_it_is_there_after_a_plain_import():
    assert python("-c", "import gpuacc; gpuacc.nnapi.Driver(['CpuRef'])").returncode == 0


def test_the_example_of_the_manual(capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/nnapi.md").read_text(), re.DOTALL)[1]
    exec(code)
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*# (.*)", code)


def test_device_type_and_capabilities(any_backend):
    made = driver(any_backend)
    capabilities = made.get_capabilities()
    wanted = DeviceType.GPU if any_backend == "GpuAcc" else DeviceType.CPU
    assert made.device_type == capabilities.device_type == wanted
    assert capabilities.backends == (any_backend,)
    assert len(capabilities.devices) == (any_backend != "CpuRef")
    assert capabilities.operand_types == tuple(nnapi.OperandType)


def test_operations_may_be_added_in_any_order(any_backend):
    description = described()
    description["operations"].reverse()
    prepared = driver(any_backend).prepare_model(nnapi.Model.from_dict(description))
    assert_array_equal(prepared.execute([X]), [[0, 7]])
    assert_array_equal(prepared.execute([-X]), [[4, 0]])
    assert [row.backend for row in prepared.placement] == [any_backend] * 2


def test_forced_refusals():
    model, made = nnapi.Model.from_dict(described()), driver("CpuRef", unsupported_operations=[1])
    assert made.get_supported_operations(model) == [True, False]
    with pytest.raises(UnsupportedError, match=r"operation 1 \(RELU\).*unsupported_operations"):
        made.prepare_model(model)


def test_a_valid_operation_with_no_layers_is_false():
    description = described()
    description["operations"][0]["type"] = "OEM_OPERATION"
    model = nnapi.Model.from_dict(description)
    assert driver("CpuRef").get_supported_operations(model) == [False, True]


@pytest.mark.parametrize("shape", [(2**16, 2**16), (2**16, 2**16, 0)])
def test_a_tensor_that_kernels_cannot_address_is_false(backend, shape):
    description = described() | {"operations": described()["operations"][1:], "inputs": [3]}
    for operand in description["operands"][3:]:
        operand["dimensions"] = shape
    model = nnapi.Model.from_dict(description)
    assert driver(backend).get_supported_operations(model) == [False]
    assert any("that a kernel addresses" in why for why in driver(backend).get_refusals(model)[0])
    assert driver(backend, "CpuRef").get_supported_operations(model) == [True]


def test_float16_only_where_the_model_allows_it():
    def result(precision, relaxed):
        model = one_operation("FULLY_CONNECTED", x, weights.tolist(), [0.0] * 128, 0)
        model.relax_computation_float32_to_float16(relaxed)
        return driver("GpuAcc", precision=precision).prepare_model(model).execute([x])[0]

    x, weights = np.eye(128, dtype=np.float32), np.full((128, 128), 1 + 2**-12, np.float32)
    assert_array_equal(result("fp32", True), weights)
    assert_array_equal(result("fp16", False), weights)
    assert_array_equal(result("fp16", True), np.ones((128, 128)))


def test_tuning_level(tmp_path, monkeypatch):
    device_for("GpuAcc")  # Drivers settle on their own cache folders before ours moves.
    monkeypatch.setenv("GPUACC_CACHE_DIR", str(tmp_path))
    model = nnapi.Model.from_dict(described())
    for level in (None, "rapid"):
        prepared = driver("GpuAcc", tuning_level=level).prepare_model(model)
        assert_array_equal(prepared.execute([X]), [[0, 7]])
        assert (tmp_path / "tuning").exists() == bool(level)
    with pytest.raises(InputError, match="unknown tuning level"):
        driver("CpuRef", tuning_level="slow")


def test_cache_folder(tmp_path, monkeypatch):
    # A driver that has a cache of its own, as PoCL does, is otherwise left to it.
    monkeypatch.setattr("pyopencl.characterize.has_src_build_cache", lambda device: False)
    model = nnapi.Model.from_dict(described())
    made = driver("GpuAcc", cache_folder=tmp_path)
    assert_array_equal(made.prepare_model(model).execute([X]), [[0, 7]])
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("dimensions", [[], [0, 2]])
def test_shapes_may_come_with_each_execution(any_backend, dimensions):
    description = described()
    for index in (0, 3, 4):
        description["operands"][index]["dimensions"] = dimensions
    model = nnapi.Model.from_dict(description)
    assert driver(any_backend).get_supported_operations(model) == [True, True]
    prepared = driver(any_backend).prepare_model(model)
    for rows in (3, 0, 1):
        (result,) = prepared.execute([np.tile(X, (rows, 1))])
        assert_array_equal(result, np.tile(np.float32([0, 7]), (rows, 1)), strict=True)


def test_options_and_omissions_may_change_between_executions(any_backend):
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    prepared = driver(any_backend).prepare_model(one_operation("TRANSPOSE", x, np.int32([0] * 3)))
    for order in ([0, 2, 1], None, [1, 0, 2]):
        assert_array_equal(prepared.execute([x, order])[0], x.transpose(order), strict=True)


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ([], "0 inputs were given, not 1"),
        ([None], r"operand 0 is omitted, but operation 0 \(ADD\) needs it"),
        ([np.zeros(3, np.float32)], r"operand 0.*shape \[3\]"),
        ([np.zeros(2, np.int32)], "operand 0.*int32"),
    ],
)
def test_inputs_that_do_not_fit(inputs, reason):
    with pytest.raises(InputError, match=reason):
        driver("CpuRef").prepare_model(nnapi.Model.from_dict(described())).execute(inputs)


def test_a_closed_model_says_so():
    with driver("CpuRef").prepare_model(nnapi.Model.from_dict(described())) as prepared:
        prepared.execute([X])
    with pytest.raises(gpuacc.GpuAccError, match="closed"):
        prepared.execute([X])
