"""Android's conformance vectors: all on CpuRef, and a fixed sample on OpenCL."""

import numpy as np
import pytest

from gpuacc.frontends.nnapi.signatures import SIGNATURES
from tests.nnapi.models import driver
from tests.support.machine import OPENCL_BACKENDS, device_for, samples
from tools.conformance.nnapi import HOST_OPERATIONS, read_cases, run

NEWER_THAN_THE_VECTORS = {"BATCH_MATMUL", "MIRROR_PAD", "PACK", "REVERSE"}
FILES = sorted({*SIGNATURES, "NETWORKS"} - NEWER_THAN_THE_VECTORS)


def cases_of(name):
    return read_cases(samples("nnapi") / f"{name}.jsonl.gz")


def features(case):
    """The types of its tensors, and the variations that take another way through a converter."""
    types = {operand["type"] for operand in case.described["operands"]}
    variations = {"nchw", "tensors_as_inputs", "omitted_input"} & set(case.described["tags"])
    return {kind for kind in types if kind.startswith("TENSOR")} | variations


def sample(name):
    """Few cases that have every feature between them, and at least one for each backend."""
    every = cases_of(name)
    cases = [c for c in every if {"zero_sized", "large"}.isdisjoint(c.described["tags"])]
    cases = cases or every[:1]
    chosen, missing = [], set().union(*map(features, cases))
    while missing:
        chosen.append(max(cases, key=lambda case: len(features(case) & missing)))
        missing -= features(chosen[-1])
    return chosen if len(chosen) > 1 else chosen * 2


def test_no_file_is_left_out():
    assert sorted(path.name.split(".")[0] for path in samples("nnapi").glob("*.gz")) == FILES


@pytest.mark.parametrize("name", FILES)
def test_every_case_on_cpuref(name):
    for case in cases_of(name):
        run(case, "CpuRef")


@pytest.mark.parametrize("name", FILES)
def test_a_sample_on_opencl(name):
    """The backends take turns, since compiling is what takes the time."""
    for turn, case in enumerate(sample(name)):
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
