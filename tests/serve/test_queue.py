"""Requests wait their turn, and clients that leave cost the others nothing."""

import threading
from contextlib import closing

import openai
import pytest

from gpuacc import DeviceError
from tests.support.servers import serving, wait_until

PATH = "/v1/completions"


class Gate:
    """Holds the decoder in its run number `held`, until it is opened."""

    def __init__(self, model, monkeypatch, held):
        self.runs, self.opened, run = 0, threading.Event(), model.model.run

        def gated(*arguments):
            self.runs += 1
            if self.runs == held:
                assert self.opened.wait(60)
            return run(*arguments)

        model.reset()
        monkeypatch.setattr(model.model, "run", gated)


def test_requests_wait_in_order_within_a_bound(served, monkeypatch, prompts):
    gate, connections = Gate(served.model, monkeypatch, 1), {}

    def join(prompt, place):
        connections[prompt] = served.send({"prompt": prompt}, PATH)
        wait_until(lambda: len(served.server.queue) == place)

    for place, prompt in enumerate("abc", 1):
        join(prompt, place)
    with pytest.raises(openai.RateLimitError, match="queue of 2 requests is full"):
        served.complete()
    assert served.client.models.list().data
    connections.pop("b").close()
    wait_until(lambda: len(served.server.queue) == 2)
    join("d", 3)
    gate.opened.set()
    assert [connection.getresponse().status for connection in connections.values()] == [200] * 3
    assert prompts == ["a", "c", "d"]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("prompt", ["a", "a" * 1000], ids=["in the answer", "in the prompt"])
def test_a_client_that_leaves_stops_its_answer(served, monkeypatch, is_streamed, prompt):
    gate = Gate(served.model, monkeypatch, 2)
    with closing(served.send({"prompt": prompt, "stream": is_streamed}, PATH)):
        wait_until(lambda: gate.runs == 2)
    wait_until(lambda: not len(served.server.queue))
    gate.opened.set()
    assert served.complete("b", max_tokens=1).usage.completion_tokens == 1
    assert gate.runs == 3


def test_a_stream_comes_before_its_answer_is_done(served, monkeypatch):
    gate = Gate(served.model, monkeypatch, 3)
    chunks = served.complete(stream=True, max_tokens=4)
    texts = [next(chunks).choices[0].text for _ in range(2)]
    gate.opened.set()
    texts += [chunk.choices[0].text for chunk in chunks]
    assert "".join(texts) == "".join(served.model.generate("Hello", max_tokens=4))


def test_a_failure_is_reported_and_logs_no_prompt(served, monkeypatch, caplog):
    def failing(prompt, settings):
        yield ord("a")
        raise DeviceError(f"lost after {bytes(prompt)}")

    with monkeypatch.context() as patch:
        patch.setattr(served.model, "_generated", failing)
        with pytest.raises(openai.InternalServerError, match="lost after"):
            served.complete("private")
        chunks = served.complete("private", stream=True)
        assert next(chunks).choices[0].text == "a"
        with pytest.raises(openai.APIError, match="lost after"):
            next(chunks)
    assert "DeviceError" in caplog.text and "private" not in caplog.text
    assert served.complete().usage.completion_tokens == 16


def test_stopping_the_server_ends_its_answers(model, monkeypatch):
    gate = Gate(model, monkeypatch, 2)
    with serving(model) as served:
        connection = served.send({"prompt": "a"}, PATH)
        wait_until(lambda: gate.runs == 2)
        served.server.should_exit = True
        assert connection.getresponse().status == 503
        gate.opened.set()
    assert gate.runs == 2
