"""Bad requests, and requests from the wrong place, get OpenAI's errors."""

import json

import openai
import pytest

from gpuacc import InputError
from gpuacc.serve.access import Access
from gpuacc.serve.application import MOST_BODY_BYTES
from tests.support.servers import HELLO, serving

UNIQUE = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:,"}}
BROKEN_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}


def tool(**function):
    return [{"type": "function", "function": {"name": "f", **function}}]


@pytest.mark.parametrize(
    ("options", "param"),
    [
        ({"logprobs": True}, "logprobs"),
        ({"store": True}, "store"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"temprature": 1}, "temprature"),
        ({"temperature": "1"}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 17}, "n"),
        ({"stop": [""]}, "stop[0]"),
        ({"logit_bias": {"a": 1}}, "logit_bias.a"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hello"]}, "messages[0]"),
        ({"messages": [{"role": "user"}]}, "messages[0]"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": [PICTURE]}]}, "messages[0].content[0].type"),
        ({"messages": [BROKEN_CALL]}, "messages"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tools": tool(parameters=UNIQUE, strict=True)}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "some"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": UNIQUE}}},
            "response_format",
        ),
        ({"chat_template_kwargs": {"prompt": ""}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(served, options, param):
    with pytest.raises(openai.BadRequestError) as refused:
        served.chat(stream=True, extra_body=options)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logprobs": 0}, "logprobs is not supported"),
        ({"suffix": "end"}, "suffix is not supported"),
        ({"prompt": ""}, "prompt is empty"),
        ({"prompt": [10**6]}, "out of range"),
        ({"prompt": [-1], "echo": True}, "out of range"),
        ({"prompt": [10**6], "echo": True}, "out of range"),
        ({"prompt": ["a"] * 9, "n": 2}, "16 choices"),
    ],
)
def test_bad_completions(served, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        served.complete(**options)


def test_options_that_ask_for_nothing_are_taken(served):
    neutral = {"logprobs": False, "store": False, "user": "me", "stop": None, "tools": []}
    assert served.chat(max_tokens=1, **neutral).usage.completion_tokens == 1


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"seed": NaN}', b'{"model": "\\ud800"}', b"[" * 9999],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_that_is_no_json_object(served, body):
    status, document, _ = served.ask(body)
    assert status == 400 and document["error"]["message"].startswith("the body is not")


def test_other_paths_and_methods(served):
    for method, path, expected in (
        ("POST", "/v1/embeddings", 404),
        ("GET", "/v1/completions", 405),
    ):
        status, document, _ = served.ask(None, path, method)
        assert status == expected and "POST /v1/chat/completions" in document["error"]["message"]


def test_a_body_has_a_limit(served):
    largest = json.dumps({"messages": HELLO, "max_tokens": 1}).encode().ljust(MOST_BODY_BYTES)
    assert served.ask(largest)[0] == 200
    for body in (largest + b" ", iter([largest, b" "])):  # The second has no stated length.
        status, document, _ = served.ask(body)
        assert status == 413 and "4,194,304 bytes" in document["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LocalHost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "none"}, 200),
    ],
    ids=str,
)
def test_other_host_names_and_other_sites_are_refused(served, headers, status):
    assert served.ask(None, "/v1/models", "GET", headers)[0] == status


def test_a_key_and_an_allowed_site(model):
    page = {"Origin": "http://localhost:3000"}
    with serving(model, key="secret", origins=[page["Origin"]]) as served:
        with pytest.raises(openai.AuthenticationError) as refused:
            served.client.models.list()
        assert refused.value.code == "invalid_api_key"
        assert served.client.with_options(api_key="secret").models.list().data
        assert served.ask({}, headers={"Authorization": "Bearer é"})[0] == 401
        preflight = page | {"Access-Control-Request-Method": "POST"}
        for method, headers, expected in (("OPTIONS", preflight, 200), ("POST", page, 401)):
            status, _, answered = served.ask(None, method=method, headers=headers)
            assert (status, answered["Access-Control-Allow-Origin"]) == (expected, page["Origin"])


def test_where_the_server_will_not_listen(served, monkeypatch):
    with pytest.raises(InputError, match="cannot listen"):
        Access().listen(served.port)
    with pytest.raises(InputError, match="an API key is"):
        Access(key="")
    with pytest.raises(InputError, match="not an origin"):
        Access(origins=["*"])
    monkeypatch.setattr("socket.create_server", lambda address, family: address)
    with pytest.raises(InputError, match="needs a key"):
        Access("0.0.0.0").listen(1)
    assert Access("0.0.0.0", "secret").listen(1) == ("0.0.0.0", 1)
