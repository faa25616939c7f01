import pytest

from tests.support.bigrams import byte_bigram, on_cpuref
from tests.support.servers import serving

TEMPLATE = """\
{% for tool in tools or () %}tool: {{ tool.function.name }};{% endfor %}
{% for m in messages %}{{ m.role }}: {{ m.content }}
{%- for call in m.tool_calls or () %}{{ call.function.arguments | tojson }}{% endfor %}
{{ eos_token }}{% endfor %}assistant: {{ opening }}"""


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    special = "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"
    return on_cpuref(
        byte_bigram(tmp_path_factory.mktemp("tiny"), TEMPLATE, special), conversations=3
    )


@pytest.fixture(scope="package")
def served(model):
    with serving(model, queue=2) as served:
        yield served


@pytest.fixture
def prompts(model, monkeypatch):
    """Records the text of each prompt that the model gets."""
    seen, generated = [], model._generated

    def spy(prompt, settings):
        seen.append("".join(model.text.decode(prompt, shown=["<end>"])))
        return generated(prompt, settings)

    monkeypatch.setattr(model, "_generated", spy)
    return seen
