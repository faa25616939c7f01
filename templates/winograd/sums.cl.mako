## Given: the names of common.cl.mako; the `rows` of tiles; the results' `matrix`; the output's
## `shape`; the `inverse` and the `shift` that divide the results; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/winograd/common.cl.mako"/>
<%
    (products,), filters = k.inputs, shape[3]
    k.buffer(products, "products")
    halfway = ["halfway[i][%d]" % n for n in range(6)]
%>
// Turns one tile's 6x6 integer products into the sums of 4x4 pixels, for a vector of filters.
// Products are [tile][6][6][filter]. They wrap, so the arithmetic is unsigned until the division.
${k.signature}
{
    ${k.sizes(OUT_HEIGHT=shape[1], OUT_WIDTH=shape[2])}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <%
        vector = c.register("uint32", width)
        divided = "as_int%s(sums[pixel] * %dU) >> %d" % (c.suffix(width), inverse, shift)
    %>
    ${winograd.place()}
    ${vector} halfway[4][6];
    ${vector} sums[16];
    <%winograd:each name="j" count="${6}">
        % for i in range(6):
        <% at = winograd.in_tile(row, i, filters, column) %>
        const ${vector} product${i} = as_${vector}(${k.load(products, at, width)});
        % endfor
        % for i, factors in enumerate(matrix):
        halfway[${i}][j] = ${winograd.dot(factors, c.names("product", 6), "uint")};
        % endfor
    </%winograd:each>
    <%winograd:each name="i" count="${4}">
        % for j, factors in enumerate(matrix):
        sums[4 * i + ${j}] = ${winograd.dot(factors, halfway, "uint")};
        % endfor
    </%winograd:each>
    ${winograd.store(divided, shape, column, width)}
    </%grid:each_vector>
}
