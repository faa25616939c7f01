"""Writes small NNAPI models."""

import numpy as np

from gpuacc import nnapi
from tests.support.machine import device_for

_TYPES = {
    "float32": "TENSOR_FLOAT32",
    "int32": "TENSOR_INT32",
    "uint8": "TENSOR_QUANT8_ASYMM",
    "int8": "TENSOR_QUANT8_ASYMM_SIGNED",
}
_SCALARS = {bool: "BOOL", int: "INT32", float: "FLOAT32"}


def driver(backend, *others, **options):
    device = None if backend == "CpuRef" else device_for(backend)
    return nnapi.Driver([backend, *others], device, **options)


def one_operation(kind, *operands, outputs=None):
    """Arrays are inputs, lists are constant tensors, and numbers are constant scalars.

    Scales are 1. Outputs have unknown shapes, and by default the first input's type.
    """
    model, indices, inputs = nnapi.Model(), [], []

    def tensor(dtype, shape=()):
        return model.add_operand(_TYPES[str(dtype)], shape, scale=int("8" in str(dtype)))

    for value in operands:
        if isinstance(value, np.ndarray):
            inputs.append(tensor(value.dtype, value.shape))
            indices.append(inputs[-1])
        else:
            tensor_type = "TENSOR_FLOAT32" if np.asarray(value).dtype == float else "TENSOR_INT32"
            indices.append(model.add_constant(_SCALARS.get(type(value), tensor_type), value))
    results = [tensor(dtype) for dtype in outputs or [model.operands[inputs[0]].type.dtype]]
    model.add_operation(kind, indices, results)
    model.identify_inputs_and_outputs(inputs, results)
    return model


def results_of(backend, kind, *operands, outputs=None):
    prepared = driver(backend).prepare_model(one_operation(kind, *operands, outputs=outputs))
    return prepared.execute([value for value in operands if isinstance(value, np.ndarray)])


def described():
    """relu(x + [1, 2]), as `Model.from_dict` takes it."""

    def tensor(lifetime, **more):
        return {"type": "TENSOR_FLOAT32", "dimensions": [2], "lifetime": lifetime, **more}

    return {
        "operands": [
            tensor("input"),
            tensor("constant", data=[1, 2]),
            {"type": "INT32", "dimensions": [], "lifetime": "constant", "data": [0]},
            tensor("temporary"),
            tensor("output"),
        ],
        "operations": [
            {"type": "ADD", "inputs": [0, 1, 2], "outputs": [3]},
            {"type": "RELU", "inputs": [3], "outputs": [4]},
        ],
        "inputs": [0],
        "outputs": [4],
    }
