"""What a front end does not understand is refused by name."""

import numpy as np
import onnx
import pytest

from gpuacc import InputError, ModelError, UnsupportedError
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel
from tests.support.tflite_models import TfliteModel, table


def refused(source, error, pattern):
    with pytest.raises(error, match=pattern):
        load(source, "CpuRef")


def test_all_unknown_tflite_operators_at_once():
    m = TfliteModel()
    x = m.input((4,), "float32")
    for kind in ("HASHTABLE_SIZE", "STABLEHLO_SORT", "STABLEHLO_SORT", "CUSTOM"):
        m.op(kind, [x], "float32")
    m.model.operatorCodes[-1].customCode = "FlexErf"
    refused(
        m.content(),
        UnsupportedError,
        r"FlexErf \(1x\), HASHTABLE_SIZE \(1x\), STABLEHLO_SORT \(2x\)",
    )


def test_tflite_option():
    m = TfliteModel()
    operands = [m.input((1, 4), "float32"), m.constant(np.ones((2, 4), np.float32))]
    m.op("FULLY_CONNECTED", operands, "float32", None, "FullyConnectedOptions", weightsFormat=1)
    refused(m.content(), UnsupportedError, "FULLY_CONNECTED.*WeightsFormat = 1")


@pytest.mark.parametrize(
    ("field", "value", "pattern"),
    [
        ("type", 5, "type STRING"),
        ("type", 99, "type 99"),
        ("externalBuffer", 1, "external buffer"),
        ("quantization", table("QuantizationParameters", detailsType=2), "blocks of several axes"),
    ],
)
def test_tflite_tensor(field, value, pattern):
    m = TfliteModel()
    m.op("RELU", [m.input((4,), "float32", name="odd")], "float32")
    setattr(m.graph.tensors[0], field, value)
    refused(m.content(), UnsupportedError, f"'odd'.*{pattern}")


def test_all_unknown_onnx_operators_at_once():
    m = OnnxModel()
    m.case("ImageDecoder")
    m.case("Relu", m.input(3), domain="my.domain")
    refused(m.content(), UnsupportedError, r"ImageDecoder \(1x\), my.domain.Relu \(1x\)")


def test_onnx_attribute():
    m = OnnxModel()
    m.case("Relu", m.input(3), leak=0.1)
    refused(m.content(), UnsupportedError, "Relu.*attribute leak")


def test_onnx_type():
    m = OnnxModel()
    m.case("Cast", m.input(3), to=onnx.TensorProto.STRING)
    refused(m.content(), UnsupportedError, "Cast.*type STRING")


def test_opset_from_the_future():
    m = OnnxModel(opset=999)
    m.case("Relu", m.input(3))
    refused(m.content(), UnsupportedError, "opset 999")


def test_files_cut_short(models):
    for name in ("resnet8_int8.tflite", "mnist.onnx"):
        content = (models / name).read_bytes()
        for length in (9, 100, len(content) // 2):
            refused(content[:length], ModelError, "cut short")


def test_unknown_signature(models):
    with pytest.raises(InputError, match="no signature is named 'absent'"):
        load(models / "kws_int8.tflite", "CpuRef", signature="absent")
