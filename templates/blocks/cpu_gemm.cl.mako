## Given: the names of unpacking.cl.mako, and a CPU's `BlockTiles` schedule.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/cpu_sums.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%
    assert s.tile == s.panel and bool(s.dot) == bool(p.roundings)
    x = k.inputs[0]
    k.buffer(x, "input")
    rows = c.names("row", s.rows)
%>
// A work-item computes ${s.block} tile(s), each ${s.rows} row(s) by ${s.tile} columns in registers.
// It unpacks the ${p.format.bits}-bit weights to ${"bytes" if p.roundings else "floats"} as it
// goes.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    const int first_vector = ${k.global_id(0)} * ${s.vectors};
    const int block_row = ${k.global_id(1)} * ${s.rows * s.block};
    const int panel = ${k.global_id(0)};
    const int column = 0;
    const int end_row = min(block_row + ${s.rows * s.block}, M);
    for (int first_row = block_row; first_row < end_row; first_row += ${s.rows}) {
        % for i, row in enumerate(rows):
        __global const ${c.stored(k.storage(x))} *${row} =
            input + min(first_row + ${i}, M - 1) * ${x.shape[1]};
        % endfor
        ${sums.multiply(rows, k.storage(x))}
        ${tile.store(unroll=s.rows == 1)}
    }
}
