<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="patch" file="/convolution/patch.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    down, across = s.block
    is_in_place = patch.is_in_place()
%>
// A work-item gathers the windows of ${s.rows} pixel(s) into private memory, and multiplies them by panels of
// ${s.panel} filters. Weights are [group][panel][step][${s.panel} filters], and a step is ${s.together} channel(s).
${k.signature}
{
    ${tile.sizes()}
    const int group = ${k.global_id(2)};
    const int first_panel = ${k.global_id(1)} * ${k.size(across)}, block_row = ${k.global_id(0)} * ${k.size(down * s.rows)};
    ${"" if is_in_place else patch.declare()}
    for (int first_row = block_row; first_row < min(block_row + ${k.size(down * s.rows)}, M); first_row += ${s.rows}) {
        % if is_in_place:
        % for i in range(s.rows):
        <% row = f"(first_row + {i})" if k.divides(s.rows, p.m) else f"min(first_row + {i}, M - 1)" %>
        __global const int *pixel${i} = (__global const int *)(input + ${row} * CHANNELS + group * K_PER_TAP);
        % endfor
        % else:
        for (int i = 0; i < ${s.rows}; ++i) {
            const int row = min(first_row + i, M - 1);
            ${patch.gather(x)}
        }
        ${patch.correct()}
        % endif
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${patch.multiply(weights, "group * PANELS + panel", (lambda i: f"pixel{i}[step]") if is_in_place else None)}
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False)}
        }
    }
}
