"""Writes TFLite subgraphs and resource variables."""

from tests.support.tflite_models import TfliteModel


def binary(m, kind, a, b, dtype="float32"):
    return m.op(kind.upper(), [a, b], dtype, None, f"{kind}Options")


def handle(m, name):
    return m.op("VAR_HANDLE", [], "resource", None, "VarHandleOptions", sharedName=name)


def with_variables(**values):
    m = TfliteModel()
    first = m.subgraph()
    for name, value in values.items():
        first.ops("ASSIGN_VARIABLE", [handle(first, name), first.constant(value)], [])
    m.ops("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=first.number)
    return m
