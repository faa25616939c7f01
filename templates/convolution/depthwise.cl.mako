## Given: the `runs`, a `Runs`; the `rows` of runs and their `columns`; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="depthwise" file="/convolution/depthwise_run.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input")
    k.buffer(weights, "weights")
    (top, _), (left, _) = runs.window.padding
%>
// Computes a run of ${runs.length} pixel(s) for a vector of channels, loading each input once.
// Images are NHWC, and weights are [height][width][channel].
${k.signature}
{
    ${k.sizes(HEIGHT=x.shape[1], WIDTH=x.shape[2])}
    ${k.sizes(OUT_HEIGHT=runs.y.shape[1], OUT_WIDTH=runs.y.shape[2], RUNS=runs.count)}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    const int run = modulo(row, RUNS);
    const int line = quotient(row, RUNS);
    const int image = quotient(line, OUT_HEIGHT);
    const int top = modulo(line, OUT_HEIGHT) * ${runs.window.stride[0]} - ${k.size(top)};
    const int left = run * ${runs.step} - ${k.size(left)};
    <%call expr="depthwise.sums(runs, weights, column, width)" args="offset">
    ${depthwise.cell_of(runs, x, column, offset, width)}
    </%call>
    ${depthwise.store(runs, column, width)}
    </%grid:each_vector>
}
