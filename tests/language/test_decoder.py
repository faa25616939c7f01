"""The inputs, caches and states of the decoders that exporters write."""

import numpy as np
import onnx
import pytest

from gpuacc import UnsupportedError
from tests.support.bigrams import bigram, on_cpuref, renamed, write
from tests.support.cases import assert_close
from tests.support.decoders import DEPTH, Decoder
from tests.support.onnx_models import onnx_runtime_outputs

NEXT = np.roll(np.eye(6), 1, 1)
TEXT = np.random.default_rng(0).integers(0, 256, 310).tolist()
OPEN = "float[b, h, p, c] past_key_values.0.key", "float[b, h, t, c] present.0.key"


def loaded(folder, model, config=None):
    return on_cpuref(write(folder, {"model.onnx": model} | (config or {"config.json": {"a": 1}})))


def tokens(model, ids):
    return list(model.generate_tokens(ids, max_tokens=3))


def genai(**decoder):
    return {"genai_config.json": {"model": {"decoder": decoder}}}


@pytest.mark.parametrize(
    "config",
    [
        genai(head_size=6, num_key_value_heads=1, num_attention_heads=2),
        {"config.json": {"hidden_size": 12, "num_attention_heads": 2, "num_key_value_heads": 1}},
    ],
)
def test_open_sizes_of_a_cache_come_from_the_config(config, tmp_path):
    with pytest.raises(UnsupportedError, match="leaves the heads or channels"):
        loaded(tmp_path, bigram(NEXT, cache=OPEN))
    assert tokens(loaded(tmp_path, bigram(NEXT, cache=OPEN), config), [0]) == [1, 2, 3]


def test_the_config_names_the_inputs_and_outputs(tmp_path):
    cache = "float[b, 1, p, 6] old_0", "float[b, 1, t, 6] new_0"
    model = renamed(bigram(NEXT, cache=cache), {"input_ids": "ids", "logits": "scores"})
    config = genai(
        inputs={"input_ids": "ids", "past_key_names": "old_%d"},
        outputs={"logits": "scores", "present_key_names": "new_%d"},
    )
    assert tokens(loaded(tmp_path, model, config), [0]) == [1, 2, 3]


def test_a_cache_of_rank_3_is_cut_back_along_its_time(tmp_path):
    cache = "float[b, p, 6] past_key_values.0.key_value", "float[b, t, 6] present.0.key_value"
    model = loaded(tmp_path, bigram(np.eye(6), "logits = ReduceSum(present, one)", cache=cache))
    for ids in ([1, 1, 2, 3], [1, 1, 5]):
        assert model.logits(ids).tolist() == np.bincount(ids, minlength=6).tolist()


def test_only_the_last_logits_are_asked_for(tmp_path):
    body = "back = Neg(num_logits_to_keep) start = Reshape(back, one)"
    body += " logits = Slice(rows, start, end, one)"
    assert tokens(loaded(tmp_path, bigram(NEXT, body, ", int64 num_logits_to_keep")), [0, 2]) == [
        3,
        4,
        5,
    ]


def test_a_merged_decoder_gets_its_cached_branch_for_single_tokens_only(tmp_path):
    # The logits count the text's tokens. The cached branch counts only one new token.
    body = """logits = If(use_cache_branch) <
        then_branch = cached() => (float[1, 1, 6] y) {
            old = ReduceSum<keepdims = 0>(past, two)
            last = Gather<axis = 1>(rows, zero)
            y = Add(old, last)
        },
        else_branch = first() => (float[1, 1, 6] y) { y = ReduceSum(rows, one) }>"""
    body = "zero = Constant<value = int64[1] {0}>() " + body
    merged = bigram(
        np.eye(6),
        body,
        ", bool[1] use_cache_branch",
        cache=("float[b, 1, p, 6] past", "float[b, 1, t, 6] present"),
    )
    model = loaded(tmp_path, merged)
    for ids in ([1, 2], [1, 2, 2], [1, 2, 2, 4, 5], [3] * 300):
        assert model.logits(ids).tolist() == np.bincount(ids, minlength=6).tolist()


def test_a_state_starts_as_zeros_and_is_never_cut_back(tmp_path):
    body = (
        "sum = ReduceSum(rows, one) present_conv = Add(past_conv, sum) logits = Neg(present_conv)"
    )
    ends = ", float[b, 1, 6] past_conv", ", float[b, 1, 6] present_conv"
    model = loaded(tmp_path, bigram(np.eye(6), body, *ends))
    assert [tokens(model, ids) for ids in ([0], [0, 0], [0, 0, 1, 2, 4])] == [
        [1, 2, 3],
        [1, 2, 3],
        [3, 5, 1],
    ]


def test_a_mask_that_fits_only_a_first_prompt_gets_the_text_at_once(tmp_path):
    body = """count = Shape<start = 1>(input_ids)
        sides = Concat<axis = 0>(count, count)
        square = ConstantOfShape(sides)
        row = Cast<to = 1>(attention_mask)
        mask = Add(square, row)
        weight = ReduceMax<axes = [1]>(mask)
        logits = Mul(rows, weight)"""
    model = loaded(tmp_path, bigram(NEXT, body, ", int64[b, t] attention_mask"))
    assert tokens(model, [0] * 300) == [1, 2, 3]
    assert tokens(model, [0] * 300 + [1, 2, 2, 2]) == [3, 4, 5]


def with_long_rope(decoder, condition):
    """Makes the decoder choose between its rotary tables and slower ones."""
    angles = np.outer(np.arange(700), 1000.0 ** -np.linspace(0.2, 1, DEPTH // 2))
    short = decoder.tables
    long = [decoder.constant(f(angles), "f4") for f in (np.cos, np.sin)]
    for node in decoder.graph.node:
        node.input[:] = [f"chosen_{name}" if name in short else name for name in node.input]
    is_long = condition(decoder)

    def branch(names):
        nodes = [onnx.helper.make_node("Identity", [name], [f"{name}_copy"]) for name in names]
        outputs = [onnx.helper.make_tensor_value_info(f"{n}_copy", 1, None) for n in names]
        return onnx.helper.make_graph(nodes, "tables", [], outputs)

    decoder.node("If", is_long, then_branch=branch(long), else_branch=branch(short))
    decoder.graph.node[-1].output[:] = [f"chosen_{name}" for name in short]
    return decoder


def by_mask(m):
    length = m.node("Gather", m.node("Shape", "attention_mask"), m.constant(1))
    return m.node("Greater", length, m.constant(290))


def by_positions(m):
    last = m.node("ReduceMax", "position_ids", keepdims=0)
    return m.node("GreaterOrEqual", last, m.constant(290))


@pytest.mark.parametrize(("is_fused", "condition"), [(True, by_mask), (False, by_positions)])
def test_long_rope_gives_the_logits_of_one_pass(is_fused, condition, tmp_path):
    decoder = with_long_rope(Decoder(is_fused), condition)
    model = on_cpuref(decoder.write(tmp_path))
    # A long prompt, a text that parts from it early, a short one, and one that grows past.
    texts = [TEXT, TEXT[:9] + TEXT[:300], *(TEXT[:length] for length in range(290, 293))]
    for text in texts:
        assert_close(model.logits(text), decoder.expected(text)[-1], tolerance=1e-4)


def test_a_sliding_window_cache_keeps_every_token(tmp_path):
    decoder = Decoder(True)
    attentions = [node for node in decoder.graph.node if node.op_type == "GroupQueryAttention"]
    attentions[0].attribute.append(onnx.helper.make_attribute("local_window_size", 4))
    expected = onnx_runtime_outputs(decoder.content(), decoder.first_feeds(TEXT[:12]))[0][0]
    attentions[0].attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    model = on_cpuref(decoder.write(tmp_path))
    for length in (2, 8, 9, 12, 3):
        assert_close(model.logits(TEXT[:length]), expected[length - 1], tolerance=1e-4)
