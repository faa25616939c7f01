"""Small language models with random weights, as the two usual exporters write them."""

import json

import numpy as np

from tests.support.onnx_models import OnnxModel, declared, onnx_runtime_outputs

LAYERS, HEADS, GROUPS, DEPTH, HIDDEN, VOCABULARY, CONTEXT = 2, 4, 2, 16, 64, 288, 700
END = 256
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}answer:"
CONTRIB = {"domain": "com.microsoft"}


class Decoder(OnnxModel):
    """A decoder as Optimum writes it, or with `is_fused` as the genai builder does in 4 bits."""

    def __init__(self, is_fused, accuracy_level=0):
        super().__init__()
        self.is_fused, self._accuracy = is_fused, accuracy_level
        self._declare("input_ids", "int64", ["batch", "tokens"])
        self._declare("attention_mask", "int64", ["batch", "total"])
        if not is_fused:
            self._declare("position_ids", "int64", ["batch", "tokens"])
        angles = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, DEPTH // 2))
        self.tables = [self.constant(f(angles), "f4") for f in (np.cos, np.sin)]
        self.graph.output.append(declared("logits", "float32", ["batch", "tokens", VOCABULARY]))
        table = self.random.standard_normal((VOCABULARY, HIDDEN)).astype("f4")
        x = self.node("Gather", self.constant(table), "input_ids")
        for layer in range(LAYERS):
            x = self.node("Add", x, self._product(self._attention(self._normalized(x), layer)))
            normalized = self._normalized(x)
            gate, up = (self._product(normalized, 96) for _ in range(2))
            gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            x = self.node("Add", x, self._product(gated, HIDDEN, 96))
        tied = self.constant(table.T.copy())
        self._named("logits", self.node("MatMul", self._product(self._normalized(x)), tied))

    def write(self, folder):
        (folder / "model.onnx").write_bytes(self.content())
        config = {"eos_token_id": END, "max_position_embeddings": CONTEXT}
        if self.is_fused:
            config = {"model": {"eos_token_id": [END], "context_length": CONTEXT}}
        name = "genai_config.json" if self.is_fused else "config.json"
        (folder / name).write_text(json.dumps(config))
        settings = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
        return folder

    def first_feeds(self, ids):
        ids = np.array([ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feeds |= {} if self.is_fused else {"position_ids": np.arange(ids.size)[None]}
        empty = np.zeros((1, GROUPS, 0, DEPTH), "f4")
        return feeds | {x.name: empty for x in self.graph.input if x.name.startswith("past")}

    def expected(self, ids):
        """Returns ONNX Runtime's logits for each position, from one pass with an empty cache."""
        return onnx_runtime_outputs(self.content(), self.first_feeds(ids))[0][0]

    def _declare(self, name, dtype, shape):
        self.graph.input.append(declared(name, dtype, shape))
        return name

    def _named(self, name, result):
        (node,) = (node for node in self.graph.node if result in node.output)
        node.output[list(node.output).index(result)] = name
        return name

    def _integers(self, *values):
        return self.constant(values, "int64")

    def _product(self, x, units=HIDDEN, depth=HIDDEN):
        if not self.is_fused:
            weights = self.random.standard_normal((depth, units)) / depth**0.5
            return self.node("MatMul", x, self.constant(weights, "f4"))
        packed = self.constant(self.random.integers(0, 256, (units, depth // 32, 16)), "u1")
        scales = self.constant(self.random.uniform(-0.04, 0.04, units * depth // 32), "f4")
        sizes = {"K": depth, "N": units, "block_size": 32, "accuracy_level": self._accuracy}
        return self.node("MatMulNBits", x, packed, scales, **sizes, **CONTRIB)

    def _normalized(self, x):
        gain = self.constant(self.random.uniform(0.5, 1.5, HIDDEN), "f4")
        if self.is_fused:
            return self.node("SimplifiedLayerNormalization", x, gain)
        power = self.node(
            "ReduceMean", self.node("Pow", x, self.constant(2, "f4")), self._integers(-1)
        )
        root = self.node("Sqrt", self.node("Add", power, self.constant(1e-5, "f4")))
        return self.node(
            "Mul", gain, self.node("Mul", x, self.node("Div", self.constant(1, "f4"), root))
        )

    def _attention(self, x, layer):
        q, k, v = (self._product(x, heads * DEPTH) for heads in (HEADS, GROUPS, GROUPS))
        shape, parts = ["batch", GROUPS, "past", DEPTH], ("key", "value")
        pasts = [self._declare(f"past_key_values.{layer}.{part}", "f4", shape) for part in parts]
        presents = [f"present.{layer}.{part}" for part in parts]
        self.graph.output.extend(
            declared(n, "f4", ["batch", GROUPS, "total", DEPTH]) for n in presents
        )
        total = self.node("Gather", self.node("Shape", "attention_mask"), self.constant(1))
        if not self.is_fused:
            return self._spelled_out(q, k, v, pasts, presents, total)
        counts = self.node("ReduceSum", "attention_mask", self._integers(1), keepdims=0)
        lasts = self.node("Sub", counts, self._integers(1))
        lengths = (self.node("Cast", size, to=6) for size in (lasts, total))
        options = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1, **CONTRIB}
        y = self.node("GroupQueryAttention", q, k, v, *pasts, *lengths, *self.tables, **options)
        self.graph.node[-1].output.extend(presents)
        return y

    def _spelled_out(self, q, k, v, pasts, presents, total):
        node, integers = self.node, self._integers
        q, k, v = (
            node("Transpose", node("Reshape", x, integers(0, 0, -1, DEPTH)), perm=(0, 2, 1, 3))
            for x in (q, k, v)
        )
        halves = (node("Gather", table, "position_ids") for table in self.tables)
        cos, sin = (node("Unsqueeze", node("Concat", h, h, axis=-1), integers(1)) for h in halves)

        def rotated(x):
            ends = ((0, DEPTH // 2), (DEPTH // 2, 2**62))
            low, high = (node("Slice", x, integers(a), integers(b), integers(-1)) for a, b in ends)
            crossed = node("Concat", node("Neg", high), low, axis=-1)
            return node("Add", node("Mul", x, cos), node("Mul", crossed, sin))

        def repeated(past, new, present):
            cache = self._named(present, node("Concat", past, new, axis=-2))
            spread = node(
                "Expand", node("Unsqueeze", cache, integers(2)), integers(HEADS // GROUPS, 1, 1)
            )
            return node("Reshape", spread, integers(0, HEADS, -1, DEPTH))

        k, v = map(repeated, pasts, (rotated(k), v), presents)
        operands = rotated(q), node("Transpose", k, perm=(0, 1, 3, 2))
        scores = node(
            "MatMul", *(node("Mul", x, self.constant(DEPTH**-0.25, "f4")) for x in operands)
        )
        keys = node("Range", self.constant(0), total, self.constant(1))
        is_seen = node("LessOrEqual", keys, node("Unsqueeze", "position_ids", integers(1, 3)))
        mask = node("Where", is_seen, self.constant(0, "f4"), self.constant(-np.inf, "f4"))
        weights = node("Softmax", node("Add", scores, mask), axis=-1)
        weights = node("Where", node("IsNaN", weights), self.constant(0, "f4"), weights)
        heads = node("Transpose", node("MatMul", weights, v), perm=(0, 2, 1, 3))
        return node("Reshape", heads, integers(0, 0, -1))


def byte_tokenizer():
    """Returns a tokenizer whose token n is byte n, so that a character may take several tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {chr(b): b for b in printable} | {chr(256 + n): b for n, b in enumerate(others)}
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": END, "content": "<end>", "special": True, **flags}],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": letters, "merges": []},
    }
