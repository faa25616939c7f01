<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="patch" file="/convolution/patch.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    down, across = s.block
%>
// A work-item gathers the windows of ${s.rows} pixel(s) into private memory, and multiplies them by panels of
// ${s.panel} filters. Weights are [group][panel][step][${s.panel} filters], and a step is ${s.together} channel(s).
${k.signature}
{
    ${tile.sizes()}
    const int group = get_global_id(2);
    const int first_panel = get_global_id(1) * ${k.size(across)}, block_row = get_global_id(0) * ${k.size(down * s.rows)};
    ${patch.declare()}
    for (int first_row = block_row; first_row < min(block_row + ${k.size(down * s.rows)}, M); first_row += ${s.rows}) {
        for (int i = 0; i < ${s.rows}; ++i) {
            const int row = min(first_row + i, M - 1);
            ${patch.gather(x)}
        }
        ${patch.correct()}
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${patch.multiply(weights, "group * PANELS + panel")}
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False)}
        }
    }
}
