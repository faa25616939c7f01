"""Plants faults in the source of kernels, as a bad driver or a bad template would."""

import hashlib
from dataclasses import replace

from gpuacc.backends.opencl.codegen.writer import KernelWriter


def plant(monkeypatch, layer, spoil):
    """`spoil` changes the source of each kernel that does the work of `layer`."""
    render = KernelWriter.render

    def faulty(self, *arguments):
        kernel = render(self, *arguments)
        if layer not in kernel.origins or kernel.name.startswith("map"):
            return kernel
        source = spoil(kernel.source)
        assert source != kernel.source
        name = f"faulty_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
        return replace(kernel, name=name, source=source.replace(kernel.name, name))

    monkeypatch.setattr(KernelWriter, "render", faulty)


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
