"""OpenAI's client gets the answers that `generate` gives."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.decoders import END
from tests.support.servers import HELLO, dictate

SAMPLED = {"max_tokens": 12, "temperature": 1.5, "seed": 3}


def test_the_model_is_listed(served):
    assert [model.id for model in served.client.models.list()] == ["tiny"]
    assert served.client.models.retrieve("tiny").object == "model"
    with pytest.raises(openai.NotFoundError, match="the only model is tiny"):
        served.client.models.retrieve("other/name")


@pytest.mark.parametrize(
    "options",
    [{}, {"top_p": 0.4}, {"frequency_penalty": -2}, {"presence_penalty": -2}],
    ids=str,
)
def test_a_chat_is_answered_as_generate_does(served, options):
    whole = served.chat(**SAMPLED, **options)
    streamed = served.streamed(**SAMPLED, **options, stream_options={"include_usage": True})
    expected, prompt = (
        served.model.generate(HELLO, **SAMPLED, **options),
        served.model.tokenize(HELLO),
    )
    assert whole.choices[0].message.content == streamed.choices[0].message.content
    assert whole.choices[0].message.content == "".join(expected)
    for answer in (whole, streamed):
        assert (answer.model, answer.choices[0].finish_reason) == ("tiny", "length")
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(prompt), 12)
        assert answer.usage.total_tokens == len(prompt) + 12


def test_responses_fit_the_clients_types(served):
    body = {"messages": HELLO, "max_completion_tokens": 2}
    openai.types.chat.ChatCompletion.model_validate(served.ask(body)[1])
    openai.types.Completion.model_validate(served.ask({"prompt": "a"}, "/v1/completions")[1])
    response = served.send(body | {"stream": True}).getresponse()
    *events, done, _ = response.read().decode().split("\n\n")
    assert response.headers.get_content_type() == "text/event-stream" and done == "data: [DONE]"
    chunks = [openai.types.chat.ChatCompletionChunk.model_validate_json(e[6:]) for e in events]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, None, "length"]


def test_seeds_and_choices(served):
    def texts(**options):
        return [choice.message.content for choice in served.chat(**SAMPLED | options).choices]

    both = served.streamed(**SAMPLED, n=2, stream_options={"include_usage": True})
    assert [choice.message.content for choice in both.choices] == texts() + texts(seed=4)
    assert both.usage.prompt_tokens == len(served.model.tokenize(HELLO))
    assert texts(seed=-1) == texts(seed=-1) != texts()
    assert texts(top_p=0) == texts(extra_body={"top_k": 1}) == texts(temperature=0)
    assert texts(logit_bias={str(ord("x")): 100}) == ["x" * 12]


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({}, "é, two.", "stop"),
        ({"stop": "two"}, "é, ", "stop"),
        ({"stop": ["zz", ", t"], "max_tokens": 5}, "é", "stop"),
        ({"stop": "two", "max_tokens": 6}, "é, tw", "length"),
    ],
)
def test_why_an_answer_ends(served, monkeypatch, options, text, reason):
    dictate(monkeypatch, *["é, two."] * 3)
    for choice in (served.chat(**options).choices[0], served.streamed(**options).choices[0]):
        assert (choice.message.content, choice.finish_reason) == (text, reason)
    (choice,) = served.complete(**options).choices
    assert (choice.text, choice.finish_reason) == (text, reason)


def test_the_context_ends_an_answer_and_refuses_a_prompt(served):
    answer = served.complete("x" * (served.model.context - 3), max_tokens=50)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (3, "length")
    with pytest.raises(openai.BadRequestError) as refused:
        served.complete("x" * served.model.context, stream=True)
    assert refused.value.code == "context_length_exceeded"


def test_completions_take_strings_and_tokens(served):
    expected = ["".join(served.model.generate(text, max_tokens=16)) for text in ("ab", "c")]
    for prompts in (["ab", "c"], [[*b"ab"], [*b"c"]]):
        assert [choice.text for choice in served.complete(prompts).choices] == expected
    chunks = served.complete([*b"ab"], stream=True, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "ab" + expected[0]


def test_messages_reach_the_template_in_plain_form(served, prompts):
    parts = [{"type": "text", "text": text} for text in ("<en", "d>")]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    answer = served.chat(messages, max_tokens=1)
    assert prompts == ["system: Be brief<end>user: <end><end>assistant: "]
    assert answer.usage.prompt_tokens == len(prompts[0]) - 2 * len("end>")


@pytest.mark.parametrize(
    ("written", "opening"),
    [
        ("<think>\nHm.\n</think>\n\nYes", ""),
        ("Hm.\n</think>\n\nYes", "<think>\n"),
        ([END + 3, *b"Hm.", END + 4, *b"Yes"], ""),
    ],
)
def test_thoughts_are_set_apart(served, monkeypatch, written, opening):
    dictate(monkeypatch, written, written)
    for ask in (served.chat, served.streamed):
        message = ask(extra_body={"chat_template_kwargs": {"opening": opening}}).choices[0].message
        assert (message.reasoning_content, message.content) == ("Hm.", "Yes")


def test_a_response_format_is_enforced(served):
    class Pet(pydantic.BaseModel):
        kind: Literal["cat", "dög"]
        is_tame: bool

    parse = served.client.chat.completions.parse
    answer = parse(model="any", messages=HELLO, response_format=Pet, temperature=1, seed=0)
    assert isinstance(answer.choices[0].message.parsed, Pet)
    closing = {str(ord("}")): 50}
    answer = served.chat(response_format={"type": "json_object"}, logit_bias=closing)
    assert json.loads(answer.choices[0].message.content) == {}


def test_conversations_keep_their_caches_in_turn(served):
    system = {"role": "system", "content": "The same for all."}
    chats = [[system, {"role": "user", "content": f"{n} asks"}] for n in range(3)]
    totals = [0] * 3
    for _ in range(3):
        for n, chat in enumerate(chats):
            answer = served.chat(chat, max_tokens=4)
            assert answer.usage.prompt_tokens_details.cached_tokens >= totals[n] - 1
            totals[n] = answer.usage.total_tokens
            chat += [answer.choices[0].message, {"role": "user", "content": "More"}]
