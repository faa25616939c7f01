## Given: the names of gpu_sums.cl.mako, and a GPU's `BlockTiles` schedule.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    assert s.block == 1 and (p.band % s.rows == 0 or not p.roundings)
    _, _, *shared = s.work_group
    k.buffer(k.inputs[0], "input")
%>
// A work-item holds ${s.rows} row(s) by four columns in registers.
// It unpacks the ${p.format.bits}-bit weights as it goes.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    const int first_vector = ${k.global_id(0)};
    const int first_row = ${k.global_id(1)} * ${s.rows};
    ${sums.locate("first_vector")}
    ${unpacking.clear("float", "sum", s.rows)}
    % if shared:
    // ${shared[0]} work-items share each sum. Those past the end repeat the first rows.
    const int split = ${k.local_id(2)};
    const int own_row = first_row < M ? first_row : 0;
    ${sums.multiply(reading.global_rows("own_row"), "split", *shared)}
    ${tile.merge_and_store(1, k.argument("splits", *shared))}
    % else:
    if (first_vector * 4 >= N || first_row >= M) return;
    ${sums.multiply(reading.global_rows("first_row"))}
    ${tile.store(1)}
    % endif
}
