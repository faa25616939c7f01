"""Turns the node tests of the `onnx` package into models of each float type."""

import numpy as np
import onnx


def retyped(case, name):
    """The case's model and inputs in another type, if it is one node whose schema allows that."""
    (node, *others), code = case.model.graph.node, getattr(onnx.TensorProto, name)
    if others or any(attribute.HasField("g") for attribute in node.attribute):
        return None
    schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)
    wanted = f"tensor({name.lower()})"
    free = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}
    kinds = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(node.input))]
    names = {given for given, kind in zip(node.input, kinds, strict=True) if kind in free}
    model, arrays = onnx.ModelProto(), [*map(_array, case.data_sets[0][0])]
    model.CopyFrom(case.model)
    changed = False
    for position, value in enumerate(model.graph.input):
        if value.name in names and arrays[position].dtype in ("float32", "float64"):
            value.type.tensor_type.elem_type, changed = code, True
            with np.errstate(over="ignore"):
                arrays[position] = arrays[position].astype(
                    onnx.helper.tensor_dtype_to_np_dtype(code)
                )
    return (model, arrays) if changed else None


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
