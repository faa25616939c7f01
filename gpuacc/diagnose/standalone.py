"""Replays the OpenCL kernel in this folder, and checks its output. Needs pyopencl and NumPy.

    python replay.py [PART OF A DEVICE'S NAME]

The default is the device in device.json. Exits with 1 if the output is wrong.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

HERE = Path(__file__).parent


def view_of(buffer: Any, texels: Any, sides: Any, pitch: int) -> Any:
    """Returns a 1D or 2D image that shares a buffer's memory."""
    layout, kinds = cl.ImageDescriptor(), cl.mem_object_type
    layout.image_type = kinds.IMAGE2D if len(sides) == 2 else kinds.IMAGE1D_BUFFER
    layout.shape, layout.pitches, layout.buffer = tuple(sides), (pitch, 0), buffer
    layout.num_mip_levels = layout.num_samples = 0
    return cl.Image(buffer.context, cl.mem_flags.READ_ONLY, texels, desc=layout)


def run(device: Any, case: dict[str, Any]) -> Any:
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    program = cl.Program(context, (HERE / "kernel.cl").read_text()).build(case["build_options"])
    arrays = dict(np.load(HERE / "inputs.npz"))
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = {name: cl.Buffer(context, flags, hostbuf=array) for name, array in arrays.items()}

    def argument(each: dict[str, Any]) -> Any:
        if "value" in each:
            return np.dtype(each["type"]).type(each["value"])
        if "image" not in each:
            return buffers[each["buffer"]]
        texels = cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, each["image"]))
        if "view" in each:
            return view_of(buffers[each["buffer"]], texels, each["view"], each["pitch"])
        matrix = arrays[each["buffer"]]
        sides = matrix.shape[1] // 4, matrix.shape[0]
        return cl.create_image(context, flags, texels, sides, hostbuf=matrix)

    for launch in case["launches"]:
        arguments = []
        for each in launch["arguments"]:
            arguments.append(argument(each))
            if "offset" in each:
                arguments.append(np.int32(each["offset"]))
        kernel = cl.Kernel(program, launch["kernel"])
        kernel(queue, launch["global_size"], launch["local_size"], *arguments).wait()
    output = arrays["output"]
    cl.enqueue_copy(queue, output, buffers["output"])
    # The result may be a part of a larger tensor.
    runs = case["output_runs"]
    output = output.reshape(-1, runs["pitch"])[:, runs["offset"] :][:, : runs["length"]].ravel()
    if case["output_type"] == "bfloat16":
        return (output.astype(np.uint32) << 16).view(np.float32)
    return output


def wrong_elements(actual: Any, expected: Any, tolerance: dict[str, float]) -> Any:
    a, e = actual.astype(np.float64), expected.astype(np.float64)
    allowed = tolerance["steps"]
    if expected.dtype.kind == "f":
        sizes = np.where(np.isfinite(e), np.abs(e), 0)
        allowed = tolerance["relative"] * (sizes + np.sqrt(np.mean(sizes**2)))
    with np.errstate(invalid="ignore"):
        right = (a == e) | (np.isnan(a) & np.isnan(e)) | (np.abs(a - e) <= allowed)
    return np.flatnonzero(~right)


def main() -> int:
    case, seen_on = (json.loads((HERE / f"{name}.json").read_text()) for name in ("case", "device"))
    wanted = sys.argv[1] if len(sys.argv) > 1 else seen_on["name"]
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    device = next((d for d in devices if wanted.lower() in d.name.lower()), None)
    if device is None:
        print(f"No device is named {wanted!r}. There are: {[d.name for d in devices]}")
        return 2
    actual, expected = run(device, case), np.load(HERE / "expected.npy")
    wrong = wrong_elements(actual, expected, case["tolerance"])
    print(f"{device.name}: {wrong.size} of {expected.size} elements are wrong")
    for index in wrong[:10]:
        print(f"  output[{index}] is {actual[index]}, and should be {expected[index]}")
    return int(wrong.size > 0)


if __name__ == "__main__":
    sys.exit(main())
