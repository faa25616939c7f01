"""An exported language model's calls: feeding, rewinding, sampling and failing."""

import numpy as np
import pytest

from gpuacc.language.penalties import Penalties
from gpuacc.language.sampling import Sampler
from gpuacc.language.settings import Settings
from gpuacc.module.format import Generality
from tests.export.language_harness import (
    BAD_ARGUMENT,
    CONTEXT_FULL,
    INVALID_DATA,
    OUT_OF_MEMORY,
    Failure,
    running,
)
from tests.support import checkpoints
from tests.support.bigrams import on_cpuref
from tests.support.cases import assert_close

CONTEXT, VOCABULARY, TOKEN_BYTES = 600, 24, 8 * 2 * 2 * 8
TEXT = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT).tolist()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return checkpoints.write("llama", folder, max_position_embeddings=4 * CONTEXT)


@pytest.fixture(scope="module")
def reference(source):
    return on_cpuref(source)


@pytest.fixture(scope="module")
def started(source, tmp_path_factory):
    with running(source, tmp_path_factory.mktemp("library"), context=CONTEXT) as library:
        yield library


@pytest.fixture
def library(started):
    started.call("reset")
    return started


def assert_holds(library, reference, text):
    assert library.length() == len(text)
    assert_close(library.logits(), reference.logits(text), tolerance=1e-4)


def status_of(call, *arguments, match, **options):
    with pytest.raises(Failure, match=match) as raised:
        call(*arguments, **options)
    return raised.value.status


def test_only_a_prompts_and_a_tokens_variants_are_compiled(library):
    kinds = [variant.generality for variant in library.compiled.main.variants]
    assert kinds == [Generality.BUCKET, Generality.GENERAL]


def test_the_logits_are_those_of_transformers(library):
    for length, expected in checkpoints.expected_logits("llama").items():
        library.feed(checkpoints.TEXT[int(library.length()) : length])
        assert_close(library.logits(), expected, tolerance=1e-4)


def test_a_text_in_any_pieces_up_to_the_context(library, reference):
    for length in (1, 2, 5, 6, 300, 301, CONTEXT):
        library.feed(TEXT[int(library.length()) : length])
        assert_holds(library, reference, TEXT[:length])
    # The inputs and the logits take a few bytes more.
    assert CONTEXT * TOKEN_BYTES <= library.call("held")[0] < 1.05 * CONTEXT * TOKEN_BYTES
    library.call("reset")
    assert library.call("held") == [0]


def test_tokens_and_rewinds_neither_copy_nor_allocate(library, reference):
    library.feed(TEXT[:30])
    library.feed(TEXT[30:60])
    library.feed(TEXT[60:61])
    library.feed(TEXT[61:62])
    before = library.call("counts")
    for token in TEXT[62:200]:
        library.feed([token])
    for length in (150, 20, 1):
        library.call("rewind", length)
        assert_holds(library, reference, TEXT[:length])
        library.feed([7])
        assert_holds(library, reference, [*TEXT[:length], 7])
    library.call("rewind", 0)
    library.feed([5])
    assert_holds(library, reference, [5])
    assert library.call("counts") == before


def test_a_refused_call_leaves_the_text(library, reference):
    assert status_of(library.logits, match="the text is empty") == BAD_ARGUMENT
    library.feed(TEXT[:9])
    library.feed([])
    assert library.call("nulls") == [BAD_ARGUMENT] * 8
    assert status_of(library.feed, TEXT[:592], match="holds 9 tokens of 600") == CONTEXT_FULL
    for token in (VOCABULARY, -1):
        message = f"token {token}, at position 1, is out of range: the model has 0 to 23"
        assert status_of(library.feed, [0, token], match=message) == INVALID_DATA
    assert status_of(library.call, "rewind", 10, match="has only 9") == BAD_ARGUMENT
    for name, value in (
        ("repetition_penalty", -1),
        ("temperature", "nan"),
        ("top_k", -1),
        ("top_p", 1.5),
        ("min_p", 2),
    ):
        assert status_of(library.sample, match=f"{name} is", **{name: value}) == BAD_ARGUMENT
    assert_holds(library, reference, TEXT[:9])


def test_a_driver_that_fails_in_a_later_piece_leaves_the_text(library, reference):
    (step,) = library.compiled.main.variants[-1].steps
    library.feed(TEXT[:9])
    library.call("fail_after", 2 * len(step.command.dispatches) - 2)
    assert status_of(library.feed, TEXT[100:400], match="clEnqueueNDRange") == OUT_OF_MEMORY
    assert_holds(library, reference, TEXT[:9])
    library.feed(TEXT[9:20])
    assert_holds(library, reference, TEXT[:20])


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 0, "repetition_penalty": 3},
        {"temperature": 0.7, "seed": 0},
        {"temperature": 1e-300, "seed": 1},
        {"temperature": 1, "top_k": 5, "seed": 2**32},
        {"temperature": 1, "top_k": 1000, "top_p": 0.6, "seed": 2**64 - 1},
        {"temperature": 0.5, "top_p": 1e-9, "seed": 3},
        {"temperature": 0.5, "min_p": 0.4, "seed": 4},
        {"temperature": 2, "top_k": 12, "top_p": 0.9, "min_p": 0.7, "repetition_penalty": 1.3},
    ],
    ids=str,
)
def test_samples_are_pythons_for_the_same_seed(library, options):
    settings = Settings(**{"top_k": 0, "seed": 5} | options)
    sampler, penalized, text = Sampler(settings), Penalties(settings, 3, 40), TEXT[:3]
    library.feed(text)
    library.call("seed", settings.seed)
    for _ in range(40):
        token = library.sample(**{name: x for name, x in options.items() if name != "seed"})
        assert token == sampler(penalized(library.logits(), text))
        library.feed([token])
        text.append(token)
