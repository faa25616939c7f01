<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%
    cells = Cells(k, s)
    across, down, splits = s.work_group
    piece, vector = cells.vector(cells.step), c.register(sum_dtype, 4)
    places = [(i, j) for i in range(s.rows) for j in range(s.vectors)]
    def weights(n, j):
        if s.in_image:
            return cells.texel(f"(group * PANELS + panel) * {s.panel // 4} + get_local_id(0) + {j * across}", f"tap * CELLS + cell + {n}")
        return cells.weights("w", f"cell * {s.panel} + {n * s.panel + j * across * 4}")
%>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums 1/${splits} of the channels.
// Images are NHWC, and a cell is ${s.together} channel(s).
% if s.in_image:
// Each row of the weights' image has one cell of every filter.
% else:
// Weights are [group][panel][tap][cell][${s.panel} filters].
% endif
// A work-group shares one panel, in which neighbouring work-items read and write neighbouring vectors.
${k.signature}
{
    ${tile.sizes()}
    const int CELLS = DEPTH / ${s.together};
    const int panel = get_group_id(0), group = get_group_id(2), split = get_local_id(2);
    const int first_row = min((int)get_global_id(1) * ${s.rows}, ROWS);
    ${tile.start(may_overshoot=True)}
    ${gpu.clear_totals(cells)}
    <%tile:each_tap args="inside">
    % if not s.in_image:
    __global const ${c.stored(k.storage(k.inputs[1]))} *w = weights + ((group * PANELS + panel) * ${p.taps} + tap) * CELLS * ${s.panel} + get_local_id(0) * 4;
    % endif
    % for i in range(s.rows) if inside else ():
    const bool inside${i} = ${inside[i]};
    % endfor
    for (int cell = split * ${cells.step}; cell < CELLS; cell += ${splits * cells.step}) {
        % for i in range(s.rows):
        <% value = cells.input(f"start{i} + shift + cell * {s.together}", cells.step) %>
        const ${piece} x${i} = ${f"inside{i} ? {value} : ({piece})({cells.padding})" if inside else value};
        % endfor
        ${gpu.multiply(cells, cells.step, weights)}
    }
    </%tile:each_tap>
    ${gpu.subtract_totals(cells)}
    % if splits > 1:
    __local ${vector} shares[${splits}][${len(places)}][${across * down}];
    const int seat = get_local_id(1) * ${across} + get_local_id(0);
    % for n, (i, j) in enumerate(places):
    shares[split][${n}][seat] = sum${i}_${j};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0) {
        for (int other = 1; other < ${splits}; ++other) {
            % for n, (i, j) in enumerate(places):
            sum${i}_${j} += shares[other][${n}][seat];
            % endfor
        }
    % endif
    const int first_vector = panel * ${across * s.vectors} + get_local_id(0);
    ${tile.store(across, unroll=True)}
    % if splits > 1:
    }
    % endif
}
