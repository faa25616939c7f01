import numpy as np
import pytest

from gpuacc import InputError, layers
from tests.support.cases import U8, Cases
from tests.support.machine import load


def test_slices_and_repeats(backend):
    t = Cases()
    x = t.input((3, 5, 18))
    t.case(layers.StridedSlice((None, -1, 1), (99, 0, None), (2, -2, 1)), x)
    t.case(layers.Slice((1, 0, 2), (2, -1, 16)), t.add(layers.Activation("relu"), x))
    t.case(layers.Reverse((-1, 0)), x)
    t.case(layers.Splitter(2, (16, 0, 2)), x)
    t.case(layers.Tile((2, 1, 3)), t.input((2, 3, 4), "uint8", U8))
    t.case(layers.BroadcastTo((2, 3, 8)), t.input((3, 1), "int64"))
    t.case(layers.Stack(-1), x, x)
    t.check(backend)


def test_shuffles(backend):
    t = Cases()
    x = t.input((6, 4, 6, 8), "uint8", U8)
    t.case(layers.Permute((2, 0, 3, 1)), x)
    t.case(layers.ChannelShuffle(2, axis=2), x)
    t.case(layers.DepthToSpace(2), x)
    t.case(layers.DepthToSpace(2, interleaved=True, layout="NCHW"), x)
    t.case(layers.SpaceToDepth(2), x)
    t.case(layers.SpaceToBatchNd((3, 2), ((1, 1), (0, 2))), x)
    t.case(layers.BatchToSpaceNd((3, 2), ((1, 2), (0, 1)), layout="NCHW"), x)
    t.check(backend)


def test_gathers(backend):
    t = Cases()
    x, places = t.input((2, 5, 17)), t.fed(np.int64([[1, -1, 16], [0, -5, -17]]))
    rows = t.fed(np.int64([[4, -1, 2], [0, -5, -3]]))
    t.case(layers.Gather(1), x, rows)
    t.case(layers.Gather(-1, batch_dims=1), x, places)
    t.case(layers.Gather(), x, t.net.constant(np.int32(1)))
    t.case(layers.GatherNd(), x, places)
    t.case(layers.GatherNd(batch_dims=1), x, t.fed(np.int32([[[3], [4]], [[-1], [0]]])))
    t.case(layers.GatherElements(0), t.input((5, 4), "int8"), rows)
    t.check(backend)


def test_scatters(backend):
    t = Cases()
    indices = t.fed(np.int64([[1, 2], [0, -1], [1, 2], [2, 0], [-3, -90]]))
    for operation, dtype in (("replace", "bool"), ("add", "int8"), ("max", "float32")):
        t.case(
            layers.ScatterNd(operation),
            t.input((3, 90, 17), dtype),
            indices,
            t.input((5, 17), dtype),
        )
    doubled = t.add(layers.ScatterNd("add"), t.input((3, 90)), indices, t.input((5,)))
    t.case(layers.Activation("square"), doubled)
    places = t.fed(t.random.integers(-40, 40, (3, 7, 1)))
    t.case(layers.ScatterNd("add", batch_dims=1), t.input((3, 40, 5)), places, t.input((3, 7, 5)))
    t.check(backend)


def test_an_index_out_of_range_stops_the_run(any_backend):
    t = Cases()
    x = t.fed(np.int32([10, 20, 30]))
    t.case(layers.Gather(), x, t.fed(np.int64([-3])))
    t.case(layers.GatherElements(), x, t.fed(np.int64([2])))
    t.case(layers.GatherNd(), x, t.fed(np.int64([[-1]])))
    t.case(layers.ScatterNd(), x, t.fed(np.int64([[-2]])), t.constant((1,), "int32"))
    model = load(t.net, any_backend)
    for name in ("x1", "x2", "x3", "x4"):
        for index in (3, -4, 2**40, -(2**63)):
            with pytest.raises(InputError, match=r"an index is out of range \[-3, 2\]"):
                model.run(t.feeds | {name: np.full_like(t.feeds[name], index)})
    assert [y[0] for y in model.run(t.feeds).values()] == [10, 30, 30, 10]
