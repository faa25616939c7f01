"""Plants faults in the source of kernels, as a bad driver or a bad template would."""

import hashlib
from dataclasses import replace

from gpuacc.backends.opencl.compiler.codegen.writer import KernelWriter


def plant(monkeypatch, layer, spoil):
    """`spoil` changes the source of each kernel that does the work of `layer`."""
    plant_where(monkeypatch, lambda k: layer in k.origins and not k.name.startswith("map"), spoil)


def plant_where(monkeypatch, is_target, spoil):
    render = KernelWriter.kernel

    def faulty(self, *arguments):
        kernel = render(self, *arguments)
        if not is_target(kernel):
            return kernel
        source = spoil(kernel.source)
        assert source != kernel.source
        name = f"faulty_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
        return replace(kernel, name=name, source=source.replace(kernel.name, name))

    monkeypatch.setattr(KernelWriter, "kernel", faulty)


def idle(source):
    """Makes a kernel that computes nothing."""
    return source.replace(")\n{\n", ")\n{\nreturn;\n")


def unbuildable(source):
    return source + "#error too complex\n"


def at_element(index, statement):
    """Runs `statement` after the store of the vector that starts at `index`."""

    def spoil(source):
        lines = []
        for line in source.splitlines():
            lines.append(line)
            if "output + (" in line:
                place = line[line.index("output + (") + len("output + ") :]
                lines.append(f"if ({_bracketed(place)} == {index}) {{ {statement} }}")
        return "\n".join(lines)

    return spoil


def _bracketed(text):
    depth = 0
    for end, character in enumerate(text, 1):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[:end]


RELU = """
import numpy, gpuacc
from tests.support.machine import load
net = gpuacc.Network()
net.output("y", net.add(gpuacc.layers.Activation("relu"), net.input("x", gpuacc.TensorInfo([2]))))
model, x = load(net, "CpuAcc"), numpy.float32([-1, 2])
print(model.run(x)["y"], flush=True)
"""
"""A script that loads and runs one kernel, and prints [0. 2.]."""
