<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="patch" file="/convolution/patch.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    down, across = s.block
    # Without dilation or groups, the taps of one row of a window lie together in the image.
    run = window.size[1] if window.dilation[1] == 1 and p.groups == 1 else 1
%>
// A work-item gathers the windows of ${s.rows} pixel(s) into private memory, and multiplies them by panels of
// ${s.panel} filters. Weights are [group][panel][step][${s.panel} filters], and a step is ${s.together} channel(s).
${k.signature}
{
    ${tile.sizes()}
    const int group = get_global_id(2);
    const int first_panel = get_global_id(1) * ${k.size(across)}, block_row = get_global_id(0) * ${k.size(down * s.rows)};
    ${patch.declare(s.rows)}
    for (int first_row = block_row; first_row < min(block_row + ${k.size(down * s.rows)}, ROWS); first_row += ${s.rows}) {
        for (int i = 0; i < ${s.rows}; ++i) {
            const int row = min(first_row + i, ROWS - 1);
            ${c.stored(patch.cell_type())} *patch = patches[i].cells;
            % if is_pointwise:
            ${patch.copy(x, "row * CHANNELS + group * DEPTH", 0, p.depth)}
            % else:
            const int top = modulo(quotient(row, OUT_WIDTH), OUT_HEIGHT) * ${window.stride[0]} - ${k.size(window.padding[0][0])};
            const int left = modulo(row, OUT_WIDTH) * ${window.stride[1]} - ${k.size(window.padding[1][0])};
            for (int tap = 0; tap < ${p.taps}; tap += ${run}) {
                const int y = top + quotient(tap, ${window.size[1]}) * ${window.dilation[0]}, x = left + modulo(tap, ${window.size[1]}) * ${window.dilation[1]};
                const int start = ((quotient(row, OUT_HEIGHT * OUT_WIDTH) * HEIGHT + y) * WIDTH + x) * CHANNELS + group * DEPTH;
                if (within(y, HEIGHT) && x >= 0 && x + ${run} <= WIDTH) {
                    ${patch.copy(x, "start", "tap * DEPTH", run * p.depth)}
                } else {
                    for (int at = 0; at < ${run} * DEPTH; ++at) {
                        const bool is_inside = within(y, HEIGHT) && within(x + quotient(at, DEPTH), WIDTH);
                        patch[tap * DEPTH + at] = is_inside ? ${patch.cells(x, "start + at", 1)} : ${k.scalar("padding", np.int32(recoding.input_zero)) if recoding else 0};
                    }
                }
            }
            % endif
        }
        % if patch.has_totals():
        for (int i = 0; i < ${s.rows}; ++i) {
            ${patch.correct("i")}
        }
        % endif
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${patch.multiply(weights, s.rows, 0, "group * PANELS + panel")}
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False)}
        }
    }
}
