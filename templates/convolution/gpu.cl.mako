<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%
    words = Words(k, s)
    across, down, splits = s.work_group
    piece, vector = words.vector(words.step), c.register(sum_dtype, 4)
    places = [(i, j) for i in range(s.rows) for j in range(s.vectors)]
    def weights(n, j):
        if s.in_image:
            return words.texel(f"(group * PANELS + panel) * {s.panel // 4} + get_local_id(0) + {j * across}", f"tap * WORDS + word + {n}")
        return words.weights("w", f"word * {s.panel} + {n * s.panel + j * across * 4}")
%>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums 1/${splits} of the channels.
// Images are NHWC, and a word is ${s.together} channel(s).
% if s.in_image:
// Each row of the weights' image has one word of every filter.
% else:
// Weights are [group][panel][tap][word][${s.panel} filters].
% endif
// A work-group shares one panel, in which neighbouring work-items read and write neighbouring vectors.
${k.signature}
{
    ${tile.sizes()}
    const int WORDS = K_PER_TAP / ${s.together};
    const int panel = get_group_id(0), group = get_group_id(2), split = get_local_id(2);
    const int first_row = min((int)get_global_id(1) * ${s.rows}, M);
    ${tile.start(may_overshoot=True)}
    ${gpu.clear_totals(words)}
    <%tile:each_tap args="inside">
    % if not s.in_image:
    __global const ${c.stored(k.storage(k.inputs[1]))} *w = weights + ((group * PANELS + panel) * ${p.taps} + tap) * WORDS * ${s.panel} + get_local_id(0) * 4;
    % endif
    % for i in range(s.rows) if inside else ():
    const bool inside${i} = ${inside[i]};
    % endfor
    for (int word = split * ${words.step}; word < WORDS; word += ${splits * words.step}) {
        % for i in range(s.rows):
        <% value = words.input(f"start{i} + shift + word * {s.together}", words.step) %>
        const ${piece} x${i} = ${f"inside{i} ? {value} : ({piece})({words.padding})" if inside else value};
        % endfor
        ${gpu.multiply(words, words.step, weights)}
    }
    </%tile:each_tap>
    ${gpu.subtract_totals(words)}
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
