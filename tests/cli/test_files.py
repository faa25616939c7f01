"""Commands lose none of the user's files, and name those that are damaged."""

import io
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from gpuacc import InputError
from gpuacc.cli.arrays import read_arrays
from tests.support.commands import command
from tests.support.onnx_models import OnnxModel

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
X = np.arange(64, dtype=np.float32)


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    m = OnnxModel()
    m.case("Add", m.fed(X), m.constant(X))
    model = onnx.load_from_string(m.content())
    onnx.save(
        model, "model", "protobuf", save_as_external_data=True, location="w", size_threshold=0
    )
    np.savez("inputs.npz", X)
    Path("labels").write_text("a\n" * 64)
    Path("other.onnx").write_bytes(m.content())
    Path("link").symlink_to("model")
    Path("twin").hardlink_to("inputs.npz")
    return lambda line: command(monkeypatch, capsys, *line.split())


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{name} model inputs.npz --backends CpuRef {option} {target}"
            for name, option in (("run", "--output"), ("bench", "--trace"), ("compare", "--html"))
            for target in ("model", "link", "w", "inputs.npz", "twin", "other.onnx")
        ),
        "run model --backends CpuRef --labels labels --output labels",
        "compare model --backends CpuRef --repro .",
        "devices --save other.onnx",
        "check --report other.onnx",
    ],
)
def test_an_output_replaces_no_model_and_no_input(call, line):
    before, done = contents(), call(line)
    assert (done.status, done.err.startswith("gpuacc: error: cannot")) == (2, True)
    assert contents() == before


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_permissions_and_its_links(call, mode):
    (out := Path("o" * 250)).write_text("old")
    out.chmod(mode)
    Path("latest").symlink_to(out)
    assert call("run model inputs.npz --backends CpuRef --output latest").status == 0
    assert out.stat().st_mode & 0o777 == mode
    assert np.array_equal(*np.load(out).values(), 2 * X)


def test_a_read_only_file_stays(call, monkeypatch):
    Path("kept").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, how: how != os.W_OK)  # Root may write any file.
    done = call("run model --backends CpuRef --output kept")
    assert (done.status, Path("kept").read_text()) == (2, "old")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_array_is_an_input_error(tmp_path, save):
    """Only .npz has a checksum, so only there must the values be right if they are read."""
    save(buffer := io.BytesIO(), X)
    whole, path = buffer.getvalue(), tmp_path / "x"
    for at in range(4, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(InputError, match="cannot read"):
            read_arrays(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 6]) + whole[at + 1 :])
        try:
            (array,) = read_arrays(path).values()
        except InputError:
            continue
        assert array.nbytes == X.nbytes
        assert save is np.save or np.array_equal(array, X)
