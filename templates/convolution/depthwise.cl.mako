## Given: the `runs`, a `Runs`; the `rows` of runs and their `columns`; a `Grid` schedule; and
## `Texels`, if an image can view the input.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="depthwise" file="/convolution/depthwise_run.cl.mako"/>
<%
    x, weights = k.inputs
    texels = Texels(k, x) if s.kind == "viewing_grid" else None
    if not texels:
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
    % if texels:
    ${depthwise.texel_of(runs, texels, column, offset)}
    % else:
    ${depthwise.cell_of(runs, x, column, offset, width)}
    % endif
    </%call>
    ${depthwise.store(runs, column, width)}
    </%grid:each_vector>
}
