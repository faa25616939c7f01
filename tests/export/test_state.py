"""Both executors give one meaning to state that grows, to parts, and to copied outputs."""

import subprocess

import numpy as np
import onnx.parser
import pytest

from gpuacc.module.kernels import Role
from tests.export.harness import SANITIZED, SANITIZER_OPTIONS, Exported, assert_same
from tests.support.machine import load

DECODER = """<ir_version: 10, opset_import: ["": 23]>
g (float[1, 2, 1, 8] x, float[1, 2, past, 8] k, float[1, 2, past, 8] v)
    => (float[1, 2, 1, 8] y, float[1, 2, ?, 8] keys, float[1, 2, ?, 8] values,
        float[1, 4, 1, 8] joined, float[16] same) {
    keys = Concat<axis = 2>(k, x)  new = Neg(x)  values = Concat<axis = 2>(v, new)
    y = Attention(x, keys, values)
    a = Softmax(x)  b = Softmax(y)  joined = Concat<axis = 1>(a, b)
    flat = Constant<value_ints = [16]>()  same = Reshape(x, flat)
}"""
APP = r"""
#include <stdio.h>
#include "net.h"
int main(void) {
    float x[16], past[32];
    const int64_t shape[] = {1, 2, 2, 8};
    gpuacc_tensor inputs[] = {
        {x, sizeof x, 0, NULL}, {past, sizeof past, 4, shape}, {past, sizeof past, 4, shape}};
    const gpuacc_tensor *outputs;
    net_model *model;
    for (int i = 0; i < 32; ++i) past[i] = (float)(i % 5) / 4;
    if (net_create(&(gpuacc_options){.weights_path = "net.weights"}, &model, NULL)) return 1;
    if (net_keep(model, 1, 1, NULL) || net_keep(model, 2, 2, NULL)) return 2;
    if (net_keep(model, 4, 1, NULL) != GPUACC_BAD_ARGUMENT) return 3;
    for (int token = 0; token < 40; ++token) {
        for (int i = 0; i < 16; ++i) x[i] = (float)((i + token) % 7) / 4;
        if (net_run(model, inputs, &outputs, NULL) || outputs[1].data) return 4;
        inputs[1] = inputs[2] = (gpuacc_tensor){NULL, 0, 0, NULL};
    }
    printf("%d", (int)outputs[1].shape[2]);
    for (int i = 0; i < 16; ++i) printf(" %.9g", ((const float *)outputs[0].data)[i]);
    net_reset_state(model);
    if (net_run(model, inputs, &outputs, NULL) != GPUACC_BAD_ARGUMENT) return 5;
    net_destroy(model);
    return 0;
}
"""


def feeds(past):
    random = np.random.default_rng(past)
    shapes = {"x": (1, 2, 1, 8), "k": (1, 2, past, 8), "v": (1, 2, past, 8)}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def content():
    return onnx.parser.parse_model(DECODER).SerializeToString()


@pytest.fixture(scope="module")
def exported(content, tmp_path_factory):
    return Exported(content, feeds(20), "CpuAcc", tmp_path_factory.mktemp("decoder"))


def test_the_module_has_state_offsets_and_a_copy(exported):
    (step,) = exported.compiled.main.variants[0].steps
    arguments = [a for dispatch in step.command.dispatches for a in dispatch.arguments]
    assert [buffer.role for buffer in step.command.buffers].count(Role.STATE) == 2
    assert any(getattr(argument, "offset", None) for argument in arguments)
    assert sum(port.is_copy for port in step.command.outputs) == 1


def test_both_executors_give_the_references_results(content, exported):
    reference, model = load(content, "CpuRef"), load(content, "CpuAcc")
    for past in (20, 1, 133):
        assert_same(exported.run(feeds(past)), reference.run(feeds(past)))
        assert_same(model.run(feeds(past)), reference.run(feeds(past)))


def test_a_kept_cache_grows_on_the_device(content, exported):
    (exported.folder / "app.c").write_text(APP)
    command = ["cc", *SANITIZED.split(), "app.c", "libnet.a", "-ldl"]
    subprocess.run(command, cwd=exported.folder, check=True)
    command = ["env", f"ASAN_OPTIONS={SANITIZER_OPTIONS}", "./a.out"]
    length, *last = subprocess.check_output(command, cwd=exported.folder).split()
    reference = load(content, "CpuRef")
    keys = values = np.float32(np.arange(32) % 5 / 4).reshape(1, 2, 2, 8)
    for token in range(40):
        x = np.float32((np.arange(16) + token) % 7 / 4).reshape(1, 2, 1, 8)
        y, keys, values, *_ = reference.run([x, keys, values]).values()
    assert int(length) == 42
    np.testing.assert_allclose([*map(float, last)], y.ravel(), rtol=1e-4)
