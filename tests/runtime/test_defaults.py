"""Node tests as a user runs a file: with the self-test, chains and the module cache all on."""

import onnx
import pytest

import gpuacc
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.devices.cache import private_folder
from gpuacc.devices.discovery import opencl
from gpuacc.devices.vendors import quirks_of
from gpuacc.devices.verdicts import failed_paths
from gpuacc.frontends.onnx import OnnxSource
from gpuacc.runtime import model_file
from tests.support.machine import device_for, exhaustive
from tests.support.node_cases import REFUSED_CASES, node_cases
from tools.conformance.onnx import sweep_of
from tools.conformance.sweep import EVERY_RESIZING

PARTS = 8
EVERY = 16


@pytest.fixture(autouse=True)
def _defaults(monkeypatch, tmp_path):
    """Undoes what the other tests turn off. The self-test's verdicts stay in the tests' cache."""
    monkeypatch.delenv("GPUACC_TRUST_DEVICE")
    modules = private_folder("modules", tmp_path / "cache")
    monkeypatch.setattr(model_file, "private_folder", lambda name: modules)


def saved_with_open_sizes(case, path):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value in (*model.graph.input, *model.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            dimension.ClearField("dim_value")
    del model.graph.value_info[:]
    onnx.save(model, path)
    return OnnxSource(model)


def check_cold_and_warm(case, path, resizings, monkeypatch):
    """Returns the second load, whose every variant must come from the cache."""
    source = saved_with_open_sizes(case, path)

    def swept():
        model = gpuacc.load(path)
        sweep, feeds = sweep_of(case, source, lambda feeds: list(model.run(feeds).values()))
        sweep.at(feeds)
        return model, feeds, sweep.around(feeds, case.name, resizings)

    swept()
    with monkeypatch.context() as patch:
        patch.setattr(Plan, "of", lambda *_: pytest.fail(f"{case.name} was compiled"))
        return swept()


def test_a_chained_model_at_several_shapes(tmp_path, monkeypatch):
    case, resizings = node_cases()["test_sce_mean_3d"], ("near", "zero")
    model, feeds, compared = check_cold_and_warm(case, tmp_path / "m.onnx", resizings, monkeypatch)
    assert compared.keys() == set(resizings)
    profile = model.backends[0].device.profile
    assert not failed_paths(profile)
    if profile == device_for("CpuAcc").profile and quirks_of(profile).copies_kernels:
        launches, enqueue = [], opencl().enqueue_nd_range_kernel
        monkeypatch.setattr(
            opencl(), "enqueue_nd_range_kernel", lambda *a: launches.append(a) or enqueue(*a)
        )
        model.run(feeds)
        assert 0 < len(launches) < model.launches


@pytest.mark.parametrize("part", [*map(exhaustive, range(PARTS))])
def test_a_sample_of_the_node_tests(part, tmp_path, monkeypatch):
    cases = [
        case
        for name, case in node_cases().items()
        # A loaded model draws new numbers in each run, and the judge starts afresh.
        if name.removeprefix("test_") not in REFUSED_CASES and "bernoulli" not in name
    ]
    compared = 0
    for case in cases[part * EVERY :: PARTS * EVERY]:
        path = tmp_path / f"{case.name}.onnx"
        compared += check_cold_and_warm(case, path, EVERY_RESIZING, monkeypatch)[2].total()
    assert compared > len(cases) / (PARTS * EVERY)
