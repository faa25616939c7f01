"""Writes small TFLite models, and asks LiteRT's reference kernels for their answers."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.cases import assert_close, random_array
from tests.support.machine import load
from tests.support.sweeps import sweep_if_asked


def litert_outputs(content, arrays, runs=1, kernels=OpResolverType.BUILTIN_REF):
    """The results of the last of `runs` runs, between which variables carry over."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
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


def qparams(dtype, scale, offset=0):
    """The same real range in each type."""
    if dtype == "int16":
        return scale / 256, 0
    return None if dtype == "float32" else (scale, offset + (128 if dtype == "uint8" else 0))


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        assert hasattr(made, field), field
        setattr(made, field, value)
    return made


class TfliteModel:
    """Tensors are indices. `qparams` is (scale, zero point), or (scales, zero points, axis)."""

    def __init__(self, seed=0):
        self.random, self.feeds, self.number = np.random.default_rng(seed), [], 0
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model = table(
            "Model", version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[table("Buffer")]
        )

    def tensor(self, shape, dtype, qparams=None, name=None):
        kind = getattr(
            schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper()
        )
        name = name or f"t{len(self.graph.tensors)}"
        made = table("Tensor", shape=list(shape), type=kind, name=name)
        if qparams:
            scales, zeros = np.broadcast_arrays(np.atleast_1d(qparams[0]), qparams[1])
            made.quantization = table(
                "QuantizationParameters", scale=scales.tolist(), zeroPoint=zeros.tolist()
            )
            made.quantization.quantizedDimension = qparams[2] if len(qparams) > 2 else 0
        self.graph.tensors.append(made)
        return len(self.graph.tensors) - 1

    def fed(self, values, qparams=None, name=None):
        self.feeds.append(values)
        self.graph.inputs.append(self.tensor(values.shape, values.dtype, qparams, name))
        return self.graph.inputs[-1]

    def input(self, shape, dtype, qparams=None, name=None):
        return self.fed(random_array(self.random, shape, dtype), qparams, name)

    def constant(self, values, qparams=None, dtype=None):
        values = np.asarray(values, dtype)
        index = self.tensor(values.shape, values.dtype, qparams)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def variable(self, shape, dtype, qparams=None):
        index = self.tensor(shape, dtype, qparams)
        self.graph.tensors[index].isVariable = True
        return index

    def ints(self, values):
        return self.constant(values, dtype=np.int32)

    def op(self, kind, inputs, dtype, qparams=None, options=None, **fields):
        """An operator whose result is an output of the model. LiteRT works out its shape."""
        return self.ops(kind, inputs, [(dtype, qparams)], options, **fields)[0]

    def ops(self, kind, inputs, results, options=None, **fields):
        """An operator with a result for each (type, qparams). Any other `kind` is a custom one."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        self.model.operatorCodes[-1].version = 2 if kind == "BROADCAST_TO" else 1
        name = f"{kind}_{len(self.graph.operators)}"
        outputs = [self.tensor((), *result, name + "'" * i) for i, result in enumerate(results)]
        made = table(
            "Operator",
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=inputs,
            outputs=outputs,
        )
        if code == schema.BuiltinOperator.CUSTOM:
            self.model.operatorCodes[-1].customCode = kind
            made.customOptions = list(options or b"")
        elif options:
            union = "" if hasattr(schema.BuiltinOptions, options) else "2"
            kinds = getattr(schema, f"BuiltinOptions{union}")
            setattr(made, f"builtinOptions{union}Type", getattr(kinds, options))
            setattr(made, f"builtinOptions{union}", table(options, **fields))
        self.graph.operators.append(made)
        self.graph.outputs += [
            index for index, result in zip(outputs, results, strict=True) if result[0] != "resource"
        ]
        return outputs

    def subgraph(self):
        """A writer of one more subgraph of the same model."""
        inner = TfliteModel()
        inner.model, inner.number = self.model, len(self.model.subgraphs)
        self.model.subgraphs.append(inner.graph)
        return inner

    def signature(self, key, inputs, outputs):
        ends = {
            side: [table("TensorMap", name=name, tensorIndex=i) for name, i in named.items()]
            for side, named in (("inputs", inputs), ("outputs", outputs))
        }
        made = table("SignatureDef", signatureKey=key, subgraphIndex=self.number, **ends)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), made]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def check(self, backend, runs=1, tolerance=None):
        content = self.content()
        model = load(content, backend)
        actual = [model.run(self.feeds) for _ in range(runs)][-1]
        for (name, result), expected in zip(
            actual.items(), litert_outputs(content, self.feeds, runs), strict=True
        ):
            assert_close(result, expected, name, tolerance)
        sweep_if_asked(content, self.feeds, backend, tolerance)
