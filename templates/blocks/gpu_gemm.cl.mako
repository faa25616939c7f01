## Given: the names of gpu_sums.cl.mako, and a GPU's `BlockTiles` schedule.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    assert s.block == 1
    x, (_, _, *shared) = k.inputs[0], s.work_group
    k.buffer(x, "input")
    rows = c.names("row", s.rows)
%>
<%def name="multiply(*share)">
% for i, row in enumerate(rows):
__global const ${c.stored(k.storage(x))} *${row} =
    input + min(first_row + ${i}, M - 1) * ${x.shape[1]};
% endfor
${sums.multiply(rows, k.storage(x), *share)}
</%def>
// A work-item holds ${s.rows} row(s) by four columns in registers.
// It unpacks the ${p.format.bits}-bit weights to ${"bytes" if p.roundings else "floats"} as it
// goes.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    const int first_vector = ${k.global_id(0)};
    const int first_row = ${k.global_id(1)} * ${s.rows};
    const int column = modulo(first_vector, ${s.panel // 4}) * 4;
    % if shared:
    // ${shared[0]} work-items share each sum. Those past the end repeat the last panel, so that
    // they reach the barrier.
    const int panel = min(quotient(first_vector, ${s.panel // 4}), (N - 1) / PANEL);
    const int split = ${k.local_id(2)};
    ${multiply("split", *shared)}
    ${tile.merge_and_store(1, k.argument("splits", *shared))}
    % else:
    const int panel = quotient(first_vector, ${s.panel // 4});
    if (panel * PANEL >= N || first_row >= M) return;
    ${multiply()}
    ${tile.store(1)}
    % endif
}
