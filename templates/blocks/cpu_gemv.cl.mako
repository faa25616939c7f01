## Given: the names of unpacking.cl.mako; the `norm` before it, if that is fused; and a CPU's
## `BlockTiles` schedule that stages its input.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/cpu_sums.cl.mako"/>
<%namespace name="packed" file="/blocks/cpu_packed.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    assert s.stages and s.splits == 1 and s.tile == s.panel and bool(s.dot) == bool(p.roundings)
    # What a rounding loses is quantized again, and multiplied as if it were another row.
    rows, pieces = c.names("quantized", p.roundings), p.slice // 16
%>
// A work-item multiplies one row by ${s.block} panel(s) of ${s.panel} columns of
// ${p.format.bits}-bit weights.
${k.signature}
{
    ${unpacking.declare()}
    const int M = 1;
    const int first_row = 0;
    const int column = 0;
    const int first_panel = ${k.group_id(0)} * ${s.block};
    ${staging.stage(p.k, norm)}
    % if rows:
    % for row in rows:
    int ${row}[${p.slices * p.line}];
    % endfor
    for (int slice = 0; slice < SLICES; ++slice) {
        float *values = staged + slice * ${p.slice};
        % for row in rows:
        <% to, residue = row + "_slice", None if row == rows[-1] else "values" %>
        int *${to} = ${row} + slice * ${p.line};
        <%call expr="unpacking.quantize_slice(to, pieces, residue)">
        const float16 x = vload16(piece, values);
        </%call>
        % endfor
    }
    % endif
    const int end_panel = min(first_panel + ${s.block}, ${ceil_div(p.n, s.panel)});
    for (int panel = first_panel; panel < end_panel; ++panel) {
        ${unpacking.clear("float", "sum", max(len(rows), 1))}
        for (int slice = 0; slice < SLICES; ++slice) {
            ${unpacking.locate_slice()}
            ${packed.fetch_entries()}
            % if rows:
            ${sums.add_quantized(rows, packed)}
            % else:
            ${sums.add_floats(["staged"], np.float32, packed)}
            % endif
        }
        % for i in range(1, len(rows)):
        % for j in range(s.vectors):
        sum0_${j} += sum${i}_${j};
        % endfor
        % endfor
        const int first_vector = panel * PANEL / ${s.width};
        ${tile.store(unroll=True)}
    }
}
