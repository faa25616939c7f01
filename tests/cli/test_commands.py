import json
from pathlib import Path

import numpy as np
import pytest

from gpuacc import DeviceProfile
from tests.support.commands import command
from tests.support.machine import device_for, fill_the_disk, python, without_drivers
from tests.support.tflite_models import TfliteModel


def gpuacc(*arguments, **options):
    return python("-m", "gpuacc", *arguments, **options)


@pytest.fixture
def folder(tmp_path):
    """Holds a model that subtracts `b` from `a`, and inputs for it."""
    m = TfliteModel()
    m.op("SUB", [m.input((1, 3), "float32", name=name) for name in "ab"], "float32")
    m.graph.tensors[-1].name = "\x1b[31m[bold]y"
    (tmp_path / "m.tflite").write_bytes(m.content())
    np.save(tmp_path / "big.npy", np.float32([[5, 9, 7]]))
    np.save(tmp_path / "one.npy", np.ones((1, 3), np.float32))
    np.save(tmp_path / "flat.npy", np.ones(3, np.float32))
    np.save(tmp_path / "bytes.npy", np.ones((1, 3), np.uint8))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.savez(tmp_path / "both.npz", b=np.ones((1, 3)), a=np.float32([[5, 9, 7]]))
    (tmp_path / "labels.txt").write_bytes("\ufeffzéro\r\nun\r\ndeux\r\n\r\n".encode())
    return tmp_path


@pytest.mark.parametrize("inputs", ["big.npy one.npy", "b=one.npy big.npy", "both.npz"])
def test_run(folder, inputs):
    options = ["--labels", "labels.txt", "--output", "out.npz", "--json"]
    done = gpuacc("run", "m.tflite", *inputs.split(), *options, cwd=folder)
    assert [guess["label"] for guess in json.loads(done.stdout)["top"][0]] == ["un", "deux", "zéro"]
    assert [array.tolist() for array in np.load(folder / "out.npz").values()] == [[[4, 8, 6]]]


def test_files_as_people_have_them(folder):
    """Odd paths, arrays in another order, and an output that cannot hold the labels' letters."""
    home = folder / "мои модели 模型"
    home.mkdir()
    (folder / "m.tflite").rename(home / "m = 1.TFLITE")
    np.save(home / "a b.npy", np.asfortranarray(np.array([[5, 9, 7]], ">f8")))
    arguments = (
        home / "m = 1.TFLITE",
        f"a={home / 'a b.npy'}",
        "one.npy",
        "--labels",
        "labels.txt",
    )
    done = gpuacc("run", *arguments, "--backends", "CpuRef", cwd=folder, PYTHONIOENCODING="ascii")
    assert "values [[4, 8, 6]]" in done.stdout
    assert r"4.0000  z\xe9ro (0)" in done.stdout


def test_a_failed_write_leaves_the_old_output(folder, monkeypatch, capsys):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.chdir(folder)
    fill_the_disk(monkeypatch)
    options = ("--backends", "CpuRef", "--output", "both.npz")
    done = command(monkeypatch, capsys, "run", "m.tflite", *options)
    assert (done.status, "No space left" in done.err) == (2, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_spaces_and_joiners_in_labels_are_text_and_colour_codes_are_not(
    folder, monkeypatch, capsys
):
    monkeypatch.chdir(folder)
    Path("labels.txt").write_text("a\u00a0b\nc\u200cd\n\x1b[32me", "utf-8")
    options = ("--backends", "CpuRef", "--labels", "labels.txt")
    text = command(monkeypatch, capsys, "run", "m.tflite", *options).out
    assert all(label in text for label in ("a\u00a0b", "c\u200cd", r"\x1b[32me"))


def test_run_says_what_it_fed_and_keeps_names_plain(folder):
    text = gpuacc("run", "m.tflite", cwd=folder).stdout
    assert "seeded random values" in text
    assert r"\x1b[31m[bold]y" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.tflite", "absent.tflite: No such file"),
        ("labels.txt", "labels.txt is not a TFLite or ONNX model"),
        ("m.tflite big.npy absent.npy", "absent.npy: No such file"),
        ("m.tflite big.npy flat.npy", "'b' has shape [3], but the model takes float32[1, 3]"),
        ("m.tflite big.npy bytes.npy", "'b' has type uint8, but the model takes float32"),
        ("m.tflite big.npy pickle.npy", "cannot read the arrays in pickle.npy"),
        ("m.tflite big.npy labels.txt", "labels.txt is not a picture"),
        ("m.tflite --backends Cuda", "unknown backend 'Cuda'"),
        ("m.tflite --device abacus", "no usable OpenCL device for 'abacus'"),
        ("m.tflite --shape a=x", "--shape 'a=x'"),
        ("m.tflite --backends CpuRef --output absent/out.npz", "cannot write absent/out.npz"),
    ],
)
def test_bad_input_is_named(folder, arguments, cause, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    done = command(monkeypatch, capsys, "run", *arguments.split())
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_without_a_driver(folder):
    hidden = without_drivers(folder / "no vendors")
    for arguments in (["devices"], ["run", "m.tflite", "--backends", "GpuAcc"]):
        done = gpuacc(*arguments, cwd=folder, **hidden)
        assert done.returncode == 2
        assert "no usable OpenCL device" in done.stderr
        assert "Install" in done.stderr
        assert "Traceback" not in done.stderr
    done = gpuacc("run", "m.tflite", cwd=folder, **hidden)
    assert done.returncode == 0
    assert "CpuRef on NumPy" in done.stdout
    assert done.stderr.count("warning") == 1


def test_devices(tmp_path):
    device = device_for("CpuAcc")
    assert device.name in gpuacc("devices").stdout
    done = gpuacc("devices", "--json", "--device", device.index, "--save", tmp_path / "p.json")
    assert [entry["name"] for entry in json.loads(done.stdout)] == [device.name]
    assert DeviceProfile.from_json((tmp_path / "p.json").read_text()).name == device.name


def test_bench(folder):
    device = device_for("CpuAcc").index
    report = json.loads(
        gpuacc("bench", "m.tflite", "--device", device, "--runs", 3, "--json", cwd=folder).stdout
    )
    assert (report["runs"], report["launches"], report["device_bytes"]) == (3, 1, 36)
    assert 0 < report["milliseconds"]["min"] <= report["milliseconds"]["median"]
