## Given: the names of windows.cl.mako, and a `CpuTiles` schedule whose tiles lie in runs.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="strips" file="/convolution/cpu_strips.cl.mako"/>
<%
    assert s.in_runs and p.groups == 1 and window.dilation[1] == 1
    x, weights = k.inputs
    k.buffer(x, "input")
    k.buffer(weights, "weights")
    down, across = s.block
    height, breadth = window.output_size(x.shape[1:3])
%>
// A work-item takes runs of ${s.rows} pixel(s) along an output row, and multiplies each by panels
// of ${s.panel} filters. Images are NHWC.
// Weights are [panel][window's row][word][${s.panel} filters], and a word is ${s.together}
// channel(s).
${k.signature}
{
    ${windows.sizes()}
    ${k.sizes(RUNS=ceil_div(breadth, s.rows), LINES=x.shape[0] * height)}
    ${k.sizes(BLOCK_PANELS=across, BLOCK_RUNS=down)}
    const int group = 0;
    const int first_panel = ${k.global_id(1)} * BLOCK_PANELS;
    const int first_run = ${k.global_id(0)} * BLOCK_RUNS;
    ${strips.declare()}
    for (int run = first_run; run < min(first_run + BLOCK_RUNS, LINES * RUNS); ++run) {
        const int out_line = quotient(run, RUNS);
        const int first_x = modulo(run, RUNS) * ${s.rows};
        const int first_row = out_line * OUT_WIDTH + first_x;
        ${strips.gather(x)}
        for (int panel = first_panel; panel < min(first_panel + BLOCK_PANELS, PANELS); ++panel) {
            ${strips.multiply(weights)}
            const int first_vector = panel * ${s.vectors};
            ${tile.store(end=None if k.divides(s.rows, breadth) else "(out_line + 1) * OUT_WIDTH")}
        }
    }
}
