"""ONNX weights that lie in other files, or are views of the model's own."""

import os
import sys
import tracemalloc
from contextlib import nullcontext, suppress

import numpy as np
import onnx
import pytest

from gpuacc import ModelError
from gpuacc.frontends import open_model
from tests.support.machine import load
from tests.support.onnx_models import OnnxModel

WEIGHTS = np.arange(2**18, dtype=np.float32)


def negation():
    m = OnnxModel()
    m.case("Neg", m.constant(WEIGHTS))
    return m


def written(model, data, location="data", **entries):
    """Stores the model and its data at these paths, whatever the model calls the data."""
    m = negation()
    (tensor,) = m.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, location, **entries)
    tensor.ClearField("raw_data")
    for path, content in ((model, m.content()), (data, b"odd" + WEIGHTS.tobytes())):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return model


def linked(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError) if sys.platform == "win32" else nullcontext():
        link.symlink_to(os.path.relpath(target, link.parent))
    if not link.is_symlink():
        pytest.skip("Windows lets this user make no symbolic link")
    return link


def assert_reads(path, data):
    assert open_model(path).external_files == [data.resolve()]
    (y,) = load(path, "CpuRef").run({}).values()
    assert np.array_equal(y, -WEIGHTS)


def test_hard_link(tmp_path):
    path = written(tmp_path / "a/m.onnx", tmp_path / "b/stored", offset=3)
    (tmp_path / "a/data").hardlink_to(tmp_path / "b/stored")
    assert_reads(path, tmp_path / "a/data")


def test_links_to_the_folder_and_within_it(tmp_path):
    written(tmp_path / "a/m.onnx", data := tmp_path / "a/inner/stored", offset=3)
    linked(tmp_path / "a/data", data)
    assert_reads(linked(tmp_path / "b", tmp_path / "a") / "m.onnx", data)


@pytest.mark.parametrize("shared", [(), ("data",), ("m.onnx",), ("data", "m.onnx")])
def test_hugging_face_cache(tmp_path, shared):
    blobs, snapshot = tmp_path / "repo/blobs", tmp_path / "repo/snapshots/main/onnx"
    real = {"m.onnx": blobs / "aa11", "data": blobs / "bb22"}
    for name, blob in list(real.items()):
        linked(snapshot / name, blob)
        if name in shared:
            real[name] = tmp_path / "blobs" / blob.name[:2] / blob.name
            linked(blob, real[name])
    written(*real.values(), offset=3)
    (tmp_path / "blobs").mkdir(exist_ok=True)
    (tmp_path / "blobs/.huggingface-shared-blobs").touch()
    assert_reads(snapshot / "m.onnx", real["data"])


@pytest.mark.parametrize(
    ("model", "private"),
    [("store/m", "private/key"), ("store/m", "store/private/key"), ("m", "key")],
)
def test_link_beside_a_linked_model_reaches_no_other_file(tmp_path, model, private):
    written(tmp_path / model, tmp_path / private, offset=3)
    linked(tmp_path / "links/data", tmp_path / private)
    with pytest.raises(ModelError, match="leads out of the model's folder"):
        open_model(linked(tmp_path / "links/m.onnx", tmp_path / model))


def test_link_in_the_store_reaches_no_other_file(tmp_path):
    written(tmp_path / "store/m", tmp_path / "private/key", offset=3)
    linked(tmp_path / "links/data", linked(tmp_path / "store/data", tmp_path / "private/key"))
    with pytest.raises(ModelError, match="leads out of the model's folder"):
        open_model(linked(tmp_path / "links/m.onnx", tmp_path / "store/m"))


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"offset": 4}, "cut short"),
        ({"length": 8}, "has 8 bytes"),
        ({"location": "absent"}, "cannot read external data"),
        ({"location": "."}, "not a file"),
    ],
)
def test_damaged(tmp_path, entries, reason):
    with pytest.raises(ModelError, match=reason):
        open_model(written(tmp_path / "m.onnx", tmp_path / "data", **entries))


def test_weights_are_not_copied(tmp_path):
    for model in (negation().content(), written(tmp_path / "m.onnx", tmp_path / "data", offset=3)):
        open_model(model)
        tracemalloc.start()
        source = open_model(model)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < WEIGHTS.nbytes / 4
        assert np.array_equal(*load(source, "CpuRef").run({}).values(), -WEIGHTS)


def test_unaligned_weights_reach_the_device(backend):
    m = OnnxModel()
    m.case("MatMul", m.input(2, 128), m.weights(128, 128))
    for padding in ("", "a"):
        m.graph.name = "test" + padding
        m.check(backend)
