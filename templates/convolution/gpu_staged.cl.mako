<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/convolution/staging.cl.mako"/>
<%
    words = Words(k, s)
    across, down, _ = s.work_group
%>
// A work-group computes ${s.rows * down} pixels by ${s.panel} filters through local memory, and each work-item ${s.rows} by ${4 * s.vectors}.
// Images are NHWC. Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together} channel(s).
${k.signature}
{
    ${tile.sizes()}
    const int panel = ${k.group_id(0)}, group = ${k.group_id(2)};
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    ${tile.clear()}
    ${gpu.clear_totals(words)}
    <%staging:each_chunk words="${words}" args="column">
    for (int part = 0; part < ${CHUNK // words.step}; ++part) {
        % for i in range(s.rows):
        const ${words.vector(words.step)} x${i} = inputs[part][${k.local_id(1)} + ${i * down}];
        % endfor
        ${gpu.multiply(words, words.step, lambda n, j: column(f"part * {words.step} + {n}", f"{k.local_id(0)} + {j * across}"))}
    }
    </%staging:each_chunk>
    ${gpu.subtract_totals(words)}
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + ${k.local_id(1)}, first_vector = panel * ${across * s.vectors} + ${k.local_id(0)};
    ${gpu.store(across, down)}
}
