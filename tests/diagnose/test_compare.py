"""`compare` against faults that are planted in the kernels' source."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

import gpuacc
from gpuacc import InputError, Quantization, TensorInfo, UnsupportedError
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.policy import open_backends
from gpuacc.builder.values import value_of
from gpuacc.devices import DeviceType
from gpuacc.diagnose.differences import Tolerance, difference
from gpuacc.frontends import open_model
from gpuacc.frontends.source import Source
from gpuacc.layers import Activation, ArgMinMax, Convolution2d, FullyConnected, Quantize, Slice
from tests.support.cases import I8, Cases, relative_l2
from tests.support.commands import command
from tests.support.faults import at_element, plant
from tests.support.machine import device_for, limited_device, load, python
from tests.support.onnx_models import OnnxModel

HOSTILE = "</td><script>alert(1)</script>\x1b[31m${x}"


def compare(source, inputs=None, backends=("GpuAcc", "CpuRef"), **options):
    options.setdefault("device", device_for("GpuAcc"))
    return gpuacc.compare(source, inputs, backends=backends, **options)


def convolutions(scales=(1, 1, 1), middle="middle"):
    """NCHW, so that the kernels' layout is not the model's."""
    m = OnnxModel()
    x = m.input(1, 8, 4, 5)
    for name, scale in zip(("first", middle, "last"), scales, strict=True):
        weights = m.constant(m.random.standard_normal((8, 8, 1, 1)) * scale, np.float32)
        x = m.node("Conv", x, weights)
        m.graph.node[-1].name = name
    m.case("Relu", x)
    return m


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(model, *options):
        (tmp_path / "m.onnx").write_bytes(model.content())
        device = device_for("GpuAcc").index
        return command(
            monkeypatch, capsys, "compare", tmp_path / "m.onnx", "--device", device, *options
        )

    return run


@pytest.mark.parametrize("name", ["mnist.onnx", "kws_int8.tflite", "keyword_svdf_int8.tflite"])
def test_a_sound_model_agrees(models, name):
    result = compare(models / name)
    assert (result.ok, result.culprit, result.keep_float32) == (True, None, ())
    assert {row.status for row in result.layers} == {"ok"}
    source = open_model(models / name)
    (backend,) = open_backends(["GpuAcc"], device_for("GpuAcc"))
    plan = Plan.of(source.build(source.usual_shapes), backend.target)
    assert {k for row in result.layers for k in row.kernels} == {k.name for k in plan.kernels}


def test_one_wrong_element_is_found_and_not_blamed_on_what_follows(monkeypatch, run):
    # Element 56 of NHWC is channel 0 of pixel 7, which is row 1 and column 2.
    plant(monkeypatch, "middle", at_element(56, "output[56] += 0.5f;"))
    done = run(convolutions(), "--json")
    report = json.loads(done.out)
    assert (done.status, report["ok"], report["culprit"]["name"]) == (1, False, "middle")
    first, middle, last = report["layers"][:3]
    assert [row["status"] for row in (first, middle, last)] == ["ok", "wrong values", "ok"]
    assert (middle["alone"]["wrong"], middle["alone"]["worst"]) == (1, [0, 0, 1, 2])
    assert middle["alone"]["max_abs"] == pytest.approx(0.5, rel=1e-4)
    assert last["alone"]["relative_l2"] < 1e-6 < 1e-3 < last["end_to_end"]["relative_l2"]
    assert run(convolutions(), "--tolerance", "0.2").status == 0


def test_a_nan_is_found(monkeypatch, run):
    plant(monkeypatch, "middle", at_element(56, "output[57] = NAN;"))
    done = run(convolutions())
    assert done.status == 1
    assert "layer 'middle': NaN or infinity. 1 of 160" in done.out
    assert "at [0, 1, 1, 2], is nan" in done.out


def test_rounding_that_is_off_by_one_is_found(monkeypatch, capsys, models):
    path = models / "kws_int8.tflite"
    victim = compare(path).layers[4].name
    plant(monkeypatch, victim, lambda source: source.replace("bound4(", "bound4(1 + "))
    options = ["compare", path, "--device", device_for("GpuAcc").index, "--json"]
    done = command(monkeypatch, capsys, *options)
    rows = json.loads(done.out)["layers"]
    assert done.status == 1
    assert [(row["name"], row["alone"]["steps"]) for row in rows if not row["ok"]] == [(victim, 1)]


def test_a_fault_is_not_taken_for_lost_precision(monkeypatch):
    plant(monkeypatch, "middle", lambda source: source.replace("sum0_0 = 0", "sum0_0 = 9"))
    result = compare(convolutions().content(), precision="fp16")
    assert (result.culprit.name, result.culprit.status) == ("middle", "wrong values")
    assert result.keep_float32 == ()


@pytest.mark.parametrize(
    ("scales", "status"),
    [
        ((30, 3000, 1e-5), "float16 overflow"),
        ((1e-3, 1e-6, 1e4), "lost precision"),
    ],
)
def test_following_the_float16_advice_passes(run, scales, status):
    m = convolutions(scales)
    done = run(m, "--precision", "fp16")
    assert done.status == 1
    assert f"First culprit: Convolution2d layer 'middle': {status}" in done.out
    advice = done.out.split("It passes with: ")[1].split()
    assert "--keep-float32=middle" in advice
    assert "--keep-float32=first" not in advice
    assert run(m, "--precision", "fp16", *advice).status == 0

    kept = compare(m.content(), precision="fp16").keep_float32
    (actual,) = (
        load(m.content(), "GpuAcc", precision="fp16", keep_float32=kept).run(m.feeds).values()
    )
    (expected,) = load(m.content(), "CpuRef").run(m.feeds).values()
    assert relative_l2(actual, expected) < 1e-2


def test_overflow_is_found_where_the_outputs_stay_finite():
    t = Cases()
    x = t.fed(np.full((1, 8), 200, np.float32))
    big = t.add(FullyConnected(), x, t.net.constant(np.full((8, 8), 90, np.float32)), name="big")
    y = t.add(FullyConnected(), big, t.net.constant(np.ones((8, 8), np.float32)))
    t.case(Activation("tanh"), y)
    result = compare(t.net, t.feeds, precision="fp16")
    assert [d.max_abs for d in result.outputs.values()] == pytest.approx([0], abs=1e-6)
    assert (result.ok, result.culprit.name, result.keep_float32) == (False, "big", ("big",))
    assert result.culprit.alone.infinities == 8


def test_error_that_no_one_layer_makes_is_cured_too():
    """Each factor is rounded down in float16, by less than any layer's tolerance."""
    t = Cases()
    x = t.fed(np.ones((1, 8), np.float32))
    for _ in range(30):
        x = t.add(FullyConnected(), x, t.net.constant(np.eye(8, dtype=np.float32) * 1.00048))
    t.net.output("y", x)
    result = compare(t.net, t.feeds, precision="fp16")
    assert result.culprit.status == "accumulated error"
    assert 0 < len(result.keep_float32) < 30
    assert compare(t.net, t.feeds, precision="fp16", keep_float32=result.keep_float32).ok


@pytest.mark.parametrize("backends", ["GpuAcc,CpuAcc", "GpuAcc,GpuAcc", "CpuRef,GpuAcc"])
def test_any_two_backends(backends):
    result = compare(convolutions().content(), backends=backends.split(","), precision="fp16")
    assert result.ok
    assert all(1e-5 < row.alone.relative_l2 < 1e-2 for row in result.layers[:3])


def test_refused_layers_are_said_to_be_untested():
    t = Cases()
    x = t.add(Activation("relu"), t.input((1, 1, 1, 400)))
    t.case(Activation("tanh"), t.add(Convolution2d(), x, t.constant((300, 1, 1, 400)), name="wide"))
    result = compare(t.net, device=limited_device(max_allocation=100_000))
    assert [row.status for row in result.layers] == ["ok", "not tested", "ok"]
    assert "not tested: 1" in result.verdict
    with pytest.raises(UnsupportedError, match="largest allocation"):
        compare(t.net, device=limited_device(max_allocation=100))


class Prefix(Source):
    """Takes its input up to the largest element."""

    def __init__(self):
        self.inputs, self.outputs = {"x": TensorInfo((8,))}, {"y": TensorInfo((None,))}

    def trace(self, network, inputs):
        x = inputs["x"]
        end = int(value_of(network, network.add(ArgMinMax("max", 0), x, name="where")))
        return {"y": network.add(Slice((0,), (end + 1,)), x, name="prefix")}


def test_what_decides_the_graph_is_compared_too():
    assert [row.name for row in compare(Prefix()).layers] == ["where", "prefix"]


def test_quantized_values_of_inexact_floats_may_flip_but_not_lean(monkeypatch):
    t = Cases()
    y = t.add(Convolution2d(), t.input((1, 4, 4, 8)), t.constant((8, 1, 1, 8)), name="conv")
    t.case(Quantize("int8", Quantization(0.2)), y)
    plant(monkeypatch, "conv", at_element(56, "output[56] += 1;"))
    assert compare(t.net).ok
    monkeypatch.undo()
    plant(monkeypatch, "conv", lambda source: source.replace("sum0_0 = 0", "sum0_0 = -0.05f"))
    assert compare(t.net).culprit.alone.steps == 1
    assert compare(t.net, steps=1).ok


def test_the_repro_replays_the_fault_without_gpuacc(monkeypatch, run, tmp_path):
    fault = "output[56] += 0.5f;"
    plant(monkeypatch, "middle", at_element(56, fault))
    assert run(convolutions(), "--repro", tmp_path / "repro").status == 1
    script, kernel = tmp_path / "repro" / "replay.py", tmp_path / "repro" / "kernel.cl"
    assert "gpuacc" not in script.read_text()
    done = python(script, cwd=tmp_path)
    assert (done.returncode, "1 of 160 elements are wrong" in done.stdout) == (1, True)
    kernel.write_text(kernel.read_text().replace(fault, ""))
    assert python(script, cwd=tmp_path).returncode == 0


def test_the_repro_passes_weights_and_inputs_as_images(monkeypatch, tmp_path):
    t, fault = Cases(), "output[0] += 0.5f;"
    t.weighted(FullyConnected, t.input((3, 8)), (12, 8))
    plant(monkeypatch, "FullyConnected", at_element(0, fault))
    adreno = limited_device(name="Adreno 730", type=DeviceType.GPU, extensions=())
    gpuacc.compare(t.net, device=adreno).save_repro(tmp_path)
    kernel, executor = tmp_path / "kernel.cl", (tmp_path / "replay.py", device_for("GpuAcc").name)
    assert "image2d_t" in kernel.read_text() and "image1d_buffer_t" in kernel.read_text()
    assert "1 of 36 elements are wrong" in python(*executor).stdout
    kernel.write_text(kernel.read_text().replace(fault, ""))
    assert python(*executor).returncode == 0


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(monkeypatch, run, tmp_path):
    plant(monkeypatch, HOSTILE, at_element(56, "output[56] += 0.5f;"))
    done = run(convolutions(middle=HOSTILE), "--html", tmp_path / "report.html")
    assert "\x1b" not in done.out
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert {"svg", "table"} <= page.tags
    assert page.tags.isdisjoint({"script", "link", "img"})
    assert all(link.startswith("#") for link in page.links)
    assert all(text in page.text for text in (HOSTILE, "results differ", "output[56] += 0.5f;"))


def test_the_figures():
    expected, actual = (
        np.float32([[3, 4], [np.inf, np.nan]]),
        np.float32([[4, 3], [np.inf, np.nan]]),
    )
    d = difference(actual, expected, TensorInfo((2, 2)), Tolerance(0.17))
    assert (d.max_abs, d.wrong, d.worst, d.nans, d.infinities) == (1, 1, (0, 0), 1, 1)
    assert (d.relative_l2, d.cosine) == pytest.approx((2**0.5 / 5, 24 / 25))
    d = difference(np.int8([-128, 5]), np.int8([127, 5]), TensorInfo((2,), "int8", I8), Tolerance())
    assert (d.steps, d.max_abs) == (255, pytest.approx(255 * I8.scale))
    huge = np.int64([2**60])
    assert difference(huge + 1, huge, TensorInfo((1,), "int64"), Tolerance()).wrong == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backends": ["GpuAcc", "CpuAcc", "CpuRef"]}, "two backends are compared, not 3"),
        ({"tolerance": float("nan")}, "tolerance is nan"),
        ({"keep_float32": ["midle"]}, "is it 'middle'"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        compare(convolutions().content(), **options)
