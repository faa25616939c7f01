"""Every kind of decoder that Python reads is exported with Python's logits, or refused by name."""

import numpy as np
import pytest

from gpuacc import GpuAccWarning, UnsupportedError
from gpuacc.backends.policy import planning_backends
from gpuacc.devices import device_profile
from gpuacc.export import export_language_model
from gpuacc.language.folder import Folder
from gpuacc.module.kernels import Role
from tests.export.language_harness import INVALID_DATA, Failure, running
from tests.language.test_decoder import by_mask, by_positions, with_long_rope
from tests.support import checkpoints
from tests.support.bigrams import bigram, on_cpuref, write
from tests.support.cases import assert_close, relative_l2
from tests.support.decoders import Decoder
from tests.support.gguf_files import converted, write_file
from tests.support.machine import exhaustive

TEXT = np.random.default_rng(0).integers(0, 6, 310).tolist()
COUNTING = "sums = ReduceSum<keepdims = 0>(present, two)"
"""A bigram's body that counts each token in the cache."""


def written(model, folder):
    files = {"model.onnx": model, "config.json": {"max_position_embeddings": 400}}
    return write(folder, files)


def with_state():
    """The logits count the tokens in a state of fixed size, and in a cache of two heads."""
    body = """sum = ReduceSum(rows, one)  present_conv = Add(past_conv, sum)
        first = ReduceSum<keepdims = 0>(present, two)  logits = Add(first, present_conv)"""
    return bigram(np.eye(6), body, ", float[b, 1, 6] past_conv", ", float[b, 1, 6] present_conv")


def with_two_heads():
    """No attention reads this cache, so it is dense, and a rewind must copy each head's rows."""
    body = """squares = Mul(new, new)  both = Concat<axis = 1>(new, squares)
        present_b = Concat<axis = 2>(past_b, both)  sums = ReduceSum<keepdims = 0>(present_b, two)
        logits = ReduceSum(sums, one)"""
    ends = ", float[b, 2, past, 6] past_b", ", float[b, 2, total, 6] present_b"
    return bigram(2 * np.eye(6), body, *ends)


def merged():
    """The cached branch counts only one new token."""
    body = """zero = Constant<value = int64[1] {0}>()
        logits = If(use_cache_branch) <
        then_branch = cached() => (float[1, 1, 6] y) {
            old = ReduceSum<keepdims = 0>(past, two)
            last = Gather<axis = 1>(rows, zero)
            y = Add(old, last)
        },
        else_branch = first() => (float[1, 1, 6] y) { y = ReduceSum(rows, one) }>"""
    cache = "float[b, 1, p, 6] past", "float[b, 1, t, 6] present"
    return bigram(np.eye(6), body, ", bool[1] use_cache_branch", cache=cache)


def with_square_mask():
    body = f"""count = Shape<start = 1>(input_ids)  sides = Concat<axis = 0>(count, count)
        square = ConstantOfShape(sides)  row = Cast<to = 1>(attention_mask)  mask = Add(square, row)
        weight = ReduceMax(mask)  {COUNTING}  logits = Mul(sums, weight)"""
    return bigram(np.eye(6), body, ", int64[b, t] attention_mask")


def one_at_a_time():
    """It also gives its logits as float16."""
    model = bigram(np.eye(6), f"{COUNTING}  logits = Cast<to = 10>(sums)")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1
    model.graph.output[0].type.tensor_type.elem_type = 10
    return model


def planned(source, folder, context=None):
    (backend,) = planning_backends(["GpuAcc"], device_profile("mali-g610"), "fp32", ())
    return export_language_model(Folder.read(source), backend, folder / "out", "net", context)


def assert_follows_python(source, folder, lengths, backend="CpuAcc"):
    """Goes to each length in turn, and after a rewind goes on with other tokens."""
    reference, text = on_cpuref(source), []
    with running(source, folder / "out", backend) as library:
        for turn, length in enumerate(lengths):
            if length < len(text):
                library.call("rewind", length)
                del text[length:]
            else:
                new = [(token + turn) % 6 for token in TEXT[len(text) : length]]
                library.feed(new)
                text += new
            expected = np.float32(reference.logits(text))
            assert_close(library.logits(), expected, tolerance=1e-4)
        return library.compiled


@pytest.mark.parametrize(
    "model",
    [with_state, with_two_heads, merged, exhaustive(with_square_mask), exhaustive(one_at_a_time)],
)
def test_a_decoder_with_a_rule_of_its_own(model, tmp_path):
    source = written(model(), tmp_path)
    assert_follows_python(source, tmp_path, (1, 2, 12, 13, 5, 6, 300, 301, 299, 310))


@pytest.mark.parametrize(
    "kind", ["phi3", *(exhaustive(kind) for kind in checkpoints.CONFIGS if kind != "phi3")]
)
def test_each_family_past_its_window_and_its_original_context(kind, tmp_path):
    source = checkpoints.write(kind, tmp_path)
    lengths = (3, 15, 16, 17, 18, 30, 20, 21, 9, 10, 64)
    backend = "CpuAcc" if kind == "phi3" else "GpuAcc"
    compiled = assert_follows_python(source, tmp_path, lengths, backend)
    assert len(compiled.main.variants) == (4 if kind == "phi3" else 2)


@pytest.mark.exhaustive
def test_at_fp16_the_caches_are_float16(tmp_path):
    source = checkpoints.write("llama", tmp_path)
    with running(source, tmp_path / "out", "GpuAcc", precision="fp16") as library:
        library.feed(TEXT[:20])
        library.call("rewind", 12)
        library.feed(TEXT[12:13])
        assert relative_l2(library.logits(), on_cpuref(source).logits(TEXT[:13])) < 5e-3
        steps = [step for variant in library.compiled.main.variants for step in variant.steps]
    ports = [(step.command, port) for step in steps for port in step.command.outputs]
    states = [port for command, port in ports if command.buffers[port.buffer].role is Role.STATE]
    assert {port.dtype.name for port in states} == {"float16"}


@pytest.mark.exhaustive
def test_a_gguf_file(tmp_path):
    source = write_file(tmp_path / "model.gguf", *converted("mistral"))
    assert_follows_python(source, tmp_path, (9, 10, 4, 30))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("is_fused", "condition"), [(True, by_mask), (False, by_positions)])
def test_an_exported_decoder_with_long_rope(is_fused, condition, tmp_path):
    source = with_long_rope(Decoder(is_fused), condition).write(tmp_path)
    assert_follows_python(source, tmp_path, (9, 289, 290, 291, 292, 310, 295, 200, 300))


@pytest.mark.exhaustive
def test_logits_that_are_not_finite_are_not_sampled(tmp_path):
    source = written(bigram(np.diag([np.nan, np.inf, 1, 1, 1, 1])), tmp_path)
    with running(source, tmp_path / "out") as library:
        for token, name in enumerate(("nan", "inf")):
            library.feed([token])
            with pytest.raises(Failure, match=f"a logit of -?{name}") as raised:
                library.sample(temperature=1)
            assert raised.value.status == INVALID_DATA


def test_a_context_within_the_short_rope_needs_no_long_variants(tmp_path):
    assert len(planned(checkpoints.write("phi3", tmp_path), tmp_path, 16).main.variants) == 2


def test_a_decoder_that_is_spelled_out_needs_only_two_variants(tmp_path):
    assert len(planned(Decoder(False).write(tmp_path), tmp_path).main.variants) == 2


def test_the_context_ends_where_the_model_does(tmp_path):
    body = """length = Shape<start = 2, end = 3>(present)  zero = Sub(one, one)
        places = Constant<value = float[1, 50, 1] {%s}>()  used = Slice(places, zero, length, one)
        cached = Squeeze(present, one)  weighted = Mul(cached, used)
        logits = ReduceSum(weighted, one)"""
    source = written(bigram(np.eye(6), body % ", ".join(["1"] * 50)), tmp_path)
    with pytest.warns(GpuAccWarning, match="context is only 50 tokens.*cannot broadcast"):
        assert planned(source, tmp_path).context == 50


def test_a_cache_that_drops_tokens_is_refused(tmp_path):
    body = """longer = Concat<axis = 2>(past_b, new)  back = Constant<value_ints = [-20]>()
        present_b = Slice(longer, back, end, two)  logits = Identity(rows)"""
    ends = ", float[b, 1, window, 6] past_b", ", float[b, 1, later, 6] present_b"
    with pytest.raises(
        UnsupportedError, match=r"'present_b' is \[1, 1, 20, 6\].* keep every token"
    ):
        planned(written(bigram(np.eye(6), body, *ends), tmp_path), tmp_path)
