import json
import os
from argparse import Namespace

import numpy as np
import pytest

import gpuacc
from gpuacc.backends.opencl.tuning import tuner
from gpuacc.devices.ceilings import Ceilings
from tests.support.machine import device_for
from tools import seeded_bert, seeded_llama
from tools.benchmark import distance
from tools.gpu_run import steps, tokens, untuned
from tools.gpu_run.report import Report
from tools.numpy_llama import Llama
from tools.peers import PEERS, onnx_runtime

TEXT = list(range(100, 124))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "tiny.gguf"
    seeded_llama.write(path, "Q4_K_M", seeded_llama.SIZES["tiny"])
    return path


def test_numpys_llama_agrees_with_cpuref_and_the_check_can_fail(llama, monkeypatch):
    model = gpuacc.load_language_model(llama, backends=["CpuRef"])
    expected = Llama(llama).logits(TEXT, range(21, 24))
    assert tokens.check(model, TEXT, 22, expected, 1e-5)["distance"] < 1e-5
    with pytest.raises(SystemExit, match="from NumPy's"):
        tokens.check(model, TEXT, 22, expected[[0, 1, 1]], 0.25)
    monkeypatch.setattr(model, "generate_tokens", lambda prompt, **options: iter([1, 2, 3]))
    with pytest.raises(SystemExit, match="no likely token"):
        tokens.check(model, TEXT, 22, expected, 1e-5)


def verdicts(folder, done, **facts):
    """Records steps as (status, result), and returns each bar's figure and verdict."""
    report = Report(folder / "report.json")
    report.note(**facts)
    for name, (status, result) in done.items():
        report.record(name, status, results=[result])
    bars = json.loads((folder / "report.json").read_text())["bars"]
    return [(bar["measured"], bar["verdict"]) for bar in bars]


def test_a_tokens_share_of_the_bandwidth_leaves_out_the_embedding(tmp_path, monkeypatch):
    monkeypatch.setattr(tokens.ceilings, "measure", lambda device: Ceilings(1, 2, 3))
    where = {"folder": tmp_path, "device": str(device_for("GpuAcc").index), "precision": "fp32"}
    work = {"size": "tiny", "prompts": [20], "tokens": 2, "turns": 1}
    result = tokens.run(Namespace(action="time", **where, **work))
    layer, output, norms = 256 * (2 * 256 + 2 * 128 + 3 * 512), 512 * 256, 5 * 256 * 4
    read = 2 * layer * 18 // 32 + output * 210 // 256 + norms
    share = read / result["prompts"][0]["token_milliseconds"] / 2e6
    done = {steps.tokens_name("time", "7b", "fp32"): ("passed", result)}
    assert verdicts(tmp_path, done) == [(pytest.approx(share), "not judged in a rehearsal")]


def test_untuned_kernels_are_timed_only_against_tuned_ones(tmp_path, monkeypatch, models):
    for name in ("GPUACC_CACHE_DIR", "GPUACC_CALIBRATE"):  # The tool changes these.
        monkeypatch.setenv(name, os.environ[name])
    monkeypatch.setitem(tuner.LEVELS, "exhaustive", (2, 1))
    monkeypatch.setattr(untuned.calibrated, "_TURNS", 1)
    own_cache, device = os.environ["GPUACC_CACHE_DIR"], str(device_for("GpuAcc").index)

    def run(action):
        os.environ["GPUACC_CACHE_DIR"] = own_cache
        return untuned.run(action, models / "mnist.onnx", tmp_path / "tuned", device)

    with pytest.raises(SystemExit, match="was not tuned"):
        run("time")
    tuning, timing = (steps.untuned_name(action, steps.RESNET) for action in ("tune", "time"))
    done = {tuning: ("cut short", run("tune")), timing: ("passed", result := run("time"))}
    ratio = result["calibrated"]["milliseconds"] / result["tuned"]["milliseconds"]
    verdict = f"not judged, for want of {tuning} (cut short)"
    assert verdicts(tmp_path, done, is_gpu=True) == [(pytest.approx(ratio), verdict)]


def test_only_real_sizes_on_a_gpu_meet_or_miss_a_bar(tmp_path):
    assert steps.GRAPHS_PEER in [peer.name for peer in PEERS]
    graphs = {"results": [{"engines": {steps.GRAPHS_PEER: {"ratio": 1.2}}}]}
    done = {
        steps.benchmark_name(steps.MOBILENET, "fp32", "torch"): ("passed", graphs),
        steps.benchmark_name(steps.MINILM, "fp32", "torch"): ("passed", {"results": []}),
        steps.tokens_name("time", "7b", "fp16"): (
            "passed",
            {"prompts": [{"bandwidth_share": 0.3}]},
        ),
        steps.CALIBRATION: ("passed", {"seconds": 9}),
    }
    expected = [(1.2, "missed"), (None, "not measured"), (0.3, "missed"), (9, "met")]
    assert verdicts(tmp_path, done, is_gpu=True) == expected
    for facts in ({"is_gpu": False}, {"is_gpu": True, "is_small": True}):
        assert not {"met", "missed"} & {verdict for _, verdict in verdicts(tmp_path, done, **facts)}


def test_the_seeded_bert_is_a_valid_model_that_heeds_its_mask(tmp_path):
    seeded_bert.write(path := tmp_path / "bert.onnx", layers=1, tokens=4, vocabulary=9)
    run, mask = onnx_runtime(path), np.array([[1, 1, 1, 0]])
    first, masked, seen = (
        run([np.array([ids]), mask, 0 * mask])[0][0, 0]
        for ids in ([1, 2, 3, 4], [1, 2, 3, 5], [1, 2, 5, 4])
    )
    assert distance([masked], [first]) < 1e-6 < 1e-2 < distance([seen], [first])
