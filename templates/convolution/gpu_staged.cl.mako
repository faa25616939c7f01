## Given: the names of windows.cl.mako, `Words`, and a `StagedTiles` schedule.
<%! from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/convolution/gpu_staging.cl.mako"/>
<%
    words = Words(k, s)
    across, down, splits = s.work_group
    assert splits == 1 and not s.in_image
%>
// A work-group computes ${s.rows * down} pixels by ${s.panel} filters through local memory, and
// each work-item ${s.rows} by ${4 * s.vectors}. Images are NHWC.
// Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together}
// channel(s).
${tile.attributes(words)}
${k.signature}
{
    ${windows.sizes()}
    const int panel = ${k.group_id(0)};
    const int group = ${k.group_id(2)};
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    ${windows.clear_sums()}
    ${tile.clear_totals(words)}
    <%staging:each_chunk words="${words}">
    for (int part = 0; part < ${CHUNK // words.step}; ++part) {
        % for i in range(s.rows):
        const ${words.vector(words.step)} x${i} = inputs[part][${k.local_id(1)} + ${i * down}];
        % endfor
        <%tile:multiply words="${words}" count="${words.step}" args="n, j">
        <%staging:column word="part * ${str(words.step)} + ${str(n)}"
            vector="${k.local_id(0)} + ${str(j * across)}"/>
        </%tile:multiply>
    }
    </%staging:each_chunk>
    ${tile.subtract_totals(words)}
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + ${k.local_id(1)};
    const int first_vector = panel * ${across * s.vectors} + ${k.local_id(0)};
    ${tile.store(across, down)}
}
