"""From a plan, which refers to the graph, to a step of a module, which is plain data."""

from __future__ import annotations

import numpy as np

from gpuacc.backends.opencl.compiler.codegen import arguments, c
from gpuacc.backends.opencl.compiler.packing import Packer
from gpuacc.backends.opencl.compiler.plan import Plan
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import expression
from gpuacc.module.constants import Keep
from gpuacc.module.expressions import Expression
from gpuacc.module.kernels import (
    Access,
    Argument,
    Buffer,
    BufferArgument,
    Dispatch,
    Kernels,
    NumberArgument,
    Port,
    Role,
    SizeArgument,
)
from gpuacc.passes.caches import TIME_AXIS


def link(plan: Plan, backend: str, keep: Keep | None = None) -> Kernels:
    packer = Packer(keep)
    linker, network = _Linker(plan, packer), plan.lowered.network
    inputs = tuple(linker.port(tensor, Role.INPUT) for tensor in network.inputs.values())
    outputs = tuple(linker.port(tensor, Role.OUTPUT) for tensor in network.outputs.values())
    dispatches = tuple(
        Dispatch(k.code, tuple(map(linker.argument, k.arguments)), tuple(map(expression, k.grid)))
        for k in plan.kernels
    )
    packer.finish()
    return Kernels(backend, tuple(linker.buffers), dispatches, inputs, outputs, (*linker.faults,))


class _Linker:
    """Numbers the buffers and the data checks of a plan, as they are asked for."""

    def __init__(self, plan: Plan, packer: Packer) -> None:
        self._packer = packer
        self._lowered, self._slots = plan.lowered, plan.pool.slots
        self._aligned = {plan.lowered.owner(t) for kernel in plan.kernels for t in kernel.aligned}
        needs: list[dict[Expression, None]] = [{} for _ in plan.pool.sizes]
        for tensor, slot in self._slots.items():
            needs[slot][expression(plan.lowered.nbytes(tensor))] = None
        self.buffers = [Buffer(Role.SCRATCH, _largest(list(sizes))) for sizes in needs]
        self.faults: dict[str, int] = {}
        self._numbers: dict[object, int] = {}

    def port(self, tensor: Tensor, role: Role) -> Port:
        lowered, owner = self._lowered, self._lowered.owner(tensor)
        dtype, shape = tensor.info.dtype, [*map(expression, tensor.shape)]
        nbytes = expression(lowered.nbytes(owner))
        if owner in lowered.states:
            shape.insert(TIME_AXIS, shape.pop(0))
            state = Buffer(Role.STATE, nbytes, growing_axis=TIME_AXIS)
            return Port(dtype, tuple(shape), self._number(owner, state))
        is_held = tensor.is_static or owner.is_static or owner in self._numbers
        if role is Role.OUTPUT and is_held:
            return Port(dtype, tuple(shape), self._buffer_of(tensor), is_copy=True)
        lanes = lowered.target.vector_width if owner in self._aligned else 1
        buffer = Buffer(role, nbytes, lanes * dtype.itemsize, self._slots.get(owner))
        return Port(dtype, tuple(shape), self._number(owner, buffer))

    def argument(self, argument: arguments.Argument) -> Argument:
        match argument:
            case Tensor():
                return BufferArgument(self._buffer_of(argument))
            case arguments.Written(tensor, access, offset):
                start = None if offset is None else expression(offset)
                return BufferArgument(self._buffer_of(tensor), access, start)
            case arguments.Image(tensor):
                return BufferArgument(self._constant(tensor, is_image=True))
            case arguments.Viewed(tensor, view):
                return BufferArgument(self._buffer_of(tensor), view=view)
            case arguments.FaultBuffer():
                number = self._number(argument, Buffer(Role.FAULTS, 4))
                return BufferArgument(number, Access.READ | Access.WRITE)
            case arguments.FaultNumber(message):
                return self.argument(np.int32(self.faults.setdefault(message, len(self.faults))))
            case arguments.SizeArgument(size):
                return SizeArgument(expression(size))
        return NumberArgument(c.stored(argument.dtype), argument.tobytes())

    def _buffer_of(self, tensor: Tensor) -> int:
        # A constant that is reshaped to symbolic sizes is not static itself, but its owner is.
        owner = tensor if tensor.is_static else self._lowered.owner(tensor)
        if owner.is_static:
            return self._constant(owner, is_image=False)
        return self._numbers[owner] if owner in self._numbers else self._slots[owner]

    def _constant(self, tensor: Tensor, is_image: bool) -> int:
        if (tensor, is_image) not in self._numbers:
            contents = self._packer.constant(tensor)
            buffer = Buffer(Role.CONSTANT, contents.nbytes, contents=contents, is_image=is_image)
            self._numbers[tensor, is_image] = self._number(buffer, buffer)
        return self._numbers[tensor, is_image]

    def _number(self, key: object, buffer: Buffer) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.buffers)
            self.buffers.append(buffer)
        return self._numbers[key]


def _largest(sizes: list[Expression]) -> Expression:
    fixed = max((size for size in sizes if isinstance(size, int)), default=0)
    varying = [size for size in sizes if not isinstance(size, int)]
    return ("max", fixed, *varying) if varying else fixed
