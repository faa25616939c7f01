"""Servers on loopback in a thread of the tests' process, and answers that a test dictates."""

import http.client
import json
import threading
import time
import warnings
from contextlib import contextmanager
from itertools import chain, repeat

import openai

from gpuacc.language.sampling import Sampler
from gpuacc.serve.access import Access
from gpuacc.serve.server import Server
from tests.support.decoders import END

HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, model, server, port):
        self.model, self.server, self.port = model, server, port
        self.client = openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)

    def chat(self, messages=HELLO, **options):
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def complete(self, prompt="Hello", **options):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return self.client.completions.create(model="any", prompt=prompt, **options)

    def streamed(self, messages=HELLO, **options):
        """Returns the completion that the client puts together from a stream."""
        with self.client.chat.completions.stream(model="any", messages=messages, **options) as s:
            return s.until_done().current_completion_snapshot

    def send(self, body=None, path="/v1/chat/completions", method="POST", headers=()):
        """Sends a request that OpenAI's client would not, and returns the open connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, content, dict(headers))
        return connection

    def ask(self, *request, **named):
        """Returns a request's status, its body and its headers."""
        connection = self.send(*request, **named)
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, json.loads(content) if b"{" in content else None, response.headers


@contextmanager
def serving(model, queue=8, **access):
    access = Access(**access)
    with access.listen(0) as listener:
        server = Server(model, "tiny", access, listener, queue)
        thread = threading.Thread(target=server.run, args=([listener],))
        served = Served(model, server, listener.getsockname()[1])
        thread.start()
        try:
            yield served
        finally:
            served.client.close()
            server.should_exit = True
            thread.join()


def dictate(monkeypatch, *answers):
    """Has the model write these texts or tokens, one for each answer, and then sample again."""
    waiting = [list(each.encode() if isinstance(each, str) else each) for each in answers]

    def sampler(settings):
        if not waiting:
            return Sampler(settings)
        tokens = chain(waiting.pop(0), repeat(END))
        return lambda scores: next(tokens)

    monkeypatch.setattr("gpuacc.language.answers.Sampler", sampler)


def wait_until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("the condition never held")
