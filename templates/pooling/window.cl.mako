<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x = k.inputs[0]
    batch, height, breadth, channels = x.shape
    k.buffer(x, "input")
%>
// Reduces one window for a vector of channels, skipping cells outside the image. Images are NHWC.
${k.signature}
{
    ${k.sizes(HEIGHT=height, WIDTH=breadth, OUT_HEIGHT=y.shape[1], OUT_WIDTH=y.shape[2])}
    <%grid:each_vector rows="${rows}" columns="${channels}" args="row, column, width">
    <%
        vector = c.register(y.dtype, width)
        cell = [ix.variable("image", batch), ix.variable("y", height), ix.variable("x", breadth), column]
    %>
    const int image = quotient(row, OUT_HEIGHT * OUT_WIDTH);
    const int top = modulo(quotient(row, OUT_WIDTH), OUT_HEIGHT) * ${window.stride[0]} - ${k.size(window.padding[0][0])};
    const int left = modulo(row, OUT_WIDTH) * ${window.stride[1]} - ${k.size(window.padding[1][0])};
    ${vector} result = (${vector})(${start});
    for (int i = 0; i < ${k.size(window.size[0])}; ++i) {
        for (int j = 0; j < ${k.size(window.size[1])}; ++j) {
            const int y = top + i * ${window.dilation[0]}, x = left + j * ${window.dilation[1]};
            if (within(y, HEIGHT) && within(x, WIDTH)) {
                const ${vector} cell = ${k.load(x, ix.ravel(cell, x.shape), width)}${"" if zero is None else f" - {k.scalar('input_zero', zero)}"};
                result = ${reduce(width, "result", "cell")};
            }
        }
    }
    ${k.store("result", row * channels + column, width)}
    </%grid:each_vector>
}
