## Given: the names of gpu_sums.cl.mako; the `norm` before it, if that is fused; and a GPU's
## `BlockTiles` schedule that splits its sums.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    across, pieces = s.block * s.panel // 4, p.slice // 16
    assert s.splits > 1 and s.work_group == (across * s.splits, 1)
    if s.stages:
        staged = "quantized" if p.roundings else "staged"
        rows = reading.local_rows("%s + slice * %d" % (staged, p.line), p.line)
    else:
        k.buffer(k.inputs[0], "input")
        rows = reading.global_rows("first_row")
%>
// A work-group multiplies one row by ${4 * across} columns of ${p.format.bits}-bit weights.
// A work-item takes four columns, and ${s.splits} work-items share each sum.
${k.signature}
{
    ${unpacking.declare()}
    const int M = 1;
    const int first_row = 0;
    const int seat = modulo(${k.local_id(0)}, ${across});
    const int split = quotient(${k.local_id(0)}, ${across});
    const int first_vector = ${k.group_id(0)} * ${across} + seat;
    % if s.stages:
    ${staging.stage(p.k, norm, "float16" if p.halves else "float32")}
    % endif
    % if s.stages and p.roundings:
    // The work-group quantizes the row.
    __local int quantized[${p.slices * p.line}] __attribute__((aligned(16)));
    for (int slice = item; slice < SLICES; slice += ${s.items_per_row}) {
        __local int *to = quantized + slice * ${p.line};
        <%call expr="unpacking.quantize_slice('to', k.argument('pieces', pieces))">
        const float16 x = ((__local float16 *)staged)[slice * ${pieces} + piece];
        </%call>
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    % endif
    // The work-item's share of the sums.
    ${sums.locate("first_vector")}
    float4 sum0_0 = 0;
    ${sums.multiply(rows, "split", s.splits)}
    __local float4 shares[${s.splits}][${across}];
    shares[split][seat] = sum0_0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0) {
        for (int other = 1; other < ${s.splits}; ++other) sum0_0 += shares[other][seat];
        ${tile.store(1)}
    }
}
