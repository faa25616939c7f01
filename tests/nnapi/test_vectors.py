"""Android's conformance vectors: all on CpuRef, and a fixed sample on OpenCL."""

import numpy as np
import pytest

from tests.support.machine import OPENCL_BACKENDS, device_for, exhaustive, samples
from tests.support.nnapi_models import driver
from tests.support.nnapi_vectors import FILES, cases_of, sample
from tools.conformance.nnapi import HOST_OPERATIONS, run


def test_no_file_is_left_out():
    assert sorted(path.name.split(".")[0] for path in samples("nnapi").glob("*.gz")) == FILES


@pytest.mark.parametrize("name", FILES)
def test_every_case_on_cpuref(name):
    for case in cases_of(name):
        run(case, "CpuRef")


@pytest.mark.parametrize("part", [slice(1), exhaustive(slice(1, None))], ids=["first", "rest"])
@pytest.mark.parametrize("name", FILES)
def test_a_sample_on_opencl(name, part):
    """The backends take turns, since compiling is what takes the time."""
    for turn, case in list(enumerate(sample(name), FILES.index(name)))[part]:
        backend = OPENCL_BACKENDS[turn % 2]
        run(case, backend, device_for(backend))


def test_empty_tensors_flow_through_opencl(backend):
    for name in ("CONCATENATION", "CONV_2D", "SOFTMAX"):
        case = next(case for case in cases_of(name) if "zero_sized" in case.described["tags"])
        run(case, backend, device_for(backend))


def test_the_count_of_boxes_may_change_between_executions(any_backend):
    case = sample("BOX_WITH_NMS_LIMIT")[0]
    model, (scores, *rest) = case.model(), case.feeds()
    for index in model.outputs:
        model.operands[index].dimensions = ()
    prepared = driver(any_backend, "CpuRef").prepare_model(model)
    for _ in range(2):
        case.check(prepared.execute([scores, *rest]))
        nothing = prepared.execute([np.full_like(scores, scores.min()), *rest])
        assert [result.shape for result in nothing] == [(0,), (0, 4), (0,), (0,)]


def test_only_host_operations_are_refused_without_cpuref():
    alone = driver("GpuAcc")
    for case in (case for name in FILES for case in sample(name)[:1]):
        expected = [operation not in HOST_OPERATIONS for operation in case.operations]
        assert alone.get_supported_operations(case.model()) == expected, case.name


@pytest.mark.parametrize(("name", "error"), [("ABS", 1), ("QUANTIZE", 2), ("ARGMAX", 1)])
def test_a_wrong_result_fails_its_case(name, error):
    case = sample(name)[0]
    expected = case.array(*case.described["outputs"])
    case.check([expected])
    for wrong in (expected + error, expected[None]):
        with pytest.raises(AssertionError):
            case.check([wrong])
