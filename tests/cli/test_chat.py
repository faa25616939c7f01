"""`gpuacc chat`, and the other commands on a language model's folder."""

import io
import json
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from gpuacc.language import LanguageModel
from gpuacc.language.reader import Reader
from tests.support.bigrams import byte_bigram, write
from tests.support.commands import command
from tests.support.decoders import CONTEXT, DEPTH, END, GROUPS, LAYERS, Decoder
from tests.support.machine import device_for


@pytest.fixture
def folder(tmp_path):
    return Decoder(True, accuracy_level=4).write(tmp_path)


@pytest.fixture
def gpuacc(monkeypatch, capsys):
    return partial(command, monkeypatch, capsys)


def test_one_answer_and_its_speed(gpuacc, folder):
    done = gpuacc("chat", folder, "--prompt", "Hi", "--max-tokens", 5, "--backends", "CpuRef")
    assert done.status == 0 and "5 tokens" in done.err and "tokens per second" in done.err


def test_ctrl_c_ends_an_answer_and_not_the_chat(gpuacc, folder, monkeypatch):
    prompts = []

    def generated(self, prompt, *_):
        prompts.append(prompt)
        yield from b"x\x1b\n"
        if len(prompts) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(LanguageModel, "_generated", generated)
    monkeypatch.setattr("sys.stdin", io.StringIO("one\n\ntwo\n"))
    done = gpuacc("chat", folder, "--backends", "CpuRef")
    assert (done.status, done.out) == (0, "x\\x1b\n\n" * 2)
    turns = b"user: one", b"assistant: x\x1b\n", b"user: two"
    assert prompts[1] == [token for turn in turns for token in (*turn, END)] + [*b"answer:"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_pipes_keep_their_letters_where_the_system_has_a_code_page(
    gpuacc, folder, monkeypatch, encoding
):
    prompts, written = [], io.BytesIO()
    piped = io.BufferedReader(io.BytesIO("Zoë\r\n".encode(encoding)))

    def generated(self, prompt, *_):
        prompts.append(prompt)
        yield from "李".encode()

    monkeypatch.setattr(LanguageModel, "_generated", generated)
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped, "cp1252"))
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(written, "cp1252", newline=""))
    assert gpuacc("chat", folder, "--backends", "CpuRef").status == 0
    assert prompts == [[*"user: Zoë".encode(), END, *b"answer:"]]
    assert written.getvalue().decode() == "李\n"


def test_piped_bytes_that_are_no_text_are_refused(gpuacc, folder, monkeypatch):
    piped = io.BufferedReader(io.BytesIO(b"\x81\n"))
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped, "cp1252"))
    done = gpuacc("chat", folder, "--backends", "CpuRef")
    assert done.status == 2 and "save it as UTF-8" in done.err


def test_a_full_context_drops_the_oldest_turns(gpuacc, folder, monkeypatch):
    read, prompts = Reader.read, []

    def spy(self, text, unread, cancel):
        prompts.append(bytes(token for token in text.tokens + unread if token != END))
        return read(self, text, unread, cancel)

    monkeypatch.setattr(Reader, "read", spy)
    monkeypatch.setattr("gpuacc.language.answers.Sampler", lambda _: lambda scores: ord("x"))
    monkeypatch.setattr("sys.stdin", io.StringIO("one\ntwo\nsix\n" + "y" * 50))
    write(folder, {"genai_config.json": {"model": {"context_length": 76}}})
    done = gpuacc("chat", folder, "--system", "s", "--max-tokens", 9, "--backends", "CpuRef")
    assert (done.status, done.out) == (0, ("x" * 9 + "\n") * 3 + "x" * 3 + "\n")
    assert b"system: suser: twoassistant: xxxxxxxxxuser: sixanswer:xxxxxxxx" in prompts
    assert done.err.count("the oldest") == 2 and "the most that the model's context" in done.err


def test_context_bounds_a_chat(gpuacc, folder):
    done = gpuacc("chat", folder, "--prompt", "x" * 30, "--context", 32, "--backends", "CpuRef")
    assert done.status == 2 and "the context is full" in done.err


@pytest.fixture
def prompts(monkeypatch):
    """Records each prompt. The model thinks, and then answers."""
    seen = []

    def generated(self, prompt, *_):
        seen.append(bytes(token for token in prompt if token != END).decode())
        yield from b"<think>\n[b]Hm\x1b.\n</think>\n\nYes"

    monkeypatch.setattr(LanguageModel, "_generated", generated)
    return seen


def test_thoughts_stay_out_of_the_answer_and_the_history(gpuacc, folder, monkeypatch, prompts):
    monkeypatch.setattr("sys.stdin", io.StringIO("a\nb\n"))
    done = gpuacc("chat", folder, "--backends", "CpuRef")
    assert done.out == "Yes\nYes\n" and done.err.count("Thinking: [b]Hm\\x1b.\n\n") == 2
    assert prompts[1] == "user: aassistant: Yesuser: banswer:"


def test_commands(gpuacc, folder, monkeypatch, prompts):
    monkeypatch.setattr("sys.stdin", io.StringIO("a\n/help\n/clear\n/etc\n/exit\nb\n"))
    done = gpuacc("chat", folder, "--system", "s", "--backends", "CpuRef")
    assert done.status == 0 and "/clear  Forgets" in done.out
    assert prompts == ["system: suser: aanswer:", "system: suser: /etcanswer:"]


def test_a_terminal_edits_lines_and_recalls_them(tmp_path):
    pty, _ = pytest.importorskip("pty"), pytest.importorskip("readline")
    history, (ours, theirs) = tmp_path / "history", pty.openpty()
    history.write_text('["old"]')
    arguments = "chat", byte_bigram(tmp_path), "--backends", "CpuRef", "--max-tokens", "1"
    command = [sys.executable, "-m", "gpuacc", *arguments, "--history", history]
    ends = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **ends) as chat:
        os.close(theirs)
        up, left = b"\x1b[A", b"\x1b[D"
        for keys in (up + b"er\r", b"ac" + left + b"b\r", b"one\\\rtwo\r", b"/claer\r", b"\x04"):
            shown = b""
            while not shown.endswith(b"> "):
                shown += os.read(ours, 1)
            os.write(ours, keys)
        assert b"/claer is no command" in chat.stderr.read() and chat.wait() == 0
    os.close(ours)
    assert json.loads(history.read_text()) == ["old", "older", "abc", "one\ntwo", "/claer"]


def test_history_replaces_no_other_file(gpuacc, folder, monkeypatch):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
    done = gpuacc("chat", folder, "--history", folder / "tokenizer.json", "--backends", "CpuRef")
    assert done.status == 2 and "is not a chat's history" in done.err


def test_mistakes_are_named(gpuacc, folder):
    done = gpuacc("chat", folder, "--prompt", "x" * CONTEXT, "--backends", "CpuRef")
    assert done.status == 2 and "the context is full" in done.err
    assert "gpuacc chat" in gpuacc("run", folder).err


def test_support_counts_the_cache(gpuacc, folder):
    def memory(context):
        done = gpuacc("support", folder, "--profile", "mali-g610", "--json", "--shape", context)
        return json.loads(done.out)["backends"][0]["device_bytes"]

    assert memory("context=400") - memory("context=100") == 300 * LAYERS * 2 * GROUPS * DEPTH * 4


@pytest.mark.large
def test_compare_and_bench(gpuacc, folder):
    place = "--backends", "CpuAcc", "--device", device_for("CpuAcc").index
    done = gpuacc("compare", folder, *place)
    assert done.status == 0 and "One token after 150 agrees" in done.out
    done = gpuacc("bench", folder, *place, "--runs", 4, "--json")
    assert set(json.loads(done.out)["tokens_per_second"]) == {"prompt", "answer"}
