"""Chat templates get the variables, tags and filters that transformers gives them."""

import pytest

from gpuacc import InputError
from gpuacc.language.template import ChatTemplate

USER = {"role": "user", "content": "Köln"}
PARTS = {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"function": {"arguments": '{"a": 1}'}}],
}
EACH = (
    "{% for m in messages %}[{{ m.content | trim }}]{% endfor %}{{ '>' * add_generation_prompt }}"
)


def rendered(source, messages, **options):
    return ChatTemplate("test", {"default": source}, {"eos_token": "$"}).render(messages, **options)


@pytest.mark.parametrize(
    ("source", "message", "options", "expected"),
    [
        ("{{ tools is none }} {{ documents is none }}", USER, {}, "True True"),
        ("{{ bos_token is defined }} {{ eos_token }}", USER, {}, "False $"),
        ("{{ tools | tojson }}", USER, {"tools": [{"b": "<ö>", "a": 1}]}, '[{"b": "<ö>", "a": 1}]'),
        ("{{ messages[0].content | tojson(ensure_ascii=False) }}", USER, {}, '"Köln"'),
        ("{{ messages[0].content | tojson(true) }}", USER, {}, '"K\\u00f6ln"'),
        ("a{% generation %}b{{ eos_token }}{% endgeneration %}c", USER, {}, "ab$c"),
        ("{{ enable_thinking }}", USER, {"enable_thinking": False}, "False"),
        (EACH, USER, {}, "[Köln]>"),
        (EACH, USER, {"add_generation_prompt": False}, "[Köln]"),
        (EACH, USER | {"content": "a "}, {"continue_final_message": True}, "[a"),
        (
            "{{ messages[0].content }}$",
            USER | {"content": "a "},
            {"continue_final_message": True},
            "a ",
        ),
        ("{{ messages[0].content[1].text }}", PARTS, {}, "b"),
        ("{{ messages[0].content is none }}", CALL, {}, "True"),
    ],
)
def test_rendering(source, message, options, expected):
    assert rendered(source, [message], **options) == expected


def test_a_template_that_fails_gets_the_plainest_form_of_a_message():
    assert rendered("{{ '>' + messages[0].content }}", [PARTS]) == ">ab"
    source = "{{ messages[0].tool_calls[0].function.arguments | items | list }}"
    assert rendered(source, [CALL]) == "[('a', 1)]"


def test_tools_choose_their_own_template():
    template = ChatTemplate("test", {"default": "a", "tool_use": "b", "rag": "c"}, {})
    options = [{}, {"tools": [{}]}, {"chat_template": "rag"}]
    assert [template.render([USER], **each) for each in options] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("message", "options", "problem"),
    [
        ({"role": "user"}, {}, "list of dicts"),
        ({"role": "user", "content": 3}, {}, "list of dicts"),
        ({"role": "user", "content": [{"type": "image_url"}]}, {}, "reads only text"),
        (USER, {"tools": [print]}, "tools is a list of dicts"),
        (CALL, {"continue_final_message": True}, "ends in text"),
    ],
)
def test_bad_messages(message, options, problem):
    with pytest.raises(InputError, match=problem):
        rendered(EACH, [message], **options)
