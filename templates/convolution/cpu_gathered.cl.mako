## Given: the names of windows.cl.mako, and a `CpuTiles` schedule that gathers.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="patch" file="/convolution/cpu_patch.cl.mako"/>
<%
    assert s.gathers and not s.in_runs
    x, weights = k.inputs
    k.buffer(x, "input")
    k.buffer(weights, "weights")
    down, across = s.block
    is_in_place = patch.is_in_place()
%>
// A work-item gathers the windows of ${s.rows} pixel(s) into private memory, and multiplies them by
// panels of ${s.panel} filters. Images are NHWC.
// Weights are [group][panel][word][${s.panel} filters], and a word is ${s.together} channel(s).
${k.signature}
{
    ${windows.sizes()}
    ${k.sizes(BLOCK_PANELS=across, BLOCK_ROWS=down * s.rows)}
    const int group = ${k.global_id(2)};
    const int first_panel = ${k.global_id(1)} * BLOCK_PANELS;
    const int block_row = ${k.global_id(0)} * BLOCK_ROWS;
    % if not is_in_place:
    ${patch.declare()}
    % endif
    const int end_row = min(block_row + BLOCK_ROWS, M);
    for (int first_row = block_row; first_row < end_row; first_row += ${s.rows}) {
        % if is_in_place:
        % for i in range(s.rows):
        % if k.divides(s.rows, p.m):
        const int row${i} = first_row + ${i};
        % else:
        const int row${i} = min(first_row + ${i}, M - 1);
        % endif
        __global const ${patch.word_type()} *pixel${i} =
            (__global const ${patch.word_type()} *)(input + row${i} * CHANNELS + group * K_PER_TAP);
        % endfor
        % else:
        for (int i = 0; i < ${s.rows}; ++i) {
            const int row = min(first_row + i, M - 1);
            ${patch.gather(x)}
        }
        ${patch.correct()}
        % endif
        for (int panel = first_panel; panel < min(first_panel + BLOCK_PANELS, PANELS); ++panel) {
            <%patch:multiply weights="${weights}" panel="group * PANELS + panel" args="i">
            % if is_in_place:
            pixel${i}[word]
            % else:
            patches[${i}].words[word]
            % endif
            </%patch:multiply>
            const int first_vector = panel * ${s.vectors};
            ${tile.store()}
        }
    }
}
