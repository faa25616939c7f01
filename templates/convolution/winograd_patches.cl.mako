<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    x = k.inputs[0]
    channels = x.shape[3]
    k.buffer(x, "input")
    scalar, zero = "float", ""
    if x.info.quantization:
        scalar, zero = "int", f" - {k.scalar('input_zero', np.int32(x.info.qparams.zero_point))}"
%>
// Transforms one 6x6 patch for a vector of channels: each row, and then each column.
// Images are NHWC, and the output is [tile][6][6][channel].
${k.signature}
{
    <%grid:each_vector rows="${rows}" columns="${channels}" args="row, column, width">
    <%
        vector = scalar + c.suffix(width)
        pixel = ix.ravel([*map(ix.variable, ("image", "y", "x"), x.shape), column], x.shape)
    %>
    ${winograd.place(x)}
    ${vector} halfway[6][6];
    <%winograd:each name="i" count="${6}">
        ${vector} cells[6];
        #pragma unroll
        for (int j = 0; j < 6; ++j) {
            const int y = top + i, x = left + j;
            cells[j] = within(y, HEIGHT) && within(x, WIDTH) ? ${k.load(x, pixel, width)}${zero} : (${vector})(0);
        }
        % for j, factors in enumerate(matrix):
        halfway[i][${j}] = ${winograd.dot(factors, [f"cells[{n}]" for n in range(6)], scalar)};
        % endfor
    </%winograd:each>
    <%winograd:each name="j" count="${6}">
        % for i, factors in enumerate(matrix):
        ${k.store(capture(winograd.dot, factors, [f"halfway[{n}][j]" for n in range(6)], scalar), (row * 36 + ix.variable("j", 6) + 6 * i) * channels + column, width)}
        % endfor
    </%winograd:each>
    </%grid:each_vector>
}
