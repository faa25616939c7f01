"""The rotary embedding as an injective op, so that attention computes it as it reads."""

from __future__ import annotations

from gpuacc.backends.opencl.compiler.codegen import Site, c, emit, lanes
from gpuacc.backends.opencl.compiler.codegen.block import LanesDiverge
from gpuacc.backends.opencl.compiler.codegen.index import broadcast
from gpuacc.layers import RotaryEmbedding


@emit.register
def _(layer: RotaryEmbedding, site: Site) -> str:
    (x, cosines, _), width = site.node.infos, site.width
    channels, turning = int(x.shape[-1]), int(cosines.shape[-1])
    row, channel = divmod(site.index, channels)
    first, span = channel.at_lane(0), turning if layer.interleaved else turning // 2
    is_whole = channel.is_contiguous and first.is_multiple_of(width) and span % width == 0
    if width > 1 and not is_whole:
        raise LanesDiverge
    at, vector = site.block.text(first), c.register(x.dtype, width)
    own, result = site.read(0, site.index), site.block.new_name()
    site.block.lines.append(f"{vector} {result} = {own};")
    with site.block.scope(f"if ({at} < {turning})" if turning < channels else ""):
        if layer.interleaved and width > 1:
            swapped = "".join(f"{lane ^ 1:x}" for lane in range(width))
            other = f"{own}.s{swapped} * ({vector})({', '.join(['-1, 1'] * (width // 2))})"
        else:
            place = f"({at}) ^ 1" if layer.interleaved else f"modulo({at} + {span}, {turning})"
            partner = site.coordinate(f"({place}) / {width}", turning // width) * width
            value = site.read(0, row * channels + partner + lanes(width))
            other = f"({at} < ({place}) ? -{value} : {value})"
        entry = broadcast(row, x.shape[:-1], cosines.shape[:-1]) * turning + channel
        cosine, sine = site.read(1, entry), site.read(2, entry)
        site.block.lines.append(f"{result} = {own} * {cosine} + {other} * {sine};")
    return result
