"""Writes small ONNX models, and asks ONNX Runtime for their answers."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.sweeps import sweep_if_asked

# On Oclgrind, anything on standard error fails the run.
onnxruntime.set_default_logger_severity(3)


def onnx_runtime_outputs(content, feeds):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, settings).run(None, feeds)


def assert_agrees(content, backend, *runs):
    """One loaded model gives ONNX Runtime's answer for each run's feeds in turn."""
    model = load(content, backend)
    for feeds in runs:
        expected = onnx_runtime_outputs(content, feeds)
        for (name, result), wanted in zip(model.run(feeds).items(), expected, strict=True):
            assert_close(result, wanted, name)
    sweep_if_asked(content, [runs[0][name] for name in model.inputs], backend)
    return model


def parsed(text):
    """A model from a graph, and any functions after it, in ONNX's text form."""
    heading = '<ir_version: 10, opset_import: ["": 21, "own": 1]> test '
    return onnx.parser.parse_model(heading + text).SerializeToString()


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class OnnxModel:
    """Tensors are names."""

    def __init__(self, opset=21, seed=0):
        self.opset, self.random, self.feeds = opset, np.random.default_rng(seed), {}
        self.graph = onnx.GraphProto(name="test")

    def fed(self, values, shape=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = values
        self.graph.input.append(declared(name, values.dtype, shape or values.shape))
        return name

    def input(self, *shape, dtype="float32"):
        return self.fed(random_array(self.random, shape, dtype))

    def constant(self, values, dtype=None):
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape):
        return self.constant(random_array(self.random, shape, "float32"))

    def node(self, kind, *inputs, **attributes):
        output = f"{kind}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, inputs, [output], output, **attributes))
        return output

    def case(self, kind, *inputs, dtype="float32", **attributes):
        """A node whose result is an output of the model."""
        self.graph.output.append(declared(self.node(kind, *inputs, **attributes), dtype, None))
        return self.graph.output[-1].name

    def proto(self):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)

    def content(self):
        return self.proto().SerializeToString()

    def check(self, backend):
        return assert_agrees(self.content(), backend, self.feeds)
