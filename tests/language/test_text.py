"""Chat templates, and text that streams."""

from functools import partial

import pytest

from gpuacc import InputError, ModelError
from gpuacc.language import LanguageModel
from gpuacc.language.streams import before_stop
from gpuacc.language.text import Text
from tests.support.bigrams import on_cpuref, write
from tests.support.decoders import END, Decoder
from tests.support.machine import python


@pytest.fixture
def folder(tmp_path):
    return Decoder(True).write(tmp_path)


def test_text_streams_whole_characters(folder):
    text = Text(folder)
    assert list(text.decode([*"a é🙂".encode(), END, *b"z"])) == ["a", " ", "é", "🙂", "z"]
    assert text.encode("é<end>") == [*"é".encode(), END]


def test_a_message_cannot_end_its_own_turn(folder):
    tokens = Text(folder).encode([{"role": "user", "content": "a<end>{{ 1 }}"}])
    assert tokens == [*b"user: a<end>{{ 1 }}", END, *b"answer:"]


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("{{ messages.__class__.__mro__[1] }}", ModelError, "unsafe"),
        ("{{ messages.append(1) }}", ModelError, "unsafe"),
        ("{% include '/etc/hostname' %}", ModelError, "chat template"),
        ("{% for %}", ModelError, "chat template"),
        ("{{ raise_exception('roles must alternate') }}", InputError, "roles must alternate"),
    ],
)
def test_a_template_runs_in_a_sandbox(template, error, message, folder):
    (folder / "chat_template.jinja").write_text(template)
    with pytest.raises(error, match=message):
        Text(folder).encode([{"role": "user", "content": "hello"}])


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"},
        {
            "tokenizer_config.json": {
                "chat_template": [
                    {"name": "default", "template": "a"},
                    {"name": "tool_use", "template": "b"},
                ]
            }
        },
    ],
)
def test_named_templates_are_read(files, folder):
    model, chat = on_cpuref(write(folder, files)), [{"role": "user", "content": ""}]
    assert model.tokenize(chat) + model.tokenize(chat, tools=[{}]) == [*b"ab"]


def test_generate_feeds_what_tokenize_gives(folder, monkeypatch):
    write(folder, {"chat_template.jinja": "{{ tools[0].name }}{{ mood }}"})
    monkeypatch.setattr(LanguageModel, "_generated", lambda self, prompt, settings: iter(prompt))
    model, chat, tools = on_cpuref(folder), [{"role": "user", "content": ""}], [{"name": "f"}]
    assert model.tokenize(chat, tools=tools, mood="!") == [*b"f!"]
    assert "".join(model.generate(chat, tools=tools, template_options={"mood": "!"})) == "f!"
    with pytest.raises(InputError, match="tools is for the chat template"):
        model.generate("text", tools=tools)


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        (["ab", "c", "d"], ["bc"], ["a"]),
        (["ab", "x", "b"], ["bc"], ["a", "bx", "b"]),
        (["abcd"], ["cd", "bc"], ["a"]),
        (["a", "a", "a", "b"], ["aab"], ["a"]),
    ],
)
def test_no_part_of_a_stop_string_is_yielded(pieces, stops, expected):
    assert list(before_stop(pieces, stops)) == expected


def test_stop_strings_end_text_and_tokens(folder, monkeypatch):
    chosen = [*"aé.b".encode(), END, *b"c"]
    monkeypatch.setattr("gpuacc.language.answers.Sampler", lambda _: partial(next, iter(chosen)))
    model = on_cpuref(write(folder, {"generation_config.json": {"stop_strings": ["é."]}}))
    assert "".join(model.generate("x")) == "a"
    assert list(model.generate_tokens([1])) == chosen[:4]
    assert "".join(model.generate("x", stop="<end>", stop_tokens=())) == "aé.b"


def test_what_is_missing_is_named(folder):
    with pytest.raises(InputError, match="list of dicts"):
        Text(folder).encode(["hello"])
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(ModelError, match="no chat template"):
        Text(folder).encode([{"role": "user", "content": "hello"}])
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ModelError, match=r"no tokenizer\.json"):
        Text(folder)


def test_token_ids_need_no_tokenizer(folder):
    script = """if True:
        import sys, gpuacc
        sys.modules["tokenizers"] = None
        model = gpuacc.load_language_model(sys.argv[1], backends=["CpuRef"])
        print(len(list(model.generate_tokens([1, 2], max_tokens=2, stop_tokens=()))))
        model.generate("hello")
    """
    done = python("-c", script, folder)
    assert done.stdout == "2\n"
    assert "InputError: text needs the package tokenizers" in done.stderr
