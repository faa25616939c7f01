## Given: the `window`; the output's info `y`, whose pixels are `rows`; the reduction's `start` and
## `reduce(width, a, b)`; the input's `zero` point if it is to be subtracted; and a `Grid` schedule.
## Unless it `is_padded`, loads are under no condition, so each can start before the last has ended.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x = k.inputs[0]
    batch, height, breadth, channels = x.shape
    (top, _), (left, _) = window.padding
    k.buffer(x, "input")
%>
// Reduces one window for a vector of channels, skipping cells outside the image. Images are NHWC.
${k.signature}
{
    ${k.sizes(HEIGHT=height, WIDTH=breadth, OUT_HEIGHT=y.shape[1], OUT_WIDTH=y.shape[2])}
    <%grid:each_vector rows="${rows}" columns="${channels}" args="row, column, width">
    <%
        vector = c.register(y.dtype, width)
        cell = ix.ravel([*map(ix.variable, ("image", "y", "x"), x.shape), column], x.shape)
    %>
    const int image = quotient(row, OUT_HEIGHT * OUT_WIDTH);
    const int out_y = modulo(quotient(row, OUT_WIDTH), OUT_HEIGHT);
    const int top = out_y * ${window.stride[0]} - ${k.size(top)};
    const int left = modulo(row, OUT_WIDTH) * ${window.stride[1]} - ${k.size(left)};
    ${vector} result = (${vector})(${start});
    for (int i = 0; i < ${k.size(window.size[0])}; ++i) {
        for (int j = 0; j < ${k.size(window.size[1])}; ++j) {
            const int y = top + i * ${window.dilation[0]};
            const int x = left + j * ${window.dilation[1]};
            if (${"within(y, HEIGHT) && within(x, WIDTH)" if is_padded else "true"}) {
                const ${vector} cell = ${k.centred(k.load(x, cell, width), zero)};
                result = ${reduce(width, "result", "cell")};
            }
        }
    }
    ${k.store("result", row * channels + column, width)}
    </%grid:each_vector>
}
