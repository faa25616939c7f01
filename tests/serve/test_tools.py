"""Tools, from a request to its prompt and from an answer to its calls."""

import json

import openai
import pytest

from gpuacc.serve.prompts import Prompter
from gpuacc.serve.requests import ChatRequest
from gpuacc.serve.tool_calls import Call, before_calls, split_calls
from tests.support.bigrams import byte_bigram, on_cpuref
from tests.support.decoders import END
from tests.support.servers import HELLO, dictate

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Oslo", "Łódź"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time"}},
]
OSLO = '{"name": "weather", "arguments": {"city": "Oslo"}}'
TIME = '{"name": "time", "arguments": {}}'
BOTH = [Call("weather", {"city": "Oslo"}), Call("time", {})]


def found(text, tools=None):
    """Feeds a text one character at a time, and returns its content and its calls."""
    stream, content = before_calls(iter(text)), ""
    try:
        while True:
            content += next(stream)
    except StopIteration as end:
        prose, calls = split_calls(end.value, tools or {"weather": {}, "time": {}})
    return content + prose, calls


def calls_of(answer):
    calls = answer.choices[0].message.tool_calls
    return [Call(call.function.name, json.loads(call.function.arguments)) for call in calls]


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{OSLO}\n</tool_call>\n<tool_call>\n{TIME}\n</tool_call>",
        f"<tool_call>[{OSLO}, {TIME}]</tool_call>",
        f"<|tool_call|>[{OSLO}, {TIME}]<|/tool_call|>",
        f"[TOOL_CALLS] [{OSLO}, {TIME}]",
        '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}[TOOL_CALLS]time[CALL_ID]a1[ARGS]{}',
        '<|python_tag|>{"name": "weather", "parameters": {"city": "Oslo"}}; {"name": "time"}',
        '<function=weather>{"city": "Oslo"}</function><function=time>{}</function>',
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n"
        "</tool_call>\n<tool_call>\n<function=time>\n</function>\n</tool_call>",
        "<|tool_call_start|>[weather(city='Oslo'), time()]<|tool_call_end|>",
        '[weather(city="Oslo"), time()]',
        f"\n{OSLO}\n{TIME}",
        f"```json\n{OSLO}\n```\n```json\n{TIME}\n```",
        f'[{{"function": {OSLO}}}, {{"name": "time", "arguments": "{{}}"}}]',
    ],
)
def test_the_usual_formats(text):
    assert found(text) == ("", BOTH)


@pytest.mark.parametrize(
    "text",
    [
        "Use <tool> or [1], or {braces}.\n",
        '{"name": "time", "born": 1990}',
        '<tool_call>{"name": "unknown", "arguments": {}}</tool_call>',
        '<tool_call>{"name": "time", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": ["time"], "arguments": [1]}</tool_call>',
        f"So <tool_call>{OSLO[:-1]}",
        f"Such as {OSLO}",
        "[time(zone=open('x'))]",
        "[time(1)]",
        "[]",
        pytest.param("[" * 3000, id="deep"),
    ],
)
def test_what_is_no_call_stays_text(text):
    assert found(text) == (text, [])


def test_text_around_a_call_is_kept():
    text = '[1] Wait.\n<tool_call>{"name": "time", "arguments": {"a": "</tool_call>"}}</tool_call>!'
    assert found(text) == ("[1] Wait.!", [Call("time", {"a": "</tool_call>"})])


def test_the_schema_gives_the_types_of_tagged_arguments():
    tools = {"f": {"properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}}}
    text = "<function=f><parameter=zip>\n150\n</parameter><parameter=days>3</parameter></function>"
    assert found(text, tools) == ("", [Call("f", {"zip": "150", "days": 3})])


def test_a_call_and_its_result_go_round(served, monkeypatch, prompts):
    written = f"I'll look.\n<tool_call>{OSLO}</tool_call><tool_call>{TIME}</tool_call>"
    dictate(monkeypatch, written, written, written, "Cold.")
    assert calls_of(served.chat(tools=TOOLS, parallel_tool_calls=False)) == BOTH[:1]
    for answer in (served.streamed(tools=TOOLS), served.chat(tools=TOOLS)):
        (choice,) = answer.choices
        assert (choice.message.content, choice.finish_reason) == ("I'll look.", "tool_calls")
        assert calls_of(answer) == BOTH
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "-3"}
    (choice,) = served.chat([*HELLO, choice.message, result], tools=TOOLS).choices
    assert (choice.message.content, choice.finish_reason) == ("Cold.", "stop")
    assert prompts[-1] == (
        "tool: weather;tool: time;user: Hello<end>"
        'assistant: I\'ll look.{"city": "Oslo"}{}<end>tool: -3<end>assistant: '
    )


def test_markers_that_are_special_tokens_are_seen(served, monkeypatch):
    dictate(monkeypatch, [END + 1, *b"time", END + 2, *b"{}"])
    answer = served.chat(tools=TOOLS)
    assert (answer.choices[0].message.content, calls_of(answer)) == (None, BOTH[1:])


def test_tool_choice_is_enforced(served, monkeypatch, prompts):
    def forced(choice, liked):
        biases = {str(byte): 50 for byte in liked.encode()}
        return calls_of(served.chat(tools=TOOLS, tool_choice=choice, logit_bias=biases))

    weather = {"type": "function", "function": {"name": "weather"}}
    assert forced(weather, "tŁ") == [Call("weather", {"city": "Łódź"})]
    assert forced("required", "wO") + forced("required", "t") == BOTH
    dictate(monkeypatch, OSLO)
    assert served.chat(tools=TOOLS, tool_choice="none").choices[0].message.content == OSLO
    assert "weather" not in prompts[-1]
    with pytest.raises(openai.BadRequestError, match="not in tools"):
        served.chat(tools=TOOLS[1:], tool_choice=weather)


def test_a_strict_tool_gets_arguments_that_fit(served, monkeypatch, prompts):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    wrong = OSLO.replace("Oslo", "Rome")
    dictate(monkeypatch, OSLO, wrong, wrong)
    assert calls_of(served.chat(tools=strict)) == BOTH[:1] and len(prompts) == 1
    (cut,) = served.chat(tools=strict, max_tokens=len(wrong)).choices
    assert (cut.message.tool_calls, cut.finish_reason) == (None, "length")
    (call,) = calls_of(served.chat(tools=strict))
    assert call.arguments["city"] in ("Oslo", "Łódź")


def test_tools_and_a_response_format_go_together(served, monkeypatch):
    dictate(monkeypatch, TIME, "true")
    boolean = {"type": "json_schema", "json_schema": {"name": "b", "schema": {"type": "boolean"}}}
    assert calls_of(served.chat(tools=TOOLS, response_format=boolean)) == BOTH[1:]
    assert served.chat(tools=TOOLS, response_format=boolean).choices[0].message.content == "true"


def test_a_template_without_tools_gets_them_as_text(tmp_path):
    model = on_cpuref(byte_bigram(tmp_path))
    call = {"function": {"name": "time", "arguments": "{}"}}
    results = [{"role": "tool", "content": text} for text in "12"]
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, *results]
    request = ChatRequest.parse(json.dumps({"messages": messages, "tools": TOOLS}).encode())
    prompt = "".join(model.text.decode(Prompter(model).tokens(request), shown=["<end>"]))
    first, second, third, _ = prompt.split("<end>")
    assert first.startswith("user: You can call") and "Łódź" in first and first.endswith("\nHello")
    assert second == f"assistant: <tool_call>\n{TIME}\n</tool_call>"
    assert third == "user: " + "\n".join(f"<tool_response>\n{n}\n</tool_response>" for n in "12")
