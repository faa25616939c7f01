"""A picture is scaled as the options or the model's files say, and never by a silent guess."""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from PIL import Image

from gpuacc import ModelError
from gpuacc.frontends.tflite_metadata import input_normalization
from tests.support.commands import command
from tests.support.onnx_models import parsed
from tests.support.tflite_models import TfliteModel, table

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALIZED = {"do_normalize": True, "image_mean": MEAN, "image_std": STD}


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    def call(name, model, *options):
        return command(monkeypatch, capsys, name, model, "p.png", "--backends", "CpuRef", *options)

    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("p.png")
    Path("onnx").mkdir()
    for path in ("m.onnx", "onnx/m.onnx"):
        text = "(float[n, c, h, w] x) => (float[n, h, w, c] y) { y = Transpose<perm=[0,2,3,1]>(x) }"
        Path(path).write_bytes(parsed(text))
    return call


@pytest.fixture
def fed(call):
    """What a model that passes its last input on was given."""

    def fed(model, *options):
        done = call("run", model, "--output", "out.npz", *options)
        assert done.status == 0, done.err
        return [*np.load("out.npz").values()][-1][0]

    return fed


def configure(**settings):
    Path("preprocessor_config.json").write_text(json.dumps(settings))


def metadata(*normalizations):
    """With the fields numbered as in tflite-support's schema."""
    b = flatbuffers.Builder()

    def holding(*slots, kind=0):
        b.StartObject(8)
        b.PrependUint8Slot(0, kind, 0)
        for slot, offset in slots:
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return b.EndObject()

    def vector(*tables):
        b.StartVector(4, len(tables), 4)
        for offset in reversed(tables):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    inputs = []
    for numbers in normalizations:
        options = holding(*enumerate([b.CreateNumpyVector(np.float32(row)) for row in numbers]))
        units = vector(holding((1, holding()), kind=3), holding((1, options), kind=1))
        inputs.append(holding((4, units)))
    b.Finish(holding((3, vector(holding((2, vector(*inputs)))))), b"M001")
    return bytes(b.Output())


def tflite(dtype, qparams, stated, inputs=1):
    m = TfliteModel()
    for _ in range(inputs):
        x = m.input((1, *PIXELS.shape), dtype, qparams)
        m.op("RESHAPE", [x, m.ints([1, *PIXELS.shape])], dtype, qparams)
    if stated:
        m.model.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=len(m.model.buffers))]
        m.model.buffers.append(table("Buffer", data=np.frombuffer(stated, np.uint8)))
    Path("m.tflite").write_bytes(m.content())
    return "m.tflite"


@pytest.mark.parametrize(("dtype", "qparams"), [("float32", None), ("int16", (0.01, 0))])
def test_run_asks_where_nothing_says_and_bench_says_that_it_guesses(call, dtype, qparams):
    done = call("run", model := tflite(dtype, qparams, None))
    assert (done.status, done.out) == (2, "")
    assert "--scaling unit" in done.err
    assert "--mean 0 --std 255" in done.err
    assert "(pixel - 127.5) / 127.5 from a guess" in call("bench", model).out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--scaling raw", PIXELS),
        ("--scaling unit", PIXELS / 255),
        ("--scaling signed", PIXELS / 127.5 - 1),
        ("--scaling imagenet", (PIXELS / 255 - MEAN) / STD),
        ("--scaling caffe", PIXELS[..., ::-1] - [103.939, 116.779, 123.68]),
        ("--std 2 --bgr", PIXELS[..., ::-1] / 2),
        ("", (PIXELS - [1, 2, 3]) / 4),
    ],
)
def test_options_come_before_metadata_and_that_before_a_configuration(fed, options, expected):
    configure(**NORMALIZED)
    model = tflite("float32", None, metadata(([1, 2, 3], [4])))
    np.testing.assert_allclose(fed(model, *options.split()), expected, atol=1e-5)


def test_each_input_has_its_own_metadata(fed):
    model = tflite("float32", None, metadata(([0], [1]), ([0], [2])), inputs=2)
    assert np.array_equal(fed(model, "p.png"), PIXELS / 2)


def test_a_quantized_input_gets_the_pixels_unless_its_metadata_means_otherwise(fed):
    stated = metadata(([127.5], [127.5]))
    assert np.array_equal(fed(tflite("uint8", (1 / 128, 128), stated)), PIXELS)
    expected = np.rint((PIXELS / 127.5 - 1) * 32)
    assert np.array_equal(fed(tflite("int8", (1 / 32, 0), stated)), expected)


def test_the_metadata_of_a_published_model(models):
    stated = input_normalization(models / "ssd_mobilenet_v1_uint8.tflite", 0)
    assert stated == ((127.5,), (127.5,))
    assert input_normalization(models / "resnet8_float.tflite", 0) is None


def test_damaged_metadata_is_an_error(call):
    stated = metadata(([0], [1]))
    for length in range(1, len(stated)):
        with pytest.raises(ModelError, match=r"metadata of m\.tflite is damaged"):
            input_normalization(Path(tflite("float32", None, stated[:length])), 0)


@pytest.mark.parametrize("model", ["m.onnx", "onnx/m.onnx"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (NORMALIZED, (PIXELS / 255 - MEAN) / STD),
        (NORMALIZED | {"do_normalize": False}, PIXELS / 255),
        (NORMALIZED | {"do_rescale": False}, (PIXELS - MEAN) / STD),
        (NORMALIZED | {"include_top": True}, (PIXELS / 255 - MEAN) / STD / STD),
        ({"image_mean": 0.5, "image_std": 0.5, "size": None}, PIXELS / 127.5 - 1),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, PIXELS / 127.5 - 1),
        ({"do_rescale": True, "do_flip_channel_order": True}, PIXELS[..., ::-1] / 255),
    ],
)
def test_a_configuration(fed, model, settings, expected):
    configure(**settings)
    np.testing.assert_allclose(fed(model), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"size": 8}, (8, 8)),
        ({"size": {"height": 7, "width": 9}}, (7, 9)),
        ({"size": {"shortest_edge": 8}, "crop_pct": 0.875}, (8, 8)),
        ({"size": {"shortest_edge": 10}, "crop_size": {"height": 8, "width": 8}}, (8, 8)),
        ({"size": 8, "do_resize": False}, (5, 6)),
    ],
)
def test_a_configuration_gives_the_size_that_the_model_leaves_open(fed, settings, size):
    configure(**NORMALIZED, **settings)
    assert fed("m.onnx").shape == (*size, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"image_mean": ', "is not JSON"),
        ("[]", "is not a JSON object"),
        ('{"do_rescale": "false"}', "not true or false"),
        ('{"image_mean": "0,5", "image_std": 1}', "not a number"),
        ('{"image_mean": [0, 1], "image_std": 1}', "does not fit 3 channels"),
        ('{"rescale_factor": 0}', "must be finite"),
        ('{"do_normalize": true}', "does not say how to scale"),
        ('{"sampling_rate": 16000}', "does not say how to scale"),
    ],
)
def test_a_configuration_that_does_not_serve(call, text, cause):
    Path("preprocessor_config.json").write_text(text)
    done = call("run", "m.onnx")
    assert (done.status, cause in done.err) == (2, True)


@pytest.mark.parametrize(
    "options", ["--std 0", "--mean nan", "--scaling x", "--scaling raw --std 2"]
)
def test_bad_options(call, options):
    assert call("run", tflite("float32", None, None), *options.split()).status == 2
