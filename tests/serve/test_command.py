"""`gpuacc serve` as a command, under load."""

import sys

import pytest

from tests.support.bigrams import byte_bigram
from tests.support.commands import command
from tests.support.decoders import Decoder
from tests.support.machine import device_for, exhaustive, python


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="the tool reads memory from /proc")
@pytest.mark.parametrize(("backend", "count"), [("CpuRef", 40), exhaustive("CpuAcc", 1000)])
def test_mixed_requests_get_their_own_answers_in_flat_memory(tmp_path, backend, count):
    is_kernels = backend != "CpuRef"
    folder = Decoder(True).write(tmp_path) if is_kernels else byte_bigram(tmp_path)
    device = {"GPUACC_DEVICE": str(device_for(backend).index)} if is_kernels else {}
    arguments = folder, "--requests", count, "--backend", backend
    done = python("-m", "tools.serving.load", *arguments, **device)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert all(kind in done.stdout for kind in ("abandoned", "malformed", "schema", "streamed"))


def test_another_address_needs_a_key(monkeypatch, capsys):
    monkeypatch.delenv("GPUACC_API_KEY", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listens"))
    done = command(monkeypatch, capsys, "serve", "model", "--host", "0.0.0.0")
    assert done.status == 2 and "needs a key" in done.err


def test_a_missing_package_is_named():
    script = "import sys; sys.modules['uvicorn'] = None; import gpuacc.__main__"
    done = python("-c", script, "serve", "model")
    assert done.returncode == 2 and 'pip install ".[serve]"' in done.stderr
