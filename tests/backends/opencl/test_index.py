"""The index algebra, against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuacc.backends.opencl.compiler.codegen.index import lanes, strided, strides_of, variable


def evaluated(index, **variables):
    functions = {"quotient": lambda a, b: a // b, "modulo": lambda a, b: a % b}
    return eval(index.render(str), functions | variables)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_chains_of_views_address_what_numpy_does(data):
    sizes = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6, 8]), min_size=1, max_size=4))
    count = int(np.prod(sizes))
    width = data.draw(st.sampled_from([w for w in (1, 2, 4) if count % w == 0]))
    index, expected = variable("i", count // width) * width + lanes(width), np.arange(count)
    for _ in range(3):
        shape = data.draw(st.permutations(sizes))
        order = data.draw(st.permutations(range(len(shape))))
        view = np.arange(count).reshape(shape).transpose(order)
        strides = [strides_of(tuple(shape))[axis] for axis in order]
        if data.draw(st.booleans()):
            start, view = (view.shape[0] - 1) * strides[0], view[::-1]
            index = strided(index, view.shape, [-strides[0], *strides[1:]]) + start
        else:
            index = strided(index, view.shape, strides)
        expected = view.ravel()[expected]
    by_lane = expected.reshape(-1, width)
    for lane in range(width):
        assert np.all(
            evaluated(index.at_lane(lane), i=np.arange(count // width)) == by_lane[:, lane]
        )
    if width > 1 and index.lane_stride is not None:
        assert np.all(np.diff(by_lane) == index.lane_stride)


def test_lanes_stay_neighbours_when_the_last_axis_stays_last():
    flat = variable("i", 2 * 3 * 4) * 4 + lanes(4)
    assert strided(flat, (2, 3, 16), (16, 32, 1)).lane_stride == 1
    assert strided(flat, (16, 6), (1, 16)).lane_stride is None
