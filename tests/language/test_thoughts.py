"""A thinking model's thoughts are told from its answer, however the text is cut into pieces."""

import pytest

from gpuacc.language.thoughts import Thoughts


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "opened", "thought", "answer"),
    [
        ("\n<think>\nA\n\nB\n</think>\n\nC \n", "", "A\n\nB", "C \n"),
        ("<think>\n\n</think>\n\nC", "", "", "C"),
        ("[THINK]A[/THINK]C", "", "A", "C"),
        ("A</think> C</think>", "<think>", "A", "C</think>"),
        ("<think>A</thi", "", "A</thi", ""),
        (" <thing>", "", "", " <thing>"),
        ("Write <think>A</think>", "", "", "Write <think>A</think>"),
        ("<thi", "", "", "<thi"),
        ("", "<think>", "", ""),
    ],
)
def test_thoughts_and_answer(text, opened, thought, answer, size):
    thoughts = Thoughts((text[n : n + size] for n in range(0, len(text), size)), opened)
    assert ("".join(thoughts), "".join(thoughts.answer())) == (thought, answer)
