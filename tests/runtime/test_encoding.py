"""Modules are stored as plain data, and reading one runs no code."""

import json

import ml_dtypes
import numpy as np
import pytest

from gpuacc import Quantization, TensorInfo
from gpuacc.graph.types import Unranked
from gpuacc.module.encoding import Undecodable, decode, encode
from gpuacc.module.kernels import Access, BufferArgument
from gpuacc.runtime.store import PACKAGES


def test_values_come_back_with_their_types():
    value = (
        *(
            None,
            True,
            1,
            -0.0,
            float("inf"),
            2**70,
            "\ud800é",
            b"\0\xff",
            [()],
            {"a": frozenset([1])},
        ),
        *(np.dtype(ml_dtypes.bfloat16), np.float16(0.1), np.arange(6, dtype="i1").reshape(2, 3)),
        TensorInfo((2, None), "int8", Quantization([0.1, 0.2], 3, axis=0)),
        Unranked("bool"),
        BufferArgument(3, Access.READ | Access.WRITE, ("s", 0)),
    )
    assert repr(decode(encode(value), PACKAGES)) == repr(value)


def test_what_is_shared_is_written_once():
    expression = ("s", 0)
    for _ in range(100):
        expression = ("+", expression, expression)
    assert len(encode(expression)) < 3000


@pytest.mark.parametrize(
    "tag",
    [
        "os:system",
        "subprocess:Popen",
        "gpuacc.module.encoding:import_module",
        "gpuacc.module.expressions:Sequence",
        "gpuacc.graph.network:Network",
        "eval",
    ],
)
def test_nothing_but_the_packages_own_data_is_made(tag, tmp_path):
    document = [["scalar", f"touch {tmp_path}/ran"], [tag, [0]]]
    with pytest.raises(Undecodable):
        decode(json.dumps(document).encode(), PACKAGES)
    assert not any(tmp_path.iterdir())
