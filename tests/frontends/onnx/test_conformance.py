"""The node tests of the `onnx` package. `make conformance` runs them all in kernels."""

from collections import defaultdict

import numpy as np
import pytest

from tests.support.machine import device_for, load
from tools.conformance.onnx import CRASHED, REFUSED, ROUNDED, WHOLLY, WRONG, numeric_cases, outcome

# One for each converter that composes layers, where no other test runs it in kernels.
SAMPLE = (
    "attention_4d_causal_fp16_expanded",
    "attention_4d_gqa_causal",
    "bitcast_float32_to_int32",
    "col2im_pads",
    "det_nd",
    "dft_irfft",
    "isinf_negative",
    "logsoftmax_small_log_probability_float32_axis_1_expanded",
    "lppool_2d_dilations",
    "maxunpool_export_with_output_shape",
    "onehot_negative_indices",
    "reduce_log_sum_exp_keepdims_random",
    "reversesequence_time",
    "scatter_elements_with_negative_indices",
    "tensorscatter_circular",
    "triu_neg",
    "unique_sorted_with_axis",
)
INVERSE_TRANSFORMS = ("test_dft_inverse", "test_dft_inverse_opset19")


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in numeric_cases()}


def test_every_case_passes_or_is_refused(cases):
    found = defaultdict(dict)
    for name, case in cases.items():
        result, reason = outcome(case, ["CpuRef"])
        found[result][name] = reason
    assert not found[WRONG] and not found[CRASHED]
    assert found[ROUNDED].keys() <= set(INVERSE_TRANSFORMS)
    assert len(found[WHOLLY]) >= 0.97 * len(cases), found[REFUSED]


@pytest.mark.parametrize("name", SAMPLE)
def test_in_kernels(cases, name):
    assert outcome(cases[f"test_{name}"], ["GpuAcc"], device_for("GpuAcc")) == (WHOLLY, "")


@pytest.mark.parametrize("name", INVERSE_TRANSFORMS)
def test_inverse_transforms_miss_only_where_the_true_answer_does(cases, name, any_backend):
    """The cases expect the errors of NumPy's float32 FFT, so that the true answer fails them."""
    case = cases[name]
    ((inputs, (expected,)),) = case.data_sets
    spectrum = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    truth = np.stack([spectrum.real, spectrum.imag], -1)
    (actual,) = load(case.model.SerializeToString(), any_backend).run(list(inputs)).values()
    np.testing.assert_allclose(actual, truth, case.rtol, case.atol)
    if any_backend == "CpuRef":  # Kernels sum in float32, as the cases did.
        assert np.abs(actual - truth).max() <= np.abs(expected - truth).max()
    ours, true = (np.isclose(y, expected, case.rtol, case.atol) for y in (actual, truth))
    assert np.array_equal(ours, true)
