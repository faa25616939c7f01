"""Decoders so small that their right tokens can be read from their text."""

import json

import numpy as np
import onnx

import gpuacc
from tests.support.decoders import END, TEMPLATE, VOCABULARY, byte_tokenizer

_HEADING = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]> decoder '
_CACHE = "float[batch, 1, past, 6] past_key_values.0.key"
_PRESENT = "float[batch, 1, total, 6] present.0.key"


def bigram(table, body="logits = Identity(rows)", inputs="", outputs="", cache=(_CACHE, _PRESENT)):
    """Returns a decoder in which `rows` are the rows of `table` for its tokens, and are cached."""
    (past_type, past), (present_type, present) = (end.rsplit(" ", 1) for end in cache)
    rank = past_type.count(",") + 1
    text = f"""(int64[batch, tokens] input_ids, {past_type} past {inputs})
        => (float[batch, kept, 6] logits, {present_type} present {outputs})
        <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] end = {{9999}}> {{
            rows = Gather(table, input_ids)
            new = {"Unsqueeze(rows, one)" if rank == 4 else "Identity(rows)"}
            present = Concat<axis = -2>(past, new)
            {body}
        }}"""
    model = onnx.parser.parse_model(_HEADING + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table.astype("f4"), "table"))
    return renamed(model, {"past": past, "present": present})


def renamed(model, names):
    """ONNX's text form takes no dots in a name."""
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
    return model


def write(folder, files):
    """Writes ONNX models, JSON documents and texts, by their paths."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, folder / name)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_text(text, "utf-8")
    return folder


def on_cpuref(path, **options):
    return gpuacc.load_language_model(path, backends=["CpuRef"], **options)


def byte_bigram(folder, template=TEMPLATE, special=()):
    """Writes a fast chat model over bytes. The tokens after `END` get the `special` names."""
    table = np.random.default_rng(0).standard_normal((VOCABULARY, VOCABULARY))
    table[:, 127:] -= 20  # It writes ASCII, and ends only when it must.
    sized = [end.replace("6]", f"{VOCABULARY}]") for end in (_CACHE, _PRESENT)]
    model = bigram(table, cache=sized)
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = VOCABULARY
    tokenizer = byte_tokenizer()
    (end,) = added = tokenizer["added_tokens"]
    added += [end | {"id": END + 1 + n, "content": name} for n, name in enumerate(special)]
    files = {
        "model.onnx": model,
        "config.json": {"eos_token_id": END, "max_position_embeddings": 1500},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": template, "eos_token": "<end>"},
    }
    return write(folder, files)
