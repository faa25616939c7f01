<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    across, down, splits = s.work_group
    step = next(n for n in (4, 2, 1) if k.divides(n, p.depth))
    vector, piece = c.register(sum_dtype, 4), c.register(sum_dtype, step)
    centre = f" - {k.scalar('input_zero', zero)}" if x.info.quantization else ""
    cells = [(i, j) for i in range(s.rows) for j in range(s.vectors)]
%>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums 1/${splits} of the channels.
// Images are NHWC. Weights are [group][panel][tap][channel][${s.panel} filters]. A work-group shares
// one panel, in which neighbouring work-items read and write neighbouring vectors.
${k.signature}
{
    ${tile.sizes()}
    const int panel = get_group_id(0), group = get_group_id(2), split = get_local_id(2);
    const int first_row = min((int)get_global_id(1) * ${s.rows}, ROWS);
    ${tile.start(may_overshoot=True)}
    <%tile:each_tap args="inside">
    __global const ${c.stored(k.storage(weights))} *w = weights + ((group * PANELS + panel) * ${p.taps} + tap) * DEPTH * ${s.panel} + get_local_id(0) * 4;
    % for i in range(s.rows) if inside else ():
    const bool inside${i} = ${inside[i]};
    % endfor
    for (int channel = split * ${step}; channel < DEPTH; channel += ${splits * step}) {
        % for i in range(s.rows):
        <% value = c.load(k.storage(x), "input", f"start{i} + shift + channel", step, True) + centre %>
        const ${piece} x${i} = ${f"inside{i} ? {value} : ({piece})(0)" if inside else value};
        % endfor
        % for lane in range(step):
        % for j in range(s.vectors):
        const ${vector} w${lane}_${j} = ${c.load(k.storage(weights), "w", f"channel * {s.panel} + {lane * s.panel + j * across * 4}", 4, True)};
        ${" ".join(f"sum{i}_{j} += {c.lane(f'x{i}', lane, step)} * w{lane}_{j};" for i in range(s.rows))}
        % endfor
        % endfor
    }
    </%tile:each_tap>
    % if splits > 1:
    __local ${vector} shares[${splits}][${len(cells)}][${across * down}];
    const int seat = get_local_id(1) * ${across} + get_local_id(0);
    % for n, (i, j) in enumerate(cells):
    shares[split][${n}][seat] = sum${i}_${j};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0) {
        for (int other = 1; other < ${splits}; ++other) {
            % for n, (i, j) in enumerate(cells):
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
