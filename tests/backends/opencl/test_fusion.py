import numpy as np

from gpuacc.backends.opencl.compiler.memory import share_buffers
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.backends.opencl.compiler.target import Target
from gpuacc.layers import (
    Activation,
    BatchNormalization,
    Concat,
    Convolution2d,
    ElementwiseBinary,
    FullyConnected,
    Pad,
    Pooling2d,
    Reshape,
)
from tests.support.cases import Cases
from tests.support.machine import gpu_profile


def planned(network, **limits):
    return Plan.of(network, Target(gpu_profile(**limits), for_cpu=False))


def test_a_residual_block_is_one_kernel(backend):
    t = Cases()
    x = t.input((1, 6, 6, 8))
    padded = t.add(Pad(((0, 0), (1, 1), (1, 1), (0, 0))), x, name="pad")
    y = t.add(Convolution2d(), padded, t.constant((8, 3, 3, 8)), name="conv")
    statistics = [t.net.constant(t.random.uniform(0.5, 2, 8).astype(np.float32)) for _ in range(4)]
    y = t.add(
        ElementwiseBinary("add"),
        t.add(BatchNormalization(), y, *statistics, name="norm"),
        x,
        name="add",
    )
    t.case(ElementwiseBinary("mul"), y, t.add(Activation("sigmoid"), y, name="gate"))
    assert t.check(backend).launches == 1
    (kernel,) = planned(t.net).kernels
    assert kernel.origins == ("pad", "conv", "norm", "add", "gate", "ElementwiseBinary")


def test_scaling_is_not_folded_into_a_result_that_is_read_twice(backend):
    t = Cases()
    y = t.case(Convolution2d(), t.input((1, 4, 4, 4)), t.constant((4, 1, 1, 4)))
    t.case(ElementwiseBinary("mul"), y, t.constant((4,)))
    t.check(backend)


def test_only_the_input_of_an_nchw_network_is_transposed(backend):
    t = Cases()
    a = t.add(Convolution2d(layout="NCHW"), t.input((2, 3, 8, 8)), t.constant((4, 3, 3, 3)))
    a = t.add(ElementwiseBinary("add"), t.add(Activation("relu"), a), t.constant((4, 1, 1)))
    b = t.add(Convolution2d(layout="NCHW"), a, t.constant((4, 4, 1, 1)))
    pooled = t.add(Pooling2d("max", (2, 2), stride=(2, 2), layout="NCHW"), t.add(Concat(1), a, b))
    t.case(FullyConnected(), t.add(Reshape((2, -1)), pooled), t.constant((5, 72)))
    t.check(backend)
    kinds = [node.layer.kind for node in planned(t.net).lowered.network.live_nodes()]
    assert kinds.count("Transpose") == 1


def test_fusion_respects_the_limit_on_arguments():
    t = Cases()
    total = t.input((8,))
    for _ in range(100):
        total = t.add(ElementwiseBinary("add"), total, t.input((8,)))
    t.case(Activation("relu"), total)
    for limit in (256, 1024):
        kernels = planned(t.net, max_parameter_size=limit).kernels
        assert max(8 * len(kernel.arguments) for kernel in kernels) <= limit
        assert len(kernels) <= 10_000 / limit


def test_buffers_are_reused_by_lifetime():
    t = Cases()
    x = t.input((1, 8, 8, 4))
    for _ in range(10):
        x = t.add(Convolution2d(), x, t.constant((4, 1, 1, 4)))
    t.case(Activation("relu"), x)
    plan = planned(t.net)
    assert plan.pool.sizes == (x.info.nbytes,) * 2
    assert len({kernel.source for kernel in plan.kernels[:-1]}) == 1


def test_names_never_reach_the_source():
    t = Cases()
    x = t.net.input('*/ ${hostile} "', t.constant((4,)).info)
    t.net.output("hostile", t.add(Activation("relu"), x, name="*/ hostile"))
    assert "hostile" not in planned(t.net).kernels[0].source


def test_a_small_tensor_with_a_long_life_holds_no_large_buffer():
    steps = [step for n in range(9) for step in ([f"wide {n}"], [f"kept {n}"])]
    steps.append([f"kept {n}" for n in range(9)])
    pool = share_buffers(steps, lambda name: 1000 if "wide" in name else 1)
    assert sum(pool.sizes) <= 1009
    assert len({pool.slots[name] for name in steps[-1]}) == 9
