"""Attention's kernels, and caches that grow in place."""

import numpy as np
import pytest

from gpuacc import Network, TensorInfo
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import (
    Attention,
    BatchMatMul,
    Concat,
    ElementwiseBinary,
    Reshape,
    Select,
    Softmax,
    StridedSlice,
    Transpose,
)
from tests.support.cases import Cases, assert_close
from tests.support.kernel_cases import attention_case
from tests.support.machine import exhaustive, gpu_profile, load, require_work_groups
from tests.support.schedules import preferring, run_every_candidate, run_with, taking


def awkward_attention():
    t = Cases()
    attention_case(t, Attention(scale=0.2, first_position=40, window=70), (2, 2, 3, 45, 85, 24, 20))
    attention_case(t, Attention(scale=0.1, softcap=2), (1, 2, 2, 1, 530, 32, 32), bias=(4, 1, 530))
    return t


@pytest.mark.large
def test_windows_groups_and_splits(backend):
    kernels = run_with(awkward_attention(), backend, preferring(lambda s: "heads" not in s.kind))
    schedules = [k.schedule for k in kernels if k.name.startswith("attention")]
    is_staged = any(getattr(s, "stages", False) for s in schedules)
    assert sorted(s.splits for s in schedules) == [1, 16 if is_staged else 8]


@pytest.mark.large
def test_keys_that_pass_through_local_memory():
    require_work_groups(128)
    chooser = preferring(lambda s: getattr(s, "stages", False))
    kernels = run_with(awkward_attention(), "GpuAcc", chooser)
    assert all(k.schedule.stages for k in kernels if k.name.startswith("attention"))


@pytest.mark.parametrize(("name", "stages"), [("NVIDIA H100", True), ("Mali-G610", False)])
def test_keys_are_staged_by_default_only_where_that_is_known_to_gain(name, stages):
    plan = Plan.of(awkward_attention().net, Target(gpu_profile(name=name), for_cpu=False))
    prompt, token = (k for k in plan.kernels if k.name.startswith("attention"))
    assert prompt.schedule.stages == stages
    assert "shared_keys" in token.fast_paths


def one_token(t, groups, sharing, past, depth, dtype="float32", **options):
    """Attention of one query, which extends its caches."""
    new = (t.input((2, groups, 1, depth), dtype) for _ in "kv")
    caches = [t.case(Concat(2), t.input((2, groups, past, depth), dtype), x) for x in new]
    layer = Attention(scale=depth**-0.5, first_position=past, **options)
    t.case(layer, t.input((2, groups * sharing, 1, depth)), *caches)


@pytest.mark.parametrize("is_thorough", [False, exhaustive(True)])
def test_a_tokens_heads_share_each_key(is_thorough):
    require_work_groups(128)
    t = Cases()
    one_token(t, 2, 3, 530, 24, "float16", window=500)
    attention_case(t, Attention(scale=0.1, softcap=2), (1, 2, 5, 1, 70, 12, 20), bias=(10, 1, 70))
    if is_thorough:
        for sharing, past, depth in ((2, 0, 4), (7, 64, 64), (4, 200, 128), (2, 1100, 256)):
            one_token(t, 1, sharing, past, depth)
    kernels = run_with(t, "GpuAcc", taking("shared_keys"))
    assert all("shared_keys" in k.fast_paths for k in kernels if k.name.startswith("attention"))


@pytest.mark.large
@pytest.mark.exhaustive
@pytest.mark.parametrize("claims", [{}, {"vector_width": 8}, {"vector_width": 4}])
def test_every_schedule(backend, claims):
    assert len(run_every_candidate(awkward_attention(), backend, also_uneven=False, **claims)) >= 5


@pytest.mark.parametrize(
    "zeroes", ["none", *(pytest.param(z, marks=pytest.mark.exhaustive) for z in ("blind", "all"))]
)
def test_masked_rows_and_nan(backend, zeroes):
    t = Cases()
    for queries, keys in ((14, 70), (4, 130)):
        bias = np.zeros((queries, keys), "f4")
        bias[0], bias[1], bias[2, :-1], bias[3, 66] = -np.inf, np.finfo("f4").min, -np.inf, np.nan
        operands = (t.input((1, 1, count, 8)) for count in (queries, keys, keys))
        t.case(Attention(zeroes=zeroes), *operands, t.fed(bias))
    # The same rows, as the heads of one query.
    operands = t.input((1, 4, 1, 8)), *(t.input((1, 1, 130, 8)) for _ in "kv")
    t.case(Attention(zeroes=zeroes), *operands, t.fed(bias.reshape(4, 1, 130)))
    t.check(backend)


def test_a_mask_that_replaces_scores_hides_a_nan(backend):
    t = Cases()
    keys = t.random.standard_normal((2, 8, 5)).astype("f4")
    keys[..., 4] = np.nan
    scores = t.add(BatchMatMul(), t.input((2, 3, 8)), t.fed(keys))
    scores = t.add(ElementwiseBinary("div"), scores, t.net.constant(np.float32(3)))
    scores = t.add(Select(), t.fed(np.arange(5) < 4), scores, t.net.constant(np.float32(-3e38)))
    t.case(BatchMatMul(), t.add(Softmax(), scores), t.input((2, 5, 4)))
    (executable,) = t.check(backend).executables
    assert any(d.code.name.startswith("attention") for d in executable.command.dispatches)


@pytest.mark.parametrize("has_other_reader", [False, True])
def test_weights_that_something_else_reads_are_not_fused(has_other_reader):
    t = Cases()
    weights = t.add(Softmax(), t.add(BatchMatMul(), t.input((2, 3, 8)), t.input((2, 8, 5))))
    t.case(BatchMatMul(), weights, t.input((2, 5, 4)))
    if has_other_reader:
        t.net.output("weights", weights)
    kernels = Plan.of(t.net, Target(gpu_profile(), for_cpu=False)).kernels
    assert any(k.name.startswith("softmax") for k in kernels) == has_other_reader


def test_queries_keys_and_values_are_read_where_their_one_product_left_them(backend):
    t = Cases()
    turned = t.add(Transpose((2, 0, 3, 1, 4)), t.input((2, 13, 3, 2, 12)))
    parts = (t.add(StridedSlice.along(0, 5, n, n + 1, 1), turned) for n in range(3))
    t.case(Attention(scale=0.3), *(t.add(Reshape((2, 2, 13, 12)), part) for part in parts))
    assert t.check(backend).launches == 1


def cached(past, new):
    net = Network()
    x = net.input("x", TensorInfo((2, 2, new, 8)))
    caches = [net.add(Concat(2), net.input(n, TensorInfo((2, 2, past, 8))), x) for n in "kv"]
    results = net.add(Attention(first_position=past), x, *caches), *caches
    for name, tensor in zip("ykv", results, strict=True):
        net.output(name, tensor)
    return net


def test_a_cache_never_changes_under_those_who_hold_it(backend):
    random = np.random.default_rng(0)
    first, second = (
        [load(cached(*sizes), b) for b in (backend, "CpuRef")] for sizes in ((3, 2), (5, 1))
    )

    def step(models, new, k, v):
        x = random.standard_normal((2, 2, new, 8), "f4")
        return models[0].run([x, k, v], ("k", "v")), models[1].run(
            [x, np.asarray(k), np.asarray(v)]
        )

    start, wanted = step(first, 2, *random.standard_normal((2, 2, 2, 3, 8), "f4"))
    pairs = [(start["k"], start["v"])] * 2 + [(start["k"], start["k"])]
    for results, expected in [(start, wanted), *(step(second, 1, *pair) for pair in pairs)]:
        for name in "ykv":
            assert_close(np.asarray(results[name]), expected[name], name)
