## Given: the names of common.cl.mako; the `rows` of tiles; the patches' `matrix`; and a `Grid`.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/winograd/common.cl.mako"/>
<%
    x = k.inputs[0]
    k.buffer(x, "input")
    channels, qparams = x.shape[3], x.info.quantization
    scalar, zero = ("int", np.int32(qparams.zero_point)) if qparams else ("float", None)
    cells = ["cells[%d]" % n for n in range(6)]
    halfway = ["halfway[%d][j]" % n for n in range(6)]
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
            const int y = top + i;
            const int x = left + j;
            const bool is_inside = within(y, HEIGHT) && within(x, WIDTH);
            cells[j] = is_inside ? ${k.centred(k.load(x, pixel, width), zero)} : (${vector})(0);
        }
        % for j, factors in enumerate(matrix):
        halfway[i][${j}] = ${winograd.dot(factors, cells, scalar)};
        % endfor
    </%winograd:each>
    <%winograd:each name="j" count="${6}">
        % for i, factors in enumerate(matrix):
        <% at = winograd.in_tile(row, i, channels, column) %>
        ${k.store(winograd.dot(factors, halfway, scalar), at, width)}
        % endfor
    </%winograd:each>
    </%grid:each_vector>
}
