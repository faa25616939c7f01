"""Sends a server mixed requests from several clients, some malformed and some abandoned.

Each answer must be what `generate` writes alone, and the server's memory must stay flat. Give a
float model: with quantized inputs, a token may depend on how its prompt was cut. It needs Linux.
"""

from __future__ import annotations

import argparse
import http.client
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import openai

import gpuacc
from tools.serving.launch import served

_CLIENTS, _ROUNDS, _MOST_TURNS = 8, 5, 3
_KINDS = ("whole", "streamed") * 2 + ("completion", "schema", "malformed", "abandoned")
_MALFORMED = (
    b'{"messages": [',
    b'{"messages": "Hello"}',
    b'{"messages": [{"role": "user", "content": ""}], "logprobs": true}',
    b'{"messages": [{"role": "user", "content": "%b"}]}' % (b"1 " * 10_000),
    b" " * 5_000_000,
)
_MOST_GROWTH_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Outcome:
    """A request. If it was answered, the rest is the same call of `generate`, and the answer."""

    kind: str
    prompt: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    text: str | None = None


class User:
    """Sends one request after another. Its chats go on for a few turns."""

    def __init__(self, client: openai.OpenAI, number: int) -> None:
        self._client, self._chance = client, random.Random(number)
        self._history: list[Any] = []

    def send(self, count: int) -> list[Outcome]:
        return [self._one(self._chance.choice(_KINDS)) for _ in range(count)]

    def _one(self, kind: str) -> Outcome:
        chance = self._chance
        seed = chance.randrange(2**32)
        question = f"Count from {seed}." + " Go on." * chance.randrange(8)
        options = {"seed": seed, "temperature": 1, "max_tokens": chance.randint(1, 30)}
        messages = [*self._history, {"role": "user", "content": question}]
        if kind == "malformed":
            self._send_malformed(chance.choice(_MALFORMED))
            return Outcome(kind)
        if kind == "abandoned":
            self._abandon(messages, is_streamed=chance.random() < 0.5)
            return Outcome(kind)
        if kind == "completion":
            body = {"prompt": question, **options}
            answer = self._client.post("/completions", cast_to=openai.types.Completion, body=body)
            return Outcome(kind, question, options, answer.choices[0].text)
        schema = {"enum": [seed, question, [seed, None]]} if kind == "schema" else None
        text = self._chat(messages, options, schema, is_streamed=kind == "streamed")
        is_over = len(messages) >= 2 * _MOST_TURNS - 1
        self._history = [] if is_over else [*messages, {"role": "assistant", "content": text}]
        return Outcome(kind, messages, {**options, "json_schema": schema}, text)

    def _chat(self, messages: Any, options: Any, schema: Any, is_streamed: bool) -> str:
        create = partial(self._client.chat.completions.create, model="", messages=messages)
        if schema:
            named = {"name": "answer", "schema": schema}
            options = options | {"response_format": {"type": "json_schema", "json_schema": named}}
        answer: Any = create(**options, stream=is_streamed)
        if is_streamed:
            return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
        return str(answer.choices[0].message.content)

    def _post(self, body: bytes) -> http.client.HTTPConnection:
        url = self._client.base_url
        connection = http.client.HTTPConnection(url.host, url.port)
        connection.request("POST", "/v1/chat/completions", body)
        return connection

    def _send_malformed(self, body: bytes) -> None:
        connection = self._post(body)
        response = connection.getresponse()
        if response.status not in (400, 413) or not json.load(response)["error"]["message"]:
            raise AssertionError(f"{body[:80]!r} got the status {response.status}")
        connection.close()

    def _abandon(self, messages: Any, is_streamed: bool) -> None:
        connection = self._post(json.dumps({"messages": messages, "stream": is_streamed}).encode())
        if is_streamed:
            with connection.getresponse() as response:
                response.readline()
        else:
            time.sleep(self._chance.random() / 10)
        connection.close()


def _resident_bytes(process: int) -> int:
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmRSS:")[1].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--backend", help="default: the best")
    options = parser.parse_args()
    backends = [options.backend] if options.backend else None
    each = -(-options.requests // (_CLIENTS * _ROUNDS))
    outcomes, sizes = list[Outcome](), list[int]()
    arguments = ["--backends", options.backend] if backends else []
    with (
        served(options.model, arguments) as (client, process),
        ThreadPoolExecutor(_CLIENTS) as pool,
    ):
        users = [User(client, number) for number in range(_CLIENTS)]
        for _ in range(_ROUNDS):
            for sent in pool.map(lambda user: user.send(each), users):
                outcomes += sent
            sizes.append(_resident_bytes(process))

    model = gpuacc.load_language_model(options.model, backends=backends)
    answered = [outcome for outcome in outcomes if outcome.text is not None]
    wrong = [o for o in answered if o.text != "".join(model.generate(o.prompt, **o.options))]
    counts = Counter(outcome.kind for outcome in outcomes)
    print(", ".join(f"{count} {kind}" for kind, count in sorted(counts.items())))
    print(f"{len(wrong)} of {len(answered)} answers differ from those of generate")
    print("MiB after each fifth:", *(f"{size / 2**20:.1f}" for size in sizes))
    sys.exit(bool(wrong) or max(sizes) - sizes[0] > _MOST_GROWTH_BYTES)


if __name__ == "__main__":
    main()
