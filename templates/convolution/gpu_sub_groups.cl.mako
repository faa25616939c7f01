<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%
    words, count = Words(k, s), s.words(p)
    step, piece = words.step, words.vector(words.step)
    rows_per_load = CHUNK // step
    loads = range(ceil_div(s.rows, rows_per_load))
    is_padded = any(map(any, window.padding))
%>
// A sub-group of ${CHUNK} computes ${s.rows} pixel(s) by ${s.panel} filters, and loads each of their inputs once:
// its lanes take ${step} word(s) of ${rows_per_load} pixels at a time, and hand them round.
// Images are NHWC. Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together} channel(s).
__attribute__((intel_reqd_sub_group_size(${CHUNK})))
${k.signature}
{
    ${tile.sizes()}
    const int panel = ${k.group_id(0)}, group = ${k.group_id(2)}, seat = get_sub_group_local_id();
    const int first_row = (${k.group_id(1)} * ${s.work_group[1]} + get_sub_group_id()) * ${s.rows};
    % for n in loads:
    const int row${n} = min(first_row + ${n * rows_per_load} + quotient(seat, ${step}), M - 1);
    ${tile.window_start(n)}
    % endfor
    ${tile.clear()}
    ${gpu.clear_totals(words)}
    int w = (group * PANELS + panel) * ${p.taps * count * s.panel} + seat * 4;
    ## As an argument, the bound keeps compilers from unrolling the loop until registers spill.
    for (int tap = 0; tap < ${1 if is_pointwise else k.scalar("taps", np.int32(p.taps))}; ++tap) {
        ${"" if is_pointwise else tile.tap_offsets()}
        const int shift = ${"" if is_pointwise else "(dy * WIDTH + dx) * CHANNELS + "}modulo(seat, ${step}) * ${s.together};
        % for n in loads:
        const bool inside${n} = ${tile.inside(n) if is_padded else "true"};
        const int at${n} = inside${n} ? start${n} + shift : 0;
        % endfor
        for (int channel = 0; channel < ${k.scalar("end", np.int32(p.k_per_tap))}; channel += ${step * s.together}, w += ${step * s.panel}) {
            % for n in loads:
            ${gpu.load_or_padding(words, f"own{n}", 1, f"at{n} + channel", is_padded and f"inside{n}")}
            % endfor
            % for i in range(s.rows):
            const ${piece} x${i} = (${piece})(${", ".join(f"sub_group_broadcast(own{i // rows_per_load}, {i % rows_per_load * step + n})" for n in range(step))});
            % endfor
            ${gpu.multiply(words, step, lambda n, j: words.weights("weights + w", n * s.panel + j * CHUNK * 4))}
        }
    }
    ${gpu.subtract_totals(words)}
    const int first_vector = panel * ${CHUNK * s.vectors} + seat;
    ${gpu.store(CHUNK)}
}
