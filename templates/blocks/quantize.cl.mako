## Given: the `BlockProduct` as `p`, the `lanes` of the vectors that it reads, and a `Grid`.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%
    assert s.width == 1 and 16 % lanes == 0
    pieces, parts = p.slice // 16, c.names("part", 16 // lanes)
    # As an argument, the bound keeps a GPU from holding the whole slice in registers.
    bound = k.argument("pieces", pieces) if s.group else pieces
%>
// A work-item quantizes slices of ${p.slice} values to signed bytes, each with a scale and a total.
${k.signature}
{
    <%grid:each_vector rows="${p.m}" columns="${p.slices}" args="row, column, width">
    <%
        first = row * p.k + column * p.slice + ix.variable("piece", pieces) * 16
        place = (row // p.band * p.slices + column) * p.line + row % p.band
    %>
    __global int *quantized = output + (${k.first(place)});
    <%unpacking:quantize_slice to="quantized" pieces="${bound}">
    % for n, part in enumerate(parts):
    ${k.read(part, k.inputs[0], first + n * lanes + ix.lanes(lanes), lanes)}
    % endfor
    const float16 x = ${c.vector("float16", parts)};
    </%unpacking:quantize_slice>
    </%grid:each_vector>
}
