"""Chat templates, and text that streams."""

import pytest

from gpuacc import InputError, ModelError
from gpuacc.language.text import Text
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
