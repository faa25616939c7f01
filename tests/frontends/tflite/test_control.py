"""Subgraphs, resource variables and signatures, against LiteRT."""

import numpy as np
import pytest

from gpuacc import ModelError, UnsupportedError
from tests.support.cases import assert_close
from tests.support.machine import load
from tests.support.tflite_control import binary, handle, with_variables
from tests.support.tflite_models import TfliteModel, litert_outputs


def branch(m, kind):
    inner = m.subgraph()
    binary(inner, kind, inner.input((4,), "float32"), inner.constant(np.float32([1, 2, 3, 4])))
    return inner.number


def test_if_takes_the_branch_of_each_run(any_backend):
    m = TfliteModel()
    operands = [m.fed(np.array([True])), m.input((4,), "float32")]
    branches = {"thenSubgraphIndex": branch(m, "Add"), "elseSubgraphIndex": branch(m, "Mul")}
    m.graph.tensors[m.op("IF", operands, "float32", None, "IfOptions", **branches)].shape = [4]
    model = load(m.content(), any_backend)
    for condition in (True, False, True):
        feeds = [np.array([condition]), m.feeds[1]]
        assert_close(*model.run(feeds).values(), *litert_outputs(m.content(), feeds))


@pytest.mark.parametrize("counted", ["in the file", "by the caller"])
def test_while_with_a_growing_tensor(any_backend, counted):
    m = TfliteModel()
    condition, body = m.subgraph(), m.subgraph()
    iterations, _ = condition.input((), "int32"), condition.input((2,), "float32")
    condition.op("CAST", [iterations], "bool")
    iterations, x = body.input((), "int32"), body.input((2,), "float32")
    binary(body, "Sub", iterations, body.ints(1), "int32")
    body.op(
        "CONCATENATION", [x, binary(body, "Mul", x, x)], "float32", None, "ConcatenationOptions"
    )
    del body.graph.outputs[1]
    iterations = m.ints(3) if counted == "in the file" else m.fed(np.array(3, np.int32))
    graphs = {"condSubgraphIndex": condition.number, "bodySubgraphIndex": body.number}
    results = [("int32", None), ("float32", None)]
    m.ops("WHILE", [iterations, m.input((2,), "float32")], results, "WhileOptions", **graphs)
    m.check(any_backend, runs=2)


def test_resource_variables_carry_over(any_backend):
    m = with_variables(total=np.float32([1, 2]), factor=np.float32([3, 4]))
    total, factor = (m.op("READ_VARIABLE", [handle(m, n)], "float32") for n in ("total", "factor"))
    m.graph.tensors[total].shape = m.graph.tensors[factor].shape = [2]
    total = binary(m, "Add", binary(m, "Mul", total, factor), m.input((2,), "float32"))
    m.ops("ASSIGN_VARIABLE", [handle(m, "total"), total], [])
    m.check(any_backend, runs=3)

    model = load(m.content(), any_backend)
    first = model.run(m.feeds)
    model.reset_state()
    np.testing.assert_equal(model.run(m.feeds), first)


def test_a_variable_cannot_change_its_shape():
    m = with_variables(v=np.float32([1, 2]))
    m.ops("ASSIGN_VARIABLE", [handle(m, "v"), m.input((3,), "float32")], [])
    with pytest.raises(UnsupportedError, match=r"changes from float32\[2\] to float32\[3\]"):
        load(m.content(), "CpuRef")


def test_composite_runs_its_decomposition():
    m = TfliteModel()
    options = {"name": "scale", "decompositionSubgraphIndex": branch(m, "Mul")}
    x = m.input((4,), "float32")
    m.op("STABLEHLO_COMPOSITE", [x], "float32", None, "StableHLOCompositeOptions", **options)
    assert_close(
        *load(m.content(), "CpuRef").run(m.feeds).values(), m.feeds[0] * np.float32([1, 2, 3, 4])
    )


def test_a_subgraph_that_calls_itself():
    m = TfliteModel()
    condition = m.constant([True])
    m.op("IF", [condition], "float32", None, "IfOptions")
    with pytest.raises(ModelError, match="call each other"):
        load(m.content(), "CpuRef")


def test_signature_names_the_ends_of_its_subgraph():
    m = TfliteModel()
    m.op("HASHTABLE_SIZE", [m.input((1,), "int32")], "int64")
    other = m.subgraph()
    x = other.input((3,), "float32")
    other.signature("square", {"x": x}, {"y": binary(other, "Mul", x, x)})
    results = load(m.content(), "CpuRef", signature="square").run({"x": other.feeds[0]})
    assert_close(results["y"], other.feeds[0] ** 2)


def test_refusals_are_gathered_from_every_operator_and_subgraph():
    m = TfliteModel()
    x = m.input((1, 4), "float32")
    m.op("ADD", [x, x], "float32", None, "AddOptions", fusedActivationFunction=5)
    m.graph.outputs.remove(m.op("CAST", [x], "complex64"))
    weights = m.constant(np.ones((2, 4), np.float32))
    m.op("FULLY_CONNECTED", [x, weights], "float32", None, "FullyConnectedOptions", weightsFormat=1)
    with pytest.raises(UnsupportedError, match=r"(?s)ADD.*SIGN_BIT.*COMPLEX64.*WeightsFormat"):
        load(m.content(), "CpuRef")

    inner = m.subgraph()
    inner.op("FlexErf", [], "float32")
    inner.op("CUSTOM", [], "float32")
    m.model.operatorCodes[-1].customCode = "ADD"
    m.op("SKIP_GRAM", [x], "complex64")
    m.op("IF", [x], "float32", None, "IfOptions", elseSubgraphIndex=inner.number)
    with pytest.raises(UnsupportedError, match=r"FlexErf \(1x\), SKIP_GRAM \(1x\), custom ADD"):
        load(m.content(), "CpuRef")
