## Given: the names of summaries.cl.mako; `larger(width, a, b)`; the `rows` of pieces of all
## images, and their `columns` of channels; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="summaries" file="/reduction/summaries.cl.mako"/>
<%
    x = k.inputs[0]
    pixels, kept = x.shape[1] * x.shape[2], columns // summary.merged
%>
// Finds the ${summary.statistic} of up to ${summary.piece} pixels, for a vector of channels.
// Images are NHWC, and the result is [image][piece][2][channel].
${k.signature}
{
    ${k.sizes(PIXELS=pixels, PIECES=ceil_div(pixels, summary.piece))}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    <%
        source = ix.variable("pixel", x.shape[0] * pixels) * columns + column
        at, lanes = row * (2 * kept) + column // summary.merged, width // summary.merged
    %>
    const int start = modulo(row, PIECES) * ${summary.piece};
    const int count = min(PIXELS - start, ${summary.piece});
    const int first_pixel = quotient(row, PIECES) * PIXELS + start;
    % if summary.statistic == "moments":
    <%summaries:moments width="${width}">
    const int pixel = first_pixel + i;
    ${k.read("element", x, source, width)}
    </%summaries:moments>
    ${k.store("mean", at, lanes)}
    ${k.store("spread", at + kept, lanes)}
    % else:
    ${c.register(dtype, width)} negated_least = -INFINITY;
    ${c.register(dtype, width)} greatest = -INFINITY;
    for (int pixel = first_pixel; pixel < first_pixel + count; ++pixel) {
        ${k.read("element", x, source, width)}
        const ${c.register(dtype, width)} negated = -element;
        negated_least = ${larger(width, "negated_least", "negated")};
        greatest = ${larger(width, "greatest", "element")};
    }
    ${k.store("negated_least", at, lanes)}
    ${k.store("greatest", at + kept, lanes)}
    % endif
    </%grid:each_vector>
}
