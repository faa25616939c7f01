<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="run" file="/convolution/run.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights")
    down, across = s.block
    height, breadth = window.output_size(x.shape[1:3])
%>
// A work-item takes runs of ${s.rows} pixel(s) along an output row, and multiplies each by panels of ${s.panel} filters.
// Images are NHWC. Weights are [panel][window's row][step][${s.panel} filters], and a step is ${s.together} channel(s).
${k.signature}
{
    ${tile.sizes()}
    ${k.sizes(RUNS=ceil_div(breadth, s.rows), LINES=x.shape[0] * height)}
    const int group = 0, first_panel = ${k.global_id(1)} * ${k.size(across)}, first_run = ${k.global_id(0)} * ${k.size(down)};
    ${run.declare()}
    for (int run = first_run; run < min(first_run + ${k.size(down)}, LINES * RUNS); ++run) {
        const int line = quotient(run, RUNS), first_x = modulo(run, RUNS) * ${s.rows}, first_row = line * OUT_WIDTH + first_x;
        ${run.gather(x, "line")}
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${run.multiply(weights, "panel")}
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False, end=None if k.divides(s.rows, breadth) else "(line + 1) * OUT_WIDTH")}
        }
    }
}
