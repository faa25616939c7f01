"""The parts of `make platforms` and `make arm-cycles` that need no emulator."""

import numpy as np

import gpuacc
from tools.platforms import cycles, samples

LISTING = """
0000000000000100 <gemm_item>:
     100:      \tmovi\tv0.2d, #0000000000000000
     104:      \tldr\tq1, [x0], #0x10
     108:      \tldr\ts2, [sp, #0x20]
     10c:      \tsdot\tv0.4s, v1.16b, v2.4b[0]
     110:      \tsmmla\tv3.4s, v1.16b, v2.16b
     114:      \tb.eq\t0x124 <gemm_item+0x24>
     118:      \tsubs\tx1, x1, #0x1             // =1
     11c:      \tb.ne\t0x104 <gemm_item+0x4>
     120:      \tcbnz\tw2, 0x100 <gemm_item>
     124:      \tb\t0x128 <gemm_item+0x28>
"""


def test_only_an_innermost_loop_is_counted():
    [loop] = cycles.inner_loops(LISTING)
    assert (loop.multiply_adds(is_float=False), loop.spills) == (48, 1)
    assert loop.assembly.splitlines()[-2:] == ["subs x1, x1, #0x1", "b.ne loop"]


def test_the_tiny_decoder_gives_its_answer(tmp_path):
    samples.write_decoder(tmp_path)
    model = gpuacc.load_language_model(tmp_path, backends=["CpuRef"], bits=4)
    answer = model.generate([{"role": "user", "content": samples.PROMPT}])
    assert "".join(answer).strip() == samples.ANSWER


def test_the_8_bit_networks_results_spread_and_seldom_saturate(tmp_path):
    samples.write_network(tmp_path / "network.onnx", tmp_path / "image.npy")
    model = gpuacc.load(tmp_path / "network.onnx", backends=["CpuRef"])
    features = model.run(np.load(tmp_path / "image.npy"))["features"]
    assert len(np.unique(features)) > 50
    assert np.isin(features, (0, 255)).mean() < 0.05
