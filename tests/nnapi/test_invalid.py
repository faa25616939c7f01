"""An invalid model is an error that names the operation and the operand."""

import contextlib
import copy
import random
import re

import numpy as np
import pytest

from gpuacc import GpuAccError, ModelError, nnapi
from tests.support.nnapi_models import described, driver, one_operation
from tests.support.nnapi_vectors import FILES, sample

ADD, RELU = "operation 0 (ADD)", "operation 1 (RELU)"


@pytest.mark.parametrize(
    ("part", "index", "change", "words"),
    [
        ("operations", 0, {"inputs": [0, 9, 2]}, [ADD, "operand 9 is out of range"]),
        ("operations", 1, {"outputs": [-1]}, [RELU, "operand -1 is out of range"]),
        ("operations", 0, {"inputs": [0, 1]}, [ADD, "takes 3 inputs, not 2", "operands [0, 1]"]),
        ("operations", 1, {"outputs": []}, [RELU, "takes 1 outputs, not 0"]),
        ("operations", 0, {"inputs": [0, 4, 2]}, ["operation", "in a cycle", "operand"]),
        ("operations", 1, {"inputs": [4]}, [RELU, "in a cycle", "operand 4"]),
        ("operations", 1, {"outputs": [3]}, [RELU, "operand 3", f"{ADD} writes"]),
        ("operations", 1, {"outputs": [1]}, [RELU, "operand 1", "constant"]),
        ("operations", 1, {"type": "RELU7"}, ["operation 1 (RELU7)", "no such operation"]),
        ("operands", 1, {"type": "TENSOR_INT32"}, [ADD, "operand 1", "not TENSOR_FLOAT32"]),
        ("operands", 2, {"type": "FLOAT32"}, [ADD, "operand 2", "not INT32"]),
        ("operands", 4, {"type": "TENSOR_FLOAT16"}, [RELU, "operand 4", "not TENSOR_FLOAT32"]),
        ("operands", 1, {"data": [1, 2, 3]}, [ADD, "operand 1", "3 values were given"]),
        ("operands", 1, {"data": []}, [ADD, "operand 1", "0 values were given"]),
        ("operands", 2, {"data": [0.5]}, [ADD, "operand 2", "do not fit"]),
        ("operands", 1, {"lifetime": "no_value"}, [ADD, "operand 1", "not optional"]),
        ("operands", 1, {"lifetime": "temporary"}, [ADD, "operand 1", "nothing writes"]),
        ("operands", 2, {"data": [4]}, [ADD, "input 2 is 4", "no fused activation"]),
        ("operands", 0, {"dimensions": [3]}, [ADD, "operands [0, 1, 2]", "cannot broadcast"]),
        ("operands", 4, {"dimensions": [5]}, [RELU, "operand 4", "float32[2]"]),
        ("operands", 0, {"dimensions": [-2]}, ["operand 0", "negative"]),
        ("operands", 2, {"dimensions": [1]}, ["operand 2", "a scalar has no dimensions"]),
        ("operands", 0, {"type": "TENSOR_QUANT8_ASYMM"}, ["operand 0", "scales must be positive"]),
        ("operands", 0, {"type": "TENSOR_FLOAT8"}, ["operand 0", "not an operand type"]),
    ],
)
def test_a_fault_is_named(part, index, change, words):
    description = described()
    description[part][index] |= change
    with pytest.raises(ModelError, match=".*".join(map(re.escape, words))):
        driver("CpuRef").get_supported_operations(nnapi.Model.from_dict(description))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"outputs": []}, "no output"),
        ({"outputs": [7]}, "operand 7 is out of range"),
        ({"inputs": [0, 0]}, "operand 0 is listed twice"),
        ({"inputs": [0, 1]}, "operand 1 is constant"),
        ({"operations": []}, "operand 4, which nothing writes"),
        ({"operands": None}, "the model"),
    ],
)
def test_faulty_ends(change, reason):
    with pytest.raises(ModelError, match=reason):
        nnapi.Model.from_dict(described() | change)


def test_a_bias_at_another_scale_is_refused():
    quants, bias = np.ones((1, 1), np.uint8), np.ones(1, np.int32)
    model = one_operation("FULLY_CONNECTED", quants, quants, bias, 0)
    model.operands[2].scale = 0.5
    with pytest.raises(ModelError, match=r"bias has scale 0\.5, not the product 1"):
        driver("CpuRef").prepare_model(model)


def test_a_finished_model_cannot_change():
    with pytest.raises(ModelError, match="finished"):
        nnapi.Model.from_dict(described()).set_operand_value(1, [3, 4])


def damage(description, chance):
    operand, operation = (chance.choice(description[part]) for part in ("operands", "operations"))
    kind = chance.randrange(4)
    if kind == 0:
        operand["dimensions"] = chance.choice([[], [0], [1], *[operand["dimensions"][::-1]] * 2])
    elif kind == 1 and operand.get("data"):
        operand["data"][chance.randrange(len(operand["data"]))] = chance.choice([-7, -1, 0, 1, 9])
    elif kind == 2:
        inputs = operation["inputs"]
        inputs[chance.randrange(len(inputs))] = chance.choice(inputs)
    else:
        operand["dimensions"] = chance.choice([[1], [1, 1]]) + operand["dimensions"]


@pytest.mark.parametrize("name", [name for name in FILES if name != "NETWORKS"])
def test_damaged_models_run_or_raise_our_errors(name):
    chance, case, reference = random.Random(name), sample(name)[0], driver("CpuRef")
    for _ in range(12):
        damage(description := copy.deepcopy(case.described), chance)
        feeds = [np.array(description["operands"][i]["data"]) for i in description["inputs"]]
        with contextlib.suppress(GpuAccError):
            model = nnapi.Model.from_dict(description)
            types = [model.operands[index].type.dtype for index in model.inputs]
            results = reference.prepare_model(model).execute(
                [*map(np.ndarray.astype, feeds, types)]
            )
            for index, result in zip(model.outputs, results, strict=True):
                assert model.operands[index].allows(result.shape)
