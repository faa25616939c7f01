"""Random ONNX graphs whose inputs have open sizes. Every tensor of data has three axes."""

import numpy as np
from onnx import helper

from tests.support.onnx_models import OnnxModel, declared


class RandomGraph(OnnxModel):
    """Each method that starts with `op_` takes a tensor and gives another."""

    def __init__(self, seed, length):
        super().__init__(opset=19, seed=seed)
        one = np.zeros((1, 1, 1), np.float32)
        self.pool = [self.fed(one, ("a", "b", "c")), self.fed(one, ("d", "e", 4))]
        operations = sorted(name for name in dir(self) if name.startswith("op_"))
        # Successive seeds begin with each operation in turn, so that none is left to chance.
        self.used = [
            operations[seed % len(operations)],
            *self.random.choice(operations, length - 1),
        ]
        for name in self.used:
            self.pool.append(getattr(self, name)(self.pick(*self.pool[-2:])))
            self.case("Identity", self.pool[-1])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def axis(self):
        return self.pick(0, 1, 2)

    def ints(self, *values):
        return self.constant(values, np.int64)

    def size(self, x, axis):
        """As a vector of one element."""
        return self.node("Shape", x, start=axis, end=axis + 1)

    def scalar(self, vector):
        return self.node("Squeeze", vector)

    def counted(self, x, axis):
        zero, one = self.constant(0, np.int64), self.constant(1, np.int64)
        return self.node("Range", zero, self.scalar(self.size(x, axis)), one)

    def floats(self, x):
        return self.node("Cast", x, to=1)

    def image(self, x):
        return self.node("Unsqueeze", x, self.ints(1))

    def flat(self, image):
        return self.node("ReduceSum", image, self.ints(1), keepdims=0)

    def body(self, inputs, outputs, *nodes):
        made = [helper.make_node(kind, given, [result]) for result, kind, *given in nodes]
        ends = ([declared(*end) for end in side] for side in (inputs, outputs))
        return helper.make_graph(made, f"body{len(self.graph.node)}", *ends)

    def op_unary(self, x):
        return self.node(self.pick("Relu", "Tanh", "Neg", "Sigmoid"), x)

    def op_transpose(self, x):
        return self.node("Transpose", x, perm=self.random.permutation(3).tolist())

    def op_broadcast(self, x):
        """Valid only where sizes happen to be equal, or 1."""
        return self.node("Add", x, self.node("ReduceSum", self.pool[0], self.ints(0, 2)))

    def op_common_part(self, x):
        other = self.pick(*self.pool)
        ends = self.node("Min", self.node("Shape", x), self.node("Shape", other))
        parts = (self.node("Slice", y, self.ints(0, 0, 0), ends) for y in (x, other))
        return self.node(self.pick("Add", "Mul", "Max"), *parts)

    def op_concat(self, x):
        axis = self.axis()
        head = self.node("Slice", x, self.ints(0), self.ints(self.pick(1, 4, 99)), self.ints(axis))
        return self.node("Concat", self.node("Neg", head), x, axis=axis)

    def op_slice(self, x):
        parts = (1, 99, 1), (-3, 99, 1), (0, -1, 2), (-1, -99, -1), (4, 0, -3), (2, 7, 1)
        start, stop, step = self.pick(*parts)
        return self.node("Slice", x, *map(self.ints, (start, stop, self.axis(), step)))

    def op_slice_by_size(self, x):
        start = self.node(self.pick("Div", "Mod", "Sub"), self.size(x, self.axis()), self.ints(3))
        return self.node("Slice", x, start, self.ints(99), self.ints(self.axis()))

    def op_pad(self, x):
        widths = self.random.integers(0, 2, 6)
        return self.node("Pad", x, self.ints(*widths), mode=self.pick("constant", "edge"))

    def op_pad_to_a_multiple(self, x):
        spare = self.node("Mod", self.node("Neg", self.node("Shape", x)), self.ints(4))
        return self.node("Pad", x, self.node("Concat", self.ints(0, 0, 0), spare, axis=0))

    def op_reshape(self, x):
        return self.node("Reshape", x, self.ints(*self.pick((0, -1, 1), (1, -1, 0), (-1, 1, 2))))

    def op_reshape_by_size(self, x):
        sizes = (self.size(x, int(axis)) for axis in self.random.permutation(3))
        return self.node("Reshape", x, self.node("Concat", *sizes, axis=0), allowzero=1)

    def op_softmax(self, x):
        return self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis())

    def op_reduce(self, x):
        kind = self.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2")
        return self.node("Sub", x, self.node(kind, x, self.ints(*{self.axis(), self.axis()})))

    def op_running_sum(self, x):
        return self.node("CumSum", x, self.constant(self.axis(), np.int64), reverse=self.pick(0, 1))

    def op_products(self, x):
        turned = self.node("Transpose", x, perm=[0, 2, 1])
        return self.node("Tanh", self.node("MatMul", *self.pick((x, turned), (turned, x))))

    def op_dense(self, _):
        return self.node("MatMul", self.pool[1], self.weights(4, self.pick(3, 16, 21)))

    def op_attention(self, _):
        """The mask repeats along an axis whose size is computed, and comes out as 1."""
        x, rest = self.pool[1], self.ints(-1)
        batch, length = self.size(x, 0), self.size(x, 1)
        sizes = self.pick((batch, rest, length), (batch, length, rest))
        totals = self.node("ReduceSum", x, self.ints(2))
        mask = self.node("Reshape", totals, self.node("Concat", *sizes, axis=0))
        scores = self.node("MatMul", x, self.node("Transpose", x, perm=[0, 2, 1]))
        return self.node("MatMul", self.node("Softmax", self.node("Add", scores, mask)), x)

    def op_tile(self, x):
        return self.node("Tile", x, self.ints(*self.random.permutation([1, 1, 2])))

    def op_expand(self, x):
        total = self.node("ReduceMax", x, self.ints(0, 1, 2))
        return self.node("Expand", self.node("Tanh", total), self.node("Shape", self.pool[0]))

    def op_positions(self, x):
        return self.node("Add", x, self.node("Sin", self.floats(self.counted(x, 2))))

    def op_mask(self, x):
        ones = self.node("Exp", self.node("ConstantOfShape", self.node("Shape", x)))
        return self.node("Mul", x, self.node("Trilu", ones, upper=self.pick(0, 1)))

    def op_gather(self, x):
        axis = self.axis()
        backwards = self.node("Sub", self.ints(-1), self.counted(x, axis))
        return self.node("Gather", x, self.pick(backwards, self.ints(-1, 0)), axis=axis)

    def op_scale_by_size(self, x):
        size = self.floats(self.node("Add", self.size(x, self.axis()), self.ints(1)))
        return self.node("Div", x, self.node("Sqrt", size))

    def op_choose_by_size(self, x):
        other = self.pick(self.ints(4), self.size(self.pool[1], 1))
        test = self.node(self.pick("Equal", "Less"), self.size(x, self.axis()), other)
        return self.node("Where", test, x, self.node("Neg", x))

    def op_convolution(self, x):
        padding = self.pick({"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}, {"pads": [2, 0, 0, 2]})
        strides = [self.pick(1, 2), self.pick(1, 2, 3)]
        y = self.node("Conv", self.image(x), self.weights(8, 1, 3, 3), strides=strides, **padding)
        return self.flat(self.node("Conv", y, self.weights(8, 1, 3, 3), pads=[1] * 4, group=8))

    def op_transposed_convolution(self, x):
        weights = self.weights(1, 2, 3, 2)
        return self.flat(self.node("ConvTranspose", self.image(x), weights, strides=[2, 2]))

    def op_pool(self, x):
        kind, options = self.pick("MaxPool", "AveragePool"), {"ceil_mode": self.pick(0, 1)}
        options |= {"kernel_shape": [3, 3], "strides": [2, self.pick(1, 2)], "pads": [1] * 4}
        return self.flat(self.node(kind, self.image(x), **options))

    def op_resize(self, x):
        scales = self.constant([1, 1, 2, self.pick(1, 2, 1.5)], np.float32)
        mode = self.pick("nearest", "linear")
        return self.flat(self.node("Resize", self.image(x), "", scales, mode=mode))

    def op_resize_to_sizes(self, x):
        image, rule = self.image(x), self.pick("half_pixel", "align_corners", "asymmetric")
        sizes = self.node("Add", self.node("Shape", image), self.ints(0, 0, 3, 1))
        options = {"mode": "linear", "coordinate_transformation_mode": rule}
        return self.flat(self.node("Resize", image, "", "", sizes, **options))

    def op_largest(self, x):
        axis, name = self.axis(), f"top{len(self.graph.node)}"
        count = self.node("Min", self.size(x, axis), self.ints(3))
        self.graph.node.append(helper.make_node("TopK", [x, count], [name, name + "i"], axis=axis))
        return name

    def op_size_from_data(self, _):
        x = self.pool[1]
        totals = self.node("ReduceSum", x, self.ints(0, 2), keepdims=0)
        return self.node("Compress", x, self.node("Less", totals, self.constant(0, "f4")), axis=1)

    def op_branch(self, x):
        by_size = self.node("Less", self.size(x, self.axis()), self.ints(4))
        total = self.node("ReduceSum", self.pool[0], keepdims=0)
        test = self.pick(self.scalar(by_size), self.node("Less", total, self.constant(0, "f4")))
        y, z, twice = f"then{len(self.pool)}", f"else{len(self.pool)}", self.ints(1, 2, 1)
        then = self.body([], [(y, "f4", None)], (y, "Tile", x, twice))
        otherwise = self.body([], [(z, "f4", None)], (z, "Neg", x))
        return self.node("If", test, then_branch=then, else_branch=otherwise)

    def op_loop(self, x):
        i, go, on, y, t, z = (f"{name}{len(self.pool)}" for name in ("i", "go", "on", *"ytz"))
        inputs = (i, "i8", ()), (go, "?", ()), (y, "f4", None)
        nodes = (on, "Identity", go), (t, "Tanh", y), (z, "Add", t, x)
        body = self.body(inputs, [(on, "?", ()), (z, "f4", None)], *nodes)
        return self.node("Loop", self.scalar(self.size(x, self.axis())), "", x, body=body)

    def op_recurrent(self, _):
        kind, gates = self.pick(("LSTM", 4), ("GRU", 3))
        weights = self.weights(1, gates * 5, 4), self.constant(np.eye(gates * 5, 5)[None], "f4")
        return self.flat(self.node(kind, self.pool[1], *weights, hidden_size=5))
