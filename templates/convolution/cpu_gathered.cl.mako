<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    vector, scalar = c.register(sum_dtype, s.width), c.register(sum_dtype)
    down, across = s.block
    is_paired, length = s.pairs, p.taps * p.depth
    steps = ceil_div(length, 2) if is_paired else length
    cell = np.dtype(np.int16) if is_paired else sum_dtype
    centre = f" - {k.scalar('input_zero', zero)}" if x.info.quantization else ""
    # Without dilation or groups, the taps of one row of a window lie together in the image.
    run = window.size[1] if window.dilation[1] == 1 and p.groups == 1 else 1
%>
## Copies `count` neighbours of the image into the row's patch.
<%def name="copy(source, target, count, cell, centre)">
<% width = c.widest(count) %>
for (int next = 0; next < ${count}; next += ${width}) {
    const int at = min(next, ${count - width});
    <% value = c.convert(c.load(k.storage(k.inputs[0]), "input", f"{source} + at", width) + centre, cell, width) %>
    ${f"vstore{width}({value}, 0, patch + ({target} + at))" if width > 1 else f"patch[{target} + at] = {value}"};
}
</%def>
// A work-item gathers the windows of ${s.rows} pixel(s) into private memory, and multiplies them by panels of
// ${s.panel} filters. Weights are [group][panel][step][${s.panel} filters].
% if is_paired:
// A step is two channels: each int holds two 16-bit values, which one instruction multiplies and adds.
% endif
${k.signature}
{
    ${tile.sizes()}
    const int group = get_global_id(2);
    const int first_panel = get_global_id(1) * ${k.size(across)}, block_row = get_global_id(0) * ${k.size(down * s.rows)};
    union { ${c.stored(cell)} cells[${steps * (1 + is_paired)}]; ${scalar} steps[${steps}]; } patches[${s.rows}];
    for (int first_row = block_row; first_row < min(block_row + ${k.size(down * s.rows)}, ROWS); first_row += ${s.rows}) {
        for (int i = 0; i < ${s.rows}; ++i) {
            const int row = min(first_row + i, ROWS - 1);
            ${c.stored(cell)} *patch = patches[i].cells;
            % if is_paired and length % 2:
            patch[${length}] = 0;
            % endif
            % if is_pointwise:
            ${copy("row * CHANNELS + group * DEPTH", 0, p.depth, cell, centre)}
            % else:
            const int top = modulo(quotient(row, OUT_WIDTH), OUT_HEIGHT) * ${window.stride[0]} - ${k.size(window.padding[0][0])};
            const int left = modulo(row, OUT_WIDTH) * ${window.stride[1]} - ${k.size(window.padding[1][0])};
            for (int tap = 0; tap < ${p.taps}; tap += ${run}) {
                const int y = top + quotient(tap, ${window.size[1]}) * ${window.dilation[0]}, x = left + modulo(tap, ${window.size[1]}) * ${window.dilation[1]};
                const int start = ((quotient(row, OUT_HEIGHT * OUT_WIDTH) * HEIGHT + y) * WIDTH + x) * CHANNELS + group * DEPTH;
                if (within(y, HEIGHT) && x >= 0 && x + ${run} <= WIDTH) {
                    ${copy("start", "tap * DEPTH", run * p.depth, cell, centre)}
                } else {
                    for (int at = 0; at < ${run} * DEPTH; ++at) {
                        const bool is_inside = within(y, HEIGHT) && within(x + quotient(at, DEPTH), WIDTH);
                        patch[tap * DEPTH + at] = is_inside ? ${c.load(k.storage(x), "input", "start + at")}${centre} : 0;
                    }
                }
            }
            % endif
        }
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${tile.clear()}
            <% stored = sum_dtype if is_paired else k.storage(weights) %>
            __global const ${c.stored(stored)} *w = (__global const ${c.stored(stored)} *)weights + (group * PANELS + panel) * ${steps * s.panel};
            for (int step = 0; step < ${steps}; ++step, w += ${s.panel}) {
                % for j in range(s.vectors):
                const ${vector} w${j} = ${c.load(stored, "w", str(j * s.width), s.width, True)};
                % endfor
                % for i in range(s.rows):
                const ${vector} x${i} = (${vector})(patches[${i}].steps[step]);
                ${" ".join(f"sum{i}_{j} += " + (f"paired_products{s.width}(x{i}, w{j});" if is_paired else f"x{i} * w{j};") for j in range(s.vectors))}
                % endfor
            }
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False)}
        }
    }
}
