"""IF and WHILE."""

import numpy as np
import pytest

from gpuacc import ModelError, nnapi
from tests.support.nnapi_models import driver

PAIR, COUNT, FLAG = ("TENSOR_FLOAT32", [2]), ("TENSOR_INT32", [1]), ("TENSOR_BOOL8", [1])


def model_of(inputs, *operations):
    """Each operation is a kind, an output's type, and inputs' positions, models or constants."""
    model = nnapi.Model()
    given, results = [model.add_operand(*described) for described in inputs], []

    def operand(value):
        if isinstance(value, nnapi.Model):
            model.set_operand_value_from_model(index := model.add_operand("MODEL"), value)
            return index
        return given[value] if isinstance(value, int) else model.add_constant(*value)

    for kind, output, *values in operations:
        results.append(model.add_operand(*output))
        model.add_operation(kind, [*map(operand, values)], results[-1:])
    model.identify_inputs_and_outputs(given, results)
    return model


def choice(otherwise="NEG", output=PAIR):
    branches = (model_of([PAIR], (kind, PAIR, 0)) for kind in ("RELU", otherwise))
    return model_of([FLAG, PAIR], ("IF", output, 0, *branches, 1))


def powers():
    """The product is an input and an output, the count is state, and the others are only read."""
    inputs, plain = [PAIR, COUNT, PAIR, COUNT], ("INT32", 0)
    steps = ("MUL", PAIR, 0, 2, plain), ("ADD", COUNT, 1, ("TENSOR_INT32", [1]), plain)
    models = model_of(inputs, ("LESS", FLAG, 1, 3)), model_of(inputs, *steps)
    first = ("TENSOR_FLOAT32", [1, 1]), ("TENSOR_INT32", [0])
    return model_of([PAIR, COUNT], ("WHILE", PAIR, *models, *first, 0, 1))


def test_if_takes_the_branch_that_its_condition_names(any_backend):
    prepared = driver(any_backend).prepare_model(choice())
    for flag, expected in ((True, [0, 3]), (False, [2, -3]), (True, [0, 3])):
        assert prepared.execute([np.array([flag]), np.float32([-2, 3])])[0].tolist() == expected


def test_while_carries_outputs_and_state(any_backend):
    prepared = driver(any_backend).prepare_model(powers())
    for power in (3, 0, 1, 10):
        (result,) = prepared.execute([np.float32([2, -1]), np.int32([power])])
        assert result.tolist() == [2**power, (-1) ** power]
    assert {row.backend for row in prepared.placement} == {any_backend}


def test_an_operation_is_supported_if_those_of_its_models_are():
    assert driver("CpuRef").get_supported_operations(powers()) == [True]
    ((reason,),) = driver("CpuRef").get_refusals(choice("OEM_OPERATION"))
    assert "OEM_OPERATION" in reason


def test_models_that_do_not_fit_are_named():
    with pytest.raises(ModelError, match=r"\(IF\): a branch gives TENSOR_FLOAT32\[2\]"):
        choice(output=COUNT).finish()
    with pytest.raises(ModelError, match="takes models as inputs 0 and 1"):
        model_of([PAIR], ("WHILE", PAIR, 0, 0, 0)).finish()
    with pytest.raises(ModelError, match="is MODEL"):
        model_of([PAIR], ("RELU", PAIR, choice())).finish()
    model = nnapi.Model()
    with pytest.raises(ModelError, match="nested"):
        model.set_operand_value_from_model(model.add_operand("MODEL"), model)
