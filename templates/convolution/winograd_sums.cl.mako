<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    (products,), filters = k.inputs, shape[3]
    k.buffer(products, "products")
%>
// Turns one tile's 6x6 integer products into the sums of 4x4 pixels, for a vector of filters.
// Products are [tile][6][6][filter]. They wrap, so the arithmetic is unsigned until its last step.
${k.signature}
{
    ${k.sizes(OUT_HEIGHT=shape[1], OUT_WIDTH=shape[2])}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <% n = c.suffix(width) %>
    ${winograd.place()}
    uint${n} halfway[4][6], sums[16];
    <%winograd:each name="j" count="${6}">
        % for i in range(6):
        const uint${n} product${i} = as_uint${n}(${k.load(products, (row * 36 + ix.variable("j", 6) + 6 * i) * filters + column, width)});
        % endfor
        % for i, factors in enumerate(matrix):
        halfway[${i}][j] = ${winograd.dot(factors, [f"product{at}" for at in range(6)], "uint")};
        % endfor
    </%winograd:each>
    <%winograd:each name="i" count="${4}">
        % for j, factors in enumerate(matrix):
        sums[4 * i + ${j}] = ${winograd.dot(factors, [f"halfway[i][{at}]" for at in range(6)], "uint")};
        % endfor
    </%winograd:each>
    ${winograd.store(f"as_int{n}(sums[pixel] * {inverse}U) >> {shift}", shape, column, width)}
    </%grid:each_vector>
}
