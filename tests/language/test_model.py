"""Generation agrees with ONNX Runtime, and takes the paths that make it fast."""

import numpy as np
import pytest

import gpuacc
from gpuacc import InputError
from gpuacc.backends.opencl.runtime.state import StateArray
from gpuacc.language import answers
from tests.support.cases import assert_close, relative_l2
from tests.support.decoders import CONTEXT, END, HIDDEN, LAYERS, VOCABULARY, Decoder
from tests.support.machine import device_for, exhaustive, spy_on_copies

TEXT = np.random.default_rng(0).integers(0, 256, CONTEXT).tolist()


def loaded(decoder, folder, backend="CpuRef", **options):
    device = None if backend == "CpuRef" else device_for(backend)
    return gpuacc.load_language_model(
        decoder.write(folder), backends=[backend], device=device, **options
    )


def kernels_of(model):
    dispatches = (d for each in model.model.executables for d in each.command.dispatches)
    return [dispatch.code.name.rsplit("_", 1)[0] for dispatch in dispatches]


@pytest.mark.large
@pytest.mark.parametrize(
    ("backend", "is_fused"),
    [
        *(("CpuRef", is_fused) for is_fused in (True, False)),
        ("GpuAcc", True),
        ("CpuAcc", False),
        exhaustive("GpuAcc", False),
        exhaustive("CpuAcc", True),
    ],
)
def test_greedy_tokens_are_onnx_runtimes(backend, is_fused, tmp_path):
    decoder = Decoder(is_fused)
    model = loaded(decoder, tmp_path, backend)
    # The prompt goes in two pieces, and the cache outgrows its first buffer.
    prompt, count = TEXT[:270], 10 if backend == "CpuRef" else 400
    tokens = list(model.generate_tokens(prompt, max_tokens=count, temperature=0, stop_tokens=()))
    expected = decoder.expected(prompt + tokens)
    assert tokens == expected[len(prompt) - 1 : -1].argmax(1).tolist()
    assert {type(token) for token in tokens} == {int}
    for text in (prompt + tokens, prompt + tokens[:4]):
        assert_close(model.logits(text), expected[len(text) - 1], tolerance=1e-4)
    if backend != "CpuRef":
        names = kernels_of(model)
        assert sum(name.startswith("attention") for name in names) == LAYERS
        assert not [name for name in names if name.startswith(("softmax", "append", "reduce"))]
        if is_fused or model.model.backends[0].target.for_cpu:
            assert sum(name.startswith("norm_") for name in names) == 2 * LAYERS + 1
            assert sum("gem" in name for name in names) == 4 * LAYERS + 2


@pytest.mark.large
def test_rounded_inputs_keep_logits_as_near_as_onnx_runtimes(tmp_path):
    exact, decoder = Decoder(True).expected(TEXT[:90])[50:], Decoder(True, accuracy_level=4)
    model = loaded(decoder, tmp_path, "CpuAcc")
    ours = np.array([model.logits(TEXT[:end]) for end in range(51, 91)])
    theirs = decoder.expected(TEXT[:90])[50:]
    # Without VNNI both round alike, and only the last bits of float32 would decide.
    is_same = relative_l2(ours, theirs) < 1e-5
    assert is_same or relative_l2(ours, exact) <= relative_l2(theirs, exact)


@pytest.mark.large
@pytest.mark.parametrize(
    ("backend", "is_fused"),
    [("GpuAcc", True), exhaustive("GpuAcc", False), exhaustive("CpuAcc", True)],
)
def test_at_fp16_the_caches_are_float16_and_grow_in_place(backend, is_fused, tmp_path):
    decoder = Decoder(is_fused)
    model, expected = (
        loaded(decoder, tmp_path, backend, precision="fp16"),
        decoder.expected(TEXT[:40]),
    )
    model.logits(TEXT[:30])
    before = model._reader.last.caches
    for end in (38, 39, 40):
        assert relative_l2(model.logits(TEXT[:end]), expected[end - 1]) < 5e-3
    for old, new in zip(before, model._reader.last.caches, strict=True):
        assert (new.dtype, new.rows) == (np.float16, old.rows)
    assert model.model.launches <= (8 if is_fused else 16) * LAYERS + 10


@pytest.mark.large
@pytest.mark.parametrize(("temperature", "moved"), [(0, [8]), (1, [8, 4 * VOCABULARY])])
def test_a_step_moves_one_token_and_at_most_its_logits(tmp_path, monkeypatch, temperature, moved):
    model = loaded(Decoder(True), tmp_path, "GpuAcc")
    tokens = model.generate_tokens(TEXT[:30], stop_tokens=(), temperature=temperature)
    for _ in range(3):
        next(tokens)
    copied, before = spy_on_copies(monkeypatch), model._reader.last.caches
    next(tokens)
    assert sorted(size for size in copied if size != 4) == moved
    pairs = zip(before, model._reader.last.caches, strict=True)
    assert all(type(new) is StateArray and new.rows is old.rows for old, new in pairs)
    assert model.model.launches <= 8 * LAYERS + 10


def test_a_tied_embedding_is_held_once(tmp_path):
    model = loaded(Decoder(True), tmp_path, "GpuAcc")
    model.logits(TEXT[:30])
    (executable,) = model.model.executables
    sizes = [constant.nbytes for constant in executable.command.constants]
    assert sum(size >= 4 * VOCABULARY * HIDDEN for size in sizes) == 1


def test_earlier_turns_are_not_computed_again(tmp_path, monkeypatch):
    model, counts = loaded(Decoder(True), tmp_path), []
    run = model.model.run
    monkeypatch.setattr(
        model.model, "run", lambda x, kept: counts.append(x[0].size) or run(x, kept)
    )
    answer = list(model.generate_tokens(TEXT[:20], max_tokens=3, stop_tokens=()))
    model.logits(TEXT[:20] + answer + TEXT[:6])
    model.logits([*TEXT[:15], 7, 7])
    assert counts == [20, 1, 1, 7, 2]


def test_a_repeated_prompt_gets_the_logits_that_it_got_before(tmp_path, monkeypatch):
    model, counts = loaded(Decoder(True), tmp_path), []
    run = model.model.run
    monkeypatch.setattr(
        model.model, "run", lambda x, kept: counts.append(x[0].size) or run(x, kept)
    )
    options = {"max_tokens": 2, "temperature": 9, "seed": 0, "stop_tokens": ()}
    assert len({tuple(model.generate_tokens(TEXT[:20], **options)) for _ in range(3)}) == 1
    assert counts == [20, 1, 1, 1] and model.cached_tokens(TEXT[:20]) == 20


def test_several_texts_keep_their_caches(tmp_path):
    decoder = Decoder(True)
    model = loaded(decoder, tmp_path, "GpuAcc", conversations=2)
    first, second, third = (TEXT[:10] + TEXT[n : n + 20] for n in (100, 200, 300))
    for text in (first, second, first + TEXT[:1], first + TEXT[:2]):
        assert_close(model.logits(text), decoder.expected(text)[-1], tolerance=1e-4)
    assert [model.cached_tokens([*text, 0]) for text in (first, second, third)] == [30, 30, 10]
    model.logits(third)
    assert [model.cached_tokens([*text, 0]) for text in (first, second, third)] == [30, 10, 30]
    model.reset()
    assert model.cached_tokens(first) == 0


def test_the_context_can_only_be_lowered(tmp_path):
    contexts = [loaded(Decoder(True), tmp_path, context=n).context for n in (8, CONTEXT + 1)]
    assert contexts == [8, CONTEXT]
    for name in ("context", "conversations"):
        with pytest.raises(InputError, match=f"{name} is 0, not a whole number"):
            loaded(Decoder(True), tmp_path, **{name: 0})


def test_generators_take_turns_without_harm(tmp_path):
    model = loaded(Decoder(True), tmp_path, "GpuAcc")

    def generator(seed):
        return model.generate_tokens(
            TEXT[:30], max_tokens=9, temperature=2, seed=seed, stop_tokens=()
        )

    alone = [tuple(generator(seed)) for seed in (1, 2)]
    assert alone[0] != alone[1]
    assert list(zip(*zip(generator(1), generator(2), strict=True), strict=True)) == alone


def test_it_ends_at_a_stop_token_and_at_a_full_context(tmp_path, monkeypatch):
    model = loaded(Decoder(True), tmp_path)
    with pytest.raises(InputError, match=f"context is full: 701 tokens, of the model's {CONTEXT}"):
        list(model.generate_tokens(TEXT[:-1], stop_tokens=()))
    chosen = iter([5, 6, END, 7])
    monkeypatch.setattr(answers, "Sampler", lambda settings: lambda logits: next(chosen))
    assert list(model.generate_tokens([1, 2])) == [5, 6]


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "prompt is empty"),
        ("text", {}, "whole numbers"),
        ([-1], {}, "out of range"),
        ([VOCABULARY], {}, "out of range"),
        ([1], {"temperature": -1}, "temperature is -1"),
        ([1], {"top_p": 0}, "top_p is 0"),
        ([1], {"min_p": 2}, "min_p is 2"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ([1], {"stop": [""]}, "stop is"),
        ([1], {"suppress_tokens": range(VOCABULARY)}, "forbid every token"),
        ([1], {"json_schema": "{}"}, "json_schema is"),
        ([1], {"presence_penalty": np.inf}, "presence_penalty is inf"),
        ([1], {"max_tokens": 1.5}, "max_tokens is 1.5"),
    ],
)
def test_bad_requests(ids, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        list(loaded(Decoder(True), tmp_path).generate_tokens(ids, **options))
