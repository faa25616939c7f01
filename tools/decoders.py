"""Adapters that feed tokens to a language model on each engine, in that engine's fastest way."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from gpuacc import Device
from gpuacc.graph import Array
from gpuacc.language import LanguageModel
from tools.peers import cores, onnx_runtime_session, tinygrad_on


class Reader(Protocol):
    def reset(self) -> None: ...

    def read(self, tokens: Sequence[int]) -> Array:
        """Feeds more tokens, and returns the logits of the next one."""


class Gpuacc:
    def __init__(self, model: LanguageModel) -> None:
        self._model, self._tokens = model, list[int]()

    def reset(self) -> None:
        self._model.reset()
        self._tokens = []

    def read(self, tokens: Sequence[int]) -> Array:
        self._tokens += tokens
        return self._model.logits(self._tokens)


class OnnxRuntime:
    """ONNX Runtime.

    With `room`, the cache is one buffer of that many tokens, as in onnxruntime-genai.
    """

    def __init__(self, path: Path, room: int = 0) -> None:
        import onnxruntime

        self._session = onnx_runtime_session(path)
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._inputs, self._is_shared = {x.name for x in inputs}, room > 0
        pasts = [x for x in inputs if x.name.startswith("past")]
        self._names = [(x.name, y.name) for x, y in zip(pasts, outputs[1:], strict=True)]
        zeros = (
            np.zeros((1, x.shape[1], room, x.shape[3]), "f2" if "16" in x.type else "f4")
            for x in pasts
        )
        self._empty = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, zeros)]
        self.reset()

    def reset(self) -> None:
        self._caches, self._count, self._binding = self._empty, 0, self._session.io_binding()

    def read(self, tokens: Sequence[int]) -> Array:
        binding, first = self._binding, self._count
        self._count += len(tokens)
        fed = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self._count), np.int64),
            "position_ids": np.arange(first, self._count)[None],
        }
        for name in self._inputs.intersection(fed):
            binding.bind_cpu_input(name, fed[name])
        binding.bind_output("logits")
        if not (self._is_shared and first):
            for (past, present), cache in zip(self._names, self._caches, strict=True):
                binding.bind_ortvalue_input(past, cache)
                if self._is_shared:
                    binding.bind_ortvalue_output(present, cache)
                else:
                    binding.bind_output(present)
        self._session.run_with_iobinding(binding)
        logits, *self._caches = binding.get_outputs()
        return np.array(logits.numpy()[0, -1])


class LlamaCpp:
    def __init__(self, path: Path, room: int) -> None:
        import llama_cpp

        self._library = llama_cpp
        threads = {"n_threads": cores(), "n_threads_batch": cores()}
        # llama.cpp's own programs use flash attention by default, and its Python binding does not.
        self._model = llama_cpp.Llama(
            str(path), n_ctx=room, flash_attn=True, verbose=False, **threads
        )

    def reset(self) -> None:
        self._model.reset()

    def read(self, tokens: Sequence[int]) -> Array:
        self._model.eval(tokens)
        logits = self._library.llama_get_logits_ith(self._model.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._model.n_vocab(),))


class Tinygrad:
    """tinygrad, which continues from its own choice of token and returns only that token.

    It needs release 0.13, since 0.14 lacks a part of the `llm` package.
    """

    def __init__(self, path: Path, room: int, device: Device) -> None:
        os.environ.setdefault("HALF", str(int(device.profile.float16)))
        tinygrad_on(device)
        from tinygrad.llm.model import Transformer

        self._model, _ = Transformer.from_gguf(path, room + 1)

    def reset(self) -> None:
        self._model._cached_tokens = []
        self._tokens: Iterator[int] | None = None

    def read(self, tokens: Sequence[int]) -> Array:
        self._tokens = self._tokens or self._model.generate(list(tokens))
        return np.array(next(self._tokens))


class PyTorch:
    """The model of Transformers, in eager float32 on CUDA."""

    def __init__(self, folder: Path) -> None:
        import torch
        from transformers import AutoModelForCausalLM

        self._torch = torch
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).cuda()

    def reset(self) -> None:
        self._cache = None

    def read(self, tokens: Sequence[int]) -> Array:
        with self._torch.inference_mode():
            ids = self._torch.tensor([tokens], device="cuda")
            result = self._model(ids, past_key_values=self._cache, logits_to_keep=1)
        self._cache = result.past_key_values
        return np.asarray(result.logits[0, -1].cpu())
