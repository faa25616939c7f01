"""On GpuAcc a step reads few logits or none, and gives the token that all of them would."""

import threading

import numpy as np
import onnx
import pytest

import gpuacc
from gpuacc import InputError, ModelError
from gpuacc.backends.opencl.runtime.context import Context
from gpuacc.language.steps import Step, Stepper
from gpuacc.language.summaries import GROUPS
from tests.support.bigrams import bigram, on_cpuref, write
from tests.support.decoders import Decoder
from tests.support.machine import device_for, spy_on_copies

VOCABULARY, ROWS = 16 * GROUPS + 77, 61
CONFIG = {"max_position_embeddings": 1000}
PROMPT = [3, 1, 4, 1, 5]
CROWDED, TIED, INVALID, INFINITE = range(ROWS, ROWS + 4)
"""Prompts of these tokens lead to special logits in the second step."""


def table():
    """The logits after a token depend on its remainder by `ROWS`, and have many ties."""
    logits = np.random.default_rng(0).normal(0, 2, (ROWS + 8, VOCABULARY)).round(1)
    logits[:, 200:300] = -np.inf
    logits[:, ROWS : ROWS + 8] = -50
    for token in (CROWDED, TIED, INVALID, INFINITE):
        logits[token, token + 4] = 100
    logits[CROWDED + 4, 7::GROUPS] = 20
    logits[TIED + 4] = 1
    logits[INVALID + 4, -1], logits[INFINITE + 4, 9000] = np.nan, np.inf
    return logits.astype(np.float32)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Gives the same decoder on GpuAcc and on CpuRef. No arithmetic makes its logits."""
    body = f"""
        count = Constant<value_int = {ROWS}>()
        limit = Constant<value_int = {ROWS + 8}>()
        is_low = Less(input_ids, limit)
        remainder = Mod(input_ids, count)
        row = Where(is_low, input_ids, remainder)
        logits = Gather(by_row, row)
    """
    model = bigram(np.zeros((VOCABULARY, 6)), body)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table(), "by_row"))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = VOCABULARY
    folder = write(tmp_path_factory.mktemp("wide"), {"model.onnx": model, "config.json": CONFIG})
    on_gpu = gpuacc.load_language_model(folder, backends=["GpuAcc"], device=device_for("GpuAcc"))
    return on_gpu, on_cpuref(folder)


def answer(model, prompt=PROMPT, count=12, **options):
    return list(model.generate_tokens(prompt, max_tokens=count, **options))


def penalties(usual):
    """Yields each penalty, set so that it changes the `usual` answer."""
    yield {"repetition_penalty": 3}
    yield {"repetition_penalty": 0.2}
    yield {"frequency_penalty": -9}
    yield {"presence_penalty": -9}
    yield {"no_repeat_ngram_size": 1}
    yield {"sequence_bias": [([usual[2], 9999], 30.0)]}
    yield {"bad_words_ids": [usual[2:4]]}
    yield {"suppress_tokens": [usual[3]]}
    yield {"begin_suppress_tokens": [usual[0]]}
    yield {"forced_eos_token_id": 12345}
    yield {"stop_tokens": [usual[2], usual[6]], "min_new_tokens": 4}
    yield {"stop_tokens": [usual[2], usual[6]], "min_length": len(PROMPT) + 4}
    yield {"stop_tokens": [4321], "exponential_decay_length_penalty": (2, 3.0)}
    yield {"remove_invalid_values": True}


FILTERS = [
    {"temperature": 0},
    *({"temperature": 1.5, "top_k": count} for count in (1, 50, 100, 101, 0)),
    {"temperature": 0.7, "top_p": 0.8, "min_p": 0.05},
    {"temperature": 2, "typical_p": 0.6, "epsilon_cutoff": 0.01, "eta_cutoff": 0.01},
]


@pytest.mark.parametrize("options", FILTERS)
def test_the_tokens_are_those_of_all_the_logits(models, options):
    for seed in range(3):
        for prompt in (PROMPT, [CROWDED], [TIED]):
            ours, expected = (answer(m, prompt, seed=seed, **options) for m in models)
            assert ours == expected


@pytest.mark.parametrize("temperature", [0, 1])
def test_every_penalty_applies(models, temperature):
    options = {"temperature": temperature, "seed": 1, "count": 30}
    for penalty in penalties(answer(models[1], **options)):
        ours, expected = (answer(model, **options, **penalty) for model in models)
        assert ours == expected, penalty


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(("token", "name"), [(INVALID, "nan"), (INFINITE, "inf")])
def test_a_logit_that_is_not_finite_is_reported_when_it_is_due(models, temperature, token, name):
    tokens = models[0].generate_tokens([token], temperature=temperature)
    assert next(tokens) == token + 4
    with pytest.raises(ModelError, match=f"a logit of {name}"):
        next(tokens)


@pytest.mark.parametrize(
    ("options", "prompt", "reads_all"),
    [
        ({"temperature": 0}, PROMPT, False),
        ({"temperature": 0, "repetition_penalty": 1.1}, PROMPT, False),
        ({"temperature": 1, "top_k": 20}, PROMPT, False),
        ({"temperature": 1, "top_k": 20}, [CROWDED], True),
        ({"temperature": 1, "top_k": 0}, PROMPT, True),
    ],
)
def test_a_step_reads_all_the_logits_only_if_it_must(
    models, monkeypatch, options, prompt, reads_all
):
    tokens = models[0].generate_tokens(prompt, seed=0, max_tokens=5, **options)
    next(tokens)
    copied = spy_on_copies(monkeypatch)
    assert len(list(tokens)) == 4
    assert (4 * VOCABULARY in copied) == reads_all


def test_a_greedy_step_is_started_before_the_host_has_the_token_for_it(models, monkeypatch):
    tokens, events = models[0].generate_tokens(PROMPT, max_tokens=5), []
    next(tokens)
    for owner, name in ((Stepper, "start"), (Step, "wait"), (Context, "wait")):
        method, label = getattr(owner, name), f"{owner.__name__}.{name}"

        def spy(*arguments, method=method, label=label):
            events.append(label)
            return method(*arguments)

        monkeypatch.setattr(owner, name, spy)
    assert len(list(tokens)) == 4
    assert events == ["Stepper.start", *["Stepper.start", "Step.wait"] * 3, "Step.wait"]


def test_cancelling_ends_an_answer_that_runs_ahead(models):
    cancel = threading.Event()
    tokens = models[0].generate_tokens(PROMPT, cancel=cancel)
    taken = [next(tokens) for _ in range(3)]
    cancel.set()
    assert (taken, list(tokens)) == (answer(models[1])[:3], [])


def test_invalid_data_is_reported_by_the_step_that_meets_it_and_by_no_other(tmp_path):
    """The best token after 0 is 1, and after that 5, which the embedding lacks."""
    model = bigram(np.eye(6)[[1, 5, 2]])
    folder = write(tmp_path, {"model.onnx": model, "config.json": CONFIG})
    model = gpuacc.load_language_model(folder, backends=["GpuAcc"], device=device_for("GpuAcc"))
    assert answer(model, [0], stop_tokens=[5]) == [1]
    assert answer(model, [2], 3) == [2, 2, 2]
    tokens = model.generate_tokens([0])
    assert [next(tokens), next(tokens)] == [1, 5]
    with pytest.raises(InputError, match="out of range"):
        next(tokens)
    assert answer(model, [2], 3) == [2, 2, 2]


@pytest.mark.large
def test_a_step_that_was_started_in_vain_costs_no_copy_of_the_caches(tmp_path):
    folder = Decoder(True).write(tmp_path)
    model = gpuacc.load_language_model(folder, backends=["GpuAcc"], device=device_for("GpuAcc"))
    prompt = [*range(20)]
    tokens = model.generate_tokens(prompt, stop_tokens=())
    text = prompt + [next(tokens) for _ in range(4)]
    tokens.close()
    before = model._reader.last
    assert before.tokens == text[:-1]
    model.logits([*text[:-1], 7, 8])
    pairs = zip(before.caches, model._reader.last.caches, strict=True)
    assert all(new.rows is old.rows for old, new in pairs)
