"""Generation settings. The listed tokens and probabilities are those of transformers 4.57."""

import numpy as np
import pytest

from gpuacc import ModelError, UnsupportedError
from gpuacc.language.generation_config import from_genai, from_transformers
from gpuacc.language.penalties import Penalties
from gpuacc.language.sampling import Sampler
from gpuacc.language.settings import Settings
from tests.support.bigrams import bigram, on_cpuref, write

MODEL = {"model.onnx": bigram(np.tile([5, 4.9, 4.8, 4.7, 4, -1], (6, 1)))}


def loaded(folder, generation):
    files = {"config.json": {"model_type": "llama"}, "generation_config.json": generation}
    return on_cpuref(write(folder, MODEL | files))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, [0, 0, 0, 0, 0]),
        ({"repetition_penalty": 1.1}, [1, 2, 3, 0, 0]),
        ({"repetition_penalty": 2.0}, [1, 2, 3, 4, 0]),
        ({"no_repeat_ngram_size": 2}, [0, 1, 0, 2, 0]),
        ({"bad_words_ids": [[0, 0], [1]]}, [0, 2, 0, 2, 0]),
        ({"sequence_bias": [[[2, 2], -9.0], [[2], 0.5]]}, [2, 0, 2, 0, 2]),
        ({"suppress_tokens": [0]}, [1, 1, 1, 1, 1]),
        ({"begin_suppress_tokens": [0, 1]}, [2, 0, 0, 0, 0]),
        ({"forced_bos_token_id": 3, "begin_suppress_tokens": [0]}, [3, 1, 0, 0, 0]),
        ({"forced_eos_token_id": 4}, [0, 0, 0, 0, 4]),
        ({"exponential_decay_length_penalty": [1, 1.2], "eos_token_id": 4}, [0, 0, 0]),
        ({"eos_token_id": 0, "min_new_tokens": 2}, [1, 1]),
        ({"eos_token_id": [0, 1], "min_length": 4}, [2, 2, 2]),
        ({"max_new_tokens": 2}, [0, 0]),
        ({"max_length": 4}, [0, 0, 0]),
    ],
)
def test_greedy_tokens_follow_the_config(config, expected, tmp_path):
    limit = {} if "max_length" in config else {"max_new_tokens": 5}
    assert list(loaded(tmp_path, limit | config).generate_tokens([0])) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.25, 0.05, 0]),
        ({"temperature": 0.5}, [0.036, 0.582, 0.145, 0.227, 0.009, 0]),
        ({"top_k": 2}, [0, 0.615, 0, 0.385, 0, 0]),
        ({"top_p": 0.75}, [0, 0.471, 0.235, 0.294, 0, 0]),
        ({"min_p": 0.4}, [0, 0.471, 0.235, 0.294, 0, 0]),
        ({"typical_p": 0.3}, [0, 0, 0.444, 0.556, 0, 0]),
        ({"epsilon_cutoff": 0.12}, [0, 0.471, 0.235, 0.294, 0, 0]),
        ({"eta_cutoff": 0.3}, [0, 0.471, 0.235, 0.294, 0, 0]),
        (
            {"temperature": 2.0, "top_k": 4, "top_p": 0.9, "min_p": 0.7},
            [0, 0.4, 0.283, 0.317, 0, 0],
        ),
    ],
)
def test_sampling_has_the_distribution_of_the_config(config, expected):
    settings = from_transformers({"do_sample": True} | config, "config", None).under({"seed": 0})
    sample, scores = Sampler(settings), np.log(np.float32([2, 8, 4, 5, 1, 1e-9]))
    np.testing.assert_allclose(np.bincount(*sample.distribution(scores), 6), expected, atol=1e-3)
    drawn = np.bincount([sample(scores) for _ in range(1000)], minlength=6) / 1000
    np.testing.assert_allclose(drawn, expected, atol=0.05)


@pytest.mark.parametrize(
    ("read", "config", "count"),
    [
        (from_transformers, {}, 50),
        (from_transformers, {"top_k": None}, 300),
        (from_transformers, {"top_k": 7.0}, 7),
        (from_transformers, {"top_p": 0}, 1),
        (from_genai, {"top_p": 0}, 50),
        (from_genai, {"top_k": 0}, 300),
    ],
)
def test_each_tool_has_its_own_defaults(read, config, count):
    settings = read({"do_sample": True} | config, "config", None).under({})
    assert len(Sampler(settings).distribution(-np.arange(300) / 300)[0]) == count


def test_options_override_the_config(tmp_path):
    model = loaded(tmp_path, {"repetition_penalty": 2, "max_new_tokens": 1, "max_length": 2})
    assert list(model.generate_tokens([0], max_tokens=3)) == [1, 2, 3]
    assert list(model.generate_tokens([0], max_tokens=3, repetition_penalty=1)) == [0, 0, 0]
    assert set(model.generate_tokens([5], max_tokens=9, temperature=9, min_p=1)) == {0, 1, 2, 3, 4}
    assert list(model.generate_tokens([0], max_tokens=3, max_time=0)) == [1]
    with pytest.raises(TypeError, match="temprature"):
        model.generate_tokens([0], temprature=1)


def test_config_json_serves_without_a_generation_config(tmp_path):
    config = {"repetition_penalty": 1.1, "eos_token_id": 3, "max_length": 20}
    model = on_cpuref(write(tmp_path, MODEL | {"config.json": config}))
    assert list(model.generate_tokens([0])) == [1, 2]
    assert len(list(model.generate_tokens([0], stop_tokens=()))) == 512


def test_the_search_of_genai_is_followed(tmp_path):
    def tokens(**search):
        config = {"model": {"eos_token_id": 0, "context_length": 9}, "search": search}
        model = on_cpuref(write(tmp_path, MODEL | {"genai_config.json": config}))
        return list(model.generate_tokens([5]))

    assert tokens(min_length=4, repetition_penalty=1.1, max_length=9) == [1, 2, 3]
    assert tokens(min_length=9, max_length=3) == [1, 1]
    sampled = {"do_sample": True, "min_length": 9, "max_length": 8}
    assert tokens(random_seed=1, **sampled) == tokens(random_seed=1, **sampled)
    assert tokens(random_seed=1, **sampled) != tokens(random_seed=2, **sampled)
    with pytest.raises(UnsupportedError, match=r"genai_config\.json sets future_penalty to 2"):
        tokens(future_penalty=2)


@pytest.mark.parametrize(
    "config",
    [{"num_beams": 4}, {"penalty_alpha": 0.6}, {"token_healing": True}, {"guidance_scale": 2}],
)
def test_what_would_change_the_text_is_refused_by_name(config, tmp_path):
    model = loaded(tmp_path, config)
    assert model.logits([0]).argmax() == 0
    with pytest.raises(UnsupportedError, match=f"generation_config.json sets {next(iter(config))}"):
        model.generate_tokens([0])


def test_a_bad_value_is_the_files_fault(tmp_path):
    with pytest.raises(ModelError, match=r"generation_config\.json: bad_words_ids is \[1\]"):
        loaded(tmp_path, {"bad_words_ids": [1]}).generate_tokens([0])


def test_openais_penalties_count_only_the_answer():
    penalized = Penalties(Settings(frequency_penalty=0.5, presence_penalty=2), 1, 9)
    assert penalized(np.zeros(4), [0, 1, 2, 1]).tolist() == [0, -3, -2.5, 0]
