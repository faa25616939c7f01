"""Times a token through the server and OpenAI's client, beside `generate` in this process."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gpuacc
from gpuacc.cli.terminal import print_table
from tools.serving.launch import served

_MESSAGES: Any = [{"role": "user", "content": "Write a long story about a lighthouse."}]


def _seconds(call: Callable[[], object]) -> float:
    time.sleep(0.05)  # The other process's kernel threads may still be spinning.
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    model = gpuacc.load_language_model(options.model)
    ends = model.defaults.under({}).stop_tokens
    same: dict[str, Any] = {"max_tokens": options.tokens, "temperature": 0}
    with served(options.model, []) as (client, _):

        def direct() -> str:
            biases = [([end], -100) for end in ends]
            return "".join(model.generate(_MESSAGES, sequence_bias=biases, **same))

        def create(stream: bool) -> Any:
            biases = {str(end): -100 for end in ends}
            return client.chat.completions.create(
                model="", messages=_MESSAGES, logit_bias=biases, stream=stream, **same
            )

        ways: dict[str, Callable[[], str]] = {
            "generate": direct,
            "Whole": lambda: str(create(False).choices[0].message.content),
            "Streamed": lambda: "".join(c.choices[0].delta.content or "" for c in create(True)),
        }
        for way in ways.values():  # After this, each finds its prompt in the cache.
            way()
        if len({way() for way in ways.values()}) != 1:
            raise AssertionError("the server's answers are not those of generate")
        times = np.array([[*map(_seconds, ways.values())] for _ in range(options.turns)])
    each, ratios = np.median(times, 0) * 1e3 / options.tokens, np.median(times / times[:, :1], 0)
    rows = ([name, f"{ms:.3f}", f"{r:.3f}"] for name, ms, r in zip(ways, each, ratios, strict=True))
    print_table([["Way", "ms a token", "Ratio"], *rows])


if __name__ == "__main__":
    main()
