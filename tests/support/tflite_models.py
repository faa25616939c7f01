"""Writes small TFLite models, and asks LiteRT's reference kernels for their answers."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.cases import assert_close, random_array
from tests.support.machine import load


def litert_outputs(content, arrays, runs=1):
    """The results of the last of `runs` runs, between which variables carry over."""
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for _ in range(runs):
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
    return [
        interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()
    ]


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        assert hasattr(made, field), field
        setattr(made, field, value)
    return made


class TfliteModel:
    """Tensors are indices. `codes` is (scale, zero point), or (scales, zero points, axis)."""

    def __init__(self, seed=0):
        self.random, self.feeds = np.random.default_rng(seed), []
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model = table(
            "Model", version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[table("Buffer")]
        )

    def tensor(self, shape, dtype, codes=None, name=None):
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        name = name or f"t{len(self.graph.tensors)}"
        made = table("Tensor", shape=list(shape), type=kind, name=name)
        if codes:
            scales, zeros = np.broadcast_arrays(np.atleast_1d(codes[0]), codes[1])
            made.quantization = table(
                "QuantizationParameters", scale=scales.tolist(), zeroPoint=zeros.tolist()
            )
            made.quantization.quantizedDimension = codes[2] if len(codes) > 2 else 0
        self.graph.tensors.append(made)
        return len(self.graph.tensors) - 1

    def fed(self, values, codes=None, name=None):
        self.feeds.append(values)
        self.graph.inputs.append(self.tensor(values.shape, values.dtype, codes, name))
        return self.graph.inputs[-1]

    def input(self, shape, dtype, codes=None, name=None):
        return self.fed(random_array(self.random, shape, dtype), codes, name)

    def constant(self, values, codes=None, dtype=None):
        values = np.asarray(values, dtype)
        index = self.tensor(values.shape, values.dtype, codes)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def variable(self, shape, dtype, codes=None):
        index = self.tensor(shape, dtype, codes)
        self.graph.tensors[index].isVariable = True
        return index

    def ints(self, values):
        return self.constant(values, dtype=np.int32)

    def op(self, kind, inputs, dtype, codes=None, options=None, **fields):
        """An operator whose result is an output of the model. LiteRT works out its shape."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        output = self.tensor((), dtype, codes, f"{kind}_{len(self.graph.operators)}")
        made = table(
            "Operator",
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=inputs,
            outputs=[output],
        )
        if options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            made.builtinOptions = table(options, **fields)
        self.graph.operators.append(made)
        self.graph.outputs.append(output)
        return output

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def check(self, backend, runs=1):
        content = self.content()
        model = load(content, backend)
        actual = [model.run(self.feeds) for _ in range(runs)][-1]
        for (name, result), expected in zip(
            actual.items(), litert_outputs(content, self.feeds, runs), strict=True
        ):
            assert_close(result, expected, name)
