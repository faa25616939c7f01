"""Feeds seeded mutations of TFLite, ONNX, NNAPI and GGUF models to gpuacc, under a memory cap.

Each must give a model or a `GpuAccError`: never another exception, a crash or a hang. A model that
is read is also planned for a GPU and, if it is small, run on CpuRef. A GGUF model also answers a
message, with its own tokenizer and template. It needs Linux.
"""

from __future__ import annotations

import argparse
import copy
import faulthandler
import random
import resource
import signal
import struct
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

import gpuacc
from gpuacc.backends.opencl import OpenClBackend
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.devices import device_profile
from gpuacc.frontends import open_model
from gpuacc.frontends.nnapi import NnapiSource
from gpuacc.frontends.source import Source
from gpuacc.language import LanguageModel
from gpuacc.language.folder import Folder
from gpuacc.module import control
from gpuacc.runtime.inputs import random_input
from gpuacc.runtime.partition import partition
from gpuacc.runtime.placement import place
from tools import tiny_gguf
from tools.conformance import nnapi
from tools.conformance.onnx import numeric_cases

_FORMATS = ("tflite", "onnx", "nnapi", "gguf")
_MEMORY_CAP, _SECONDS_EACH = 4 * 2**30, 60
_SMALL_BYTES, _SMALL_MULTIPLY_ADDS = 2**22, 2**25
_LARGEST_SEED_BYTES = 64 * 1024
_ODD_NUMBERS = (0, 1, -1, 2, 3, -2, 7, 255, 1000, 65536, 2**31 - 1, -(2**31), 2**40)
_ODD_VALUES: tuple[object, ...] = (
    *_ODD_NUMBERS,
    None,
    "",
    "ADD",
    [],
    [[]],
    {},
    0.5,
    float("nan"),
    float("inf"),
)


class Hang(BaseException):
    """Raised on a timeout. It is not an `Exception`, so gpuacc cannot report it as a bad file."""


def damaged_bytes(content: bytes, chance: random.Random) -> bytes:
    """Damages a file's bytes, mostly small aligned numbers: its offsets, sizes and options."""
    damaged = bytearray(content)
    if chance.random() < 0.05:
        return content[: chance.randrange(len(content))]
    for _ in range(chance.choice((1, 1, 2, 4))):
        tries = [chance.randrange(len(content) // 4) * 4 for _ in range(50)]
        at = next((at for at in tries if content[at + 3] in (0, 255)), tries[0])
        if chance.random() < 0.5:
            damaged[at : at + 4] = (chance.choice(_ODD_NUMBERS) % 2**32).to_bytes(4, "little")
        else:
            damaged[at + chance.randrange(4)] ^= 1 << chance.randrange(8)
    return bytes(damaged)


def damaged_onnx(model: onnx.ModelProto, chance: random.Random) -> bytes:
    """Damages a model, mostly field by field, since few changes to protobuf bytes still parse."""
    if chance.random() < 0.2:
        return damaged_bytes(model.SerializeToString(), chance)
    damaged = copy.deepcopy(model)
    fields = list(_fields_of(damaged))
    names = [value for _, _, value in fields if isinstance(value, str)]
    for message, name, value in chance.sample(fields, chance.choice((1, 1, 2))):
        with suppress(ValueError, TypeError, IndexError):  # Skip changes that protobuf refuses.
            if isinstance(value, int | float | str):
                setattr(
                    message, name, chance.choice(names if isinstance(value, str) else _ODD_NUMBERS)
                )
            elif isinstance(value, bytes):
                setattr(message, name, damaged_bytes(value, chance))
            elif not isinstance(value, Sequence) or chance.random() < 0.2:
                message.ClearField(name)
            elif isinstance(value[0], int | float | str) and chance.random() < 0.7:
                odd = names if isinstance(value[0], str) else _ODD_NUMBERS
                getattr(message, name)[chance.randrange(len(value))] = chance.choice(odd)
            else:
                del getattr(message, name)[chance.randrange(len(value))]
    return damaged.SerializeToString()


def _fields_of(message: Any) -> Iterator[tuple[Any, str, Any]]:
    for field, value in message.ListFields():
        yield message, field.name, value
        if field.message_type:
            for child in value if isinstance(value, Sequence) else [value]:
                yield from _fields_of(child)


def damaged_description(described: Any, chance: random.Random) -> Any:
    """Changes one leaf, or drops one entry, of nested lists and dicts."""
    if not (isinstance(described, dict | list) and described):
        return chance.choice(_ODD_NUMBERS if chance.random() < 0.8 else _ODD_VALUES)
    damaged = copy.copy(described)
    key: Any = chance.choice(list(damaged) if isinstance(damaged, dict) else range(len(damaged)))
    if chance.random() < 0.05:
        del damaged[key]
    else:
        damaged[key] = damaged_description(damaged[key], chance)
    return damaged


def damaged_gguf(chance: random.Random) -> bytes:
    """Damages a model's header: a key's value or type, a tensor's entry, or its bytes."""
    model = tiny_gguf.described(chance)
    part = chance.choice(("keys", "keys", "keys", "tensors", None))
    if part:
        damaged = model | {part: damaged_description(model[part], chance)}
        if part == "keys" and chance.random() < 0.5:  # Lists too get a value of another type.
            odd = {chance.choice([*model["keys"]]): chance.choice((*_ODD_VALUES, [1, 2], ["a"]))}
            damaged = model | {"keys": model["keys"] | odd}
        with suppress(struct.error, TypeError, ValueError, AttributeError):  # GGUF cannot hold it.
            return b"".join(tiny_gguf.encoded(model, damaged))
    header, weights = tiny_gguf.encoded(model, model)
    content = damaged_bytes(header, chance) + weights
    return content[: chance.randrange(len(content))] if chance.random() < 0.1 else content


def from_gguf(chance: random.Random) -> Source:
    """Has a damaged model answer a message, and returns its decoder."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.gguf")).write_bytes(damaged_gguf(chance))
        read = Folder.read(path, bits=chance.choice((None, 4)))
        decoder = read.decoder(cache=False)
        model = LanguageModel.of(read, decoder, gpuacc.load(decoder, backends=["CpuRef"]))
        [*model.generate([{"role": "user", "content": "abc def"}], max_tokens=2, seed=0)]
        return decoder


def exercise(source: Source) -> None:
    infos = {
        name: info.with_shape(source.usual_shapes.get(name) or (n or 1 for n in info.shape))
        for name, info in source.inputs.items()
    }
    shapes = {name: info.shape for name, info in infos.items()}
    model = gpuacc.load(source, backends=["CpuRef"], shapes=shapes)
    if sum(info.nbytes for info in infos.values()) > _SMALL_BYTES:
        return
    inputs = {name: random_input(info) for name, info in infos.items()}
    network = source.build(shapes, inputs)
    nodes = network.live_nodes()
    if max((t.info.nbytes for node in nodes for t in node.outputs), default=0) > _SMALL_BYTES:
        return
    gpu = OpenClBackend("GpuAcc", device_profile("mali-g610"))
    backends = [gpu, *model.backends]
    for part in partition(network, place(network, backends), backends):
        if part.backend == gpu.name and not part.control:
            Plan.of(part.network, gpu.target)
    if sum(node.layer.multiply_adds(node.infos) for node in nodes) < _SMALL_MULTIPLY_ADDS:
        model.run(inputs)


def mutators() -> dict[str, Callable[[random.Random], Source]]:
    files = sorted((nnapi.SAMPLES / "models").glob("*.tflite"))
    tflite = [path.read_bytes() for path in files if path.stat().st_size < 4 * _LARGEST_SEED_BYTES]
    protos = [
        c.model for c in numeric_cases() if c.model and c.model.ByteSize() < _LARGEST_SEED_BYTES
    ]
    vectors = sorted((nnapi.SAMPLES / "nnapi").glob("*.gz"))
    cases = [
        nnapi.read_cases(path) for path in vectors if path.stat().st_size < _LARGEST_SEED_BYTES
    ]

    def from_nnapi(chance: random.Random) -> Source:
        described = chance.choice(chance.choice(cases)).described
        part = chance.choice(("operands",) * 6 + ("operations",) * 2 + ("inputs", "outputs"))
        model = gpuacc.nnapi.Model.from_dict(
            described | {part: damaged_description(described[part], chance)}
        )
        gpuacc.nnapi.Driver(["CpuRef"]).get_supported_operations(model)
        return NnapiSource(model, {i: len(model.operands[i].dimensions) for i in model.inputs})

    return {
        "tflite": lambda chance: open_model(damaged_bytes(chance.choice(tflite), chance)),
        "onnx": lambda chance: open_model(damaged_onnx(chance.choice(protos), chance)),
        "nnapi": from_nnapi,
        "gguf": from_gguf,
    }


def _raise_hang(*_: object) -> None:
    raise Hang


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=28_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first file")
    parser.add_argument("--formats", nargs="+", choices=_FORMATS, default=_FORMATS)
    options = parser.parse_args()
    known = mutators()
    formats = [(name, known[name]) for name in options.formats]
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))
    signal.signal(signal.SIGVTALRM, _raise_hang)
    faulthandler.enable()
    control.MOST_ITERATIONS = 1000  # A damaged loop may never end.
    warnings.simplefilter("ignore")

    outcomes: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        name, mutated = formats[seed % len(formats)]
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_EACH)
        try:
            exercise(mutated(random.Random(seed)))
            outcomes["read"] += 1
        except gpuacc.GpuAccError:
            outcomes["refused"] += 1
        except (Exception, Hang) as error:
            outcomes["failed"] += 1
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "gpuacc" in f.filename
            ]
            where = " < ".join(
                f"{f.filename.split('gpuacc/')[-1]}:{f.lineno}" for f in frames[:-3:-1]
            )
            print(f"seed {seed} ({name}): {where}: {error!r:.200}", flush=True)
    print(", ".join(f"{outcomes[kind]} {kind}" for kind in ("read", "refused", "failed")))
    sys.exit(bool(outcomes["failed"]))


if __name__ == "__main__":
    main()
