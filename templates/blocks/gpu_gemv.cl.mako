## Given: the names of gpu_sums.cl.mako; the `norm` before it, if that is fused; and a GPU's
## `BlockTiles` schedule that splits its sums.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    assert s.splits > 1 and s.block == 1 and not p.roundings
    x, across = k.inputs[0], s.panel // 4
    row, dtype = ("staged", np.float32) if s.stages else (k.buffer(x, "input"), k.storage(x))
%>
// A work-group multiplies one row by a panel of ${s.panel} columns of ${p.format.bits}-bit weights.
// ${s.splits} work-items share each sum.
${k.signature}
{
    ${unpacking.declare()}
    const int M = 1;
    const int first_row = 0;
    const int panel = ${k.group_id(0)};
    const int column = modulo(${k.local_id(0)}, ${across}) * 4;
    const int split = quotient(${k.local_id(0)}, ${across});
    % if s.stages:
    ${staging.stage(p.k, norm)}
    % endif
    __local float4 shares[${s.splits}][${across}];
    ${sums.multiply([row], dtype, "split", s.splits)}
    shares[split][column / 4] = sum0_0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0) {
        for (int other = 1; other < ${s.splits}; ++other) sum0_0 += shares[other][column / 4];
        const int first_vector = (panel * PANEL + column) / 4;
        ${tile.store(1)}
    }
}
