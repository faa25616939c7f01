<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    products, x, weights = k.inputs
    (_, channels, _, panel), filters = weights.shape, products.shape[1] // 36
    shape = (x.shape[0], *window.output_size(x.shape[1:3]), filters)
    k.buffer(products, "products"), k.buffer(x, "input"), k.buffer(weights, "weights")
%>
// Turns one tile's 6x6 products into 4x4 pixels, for a vector of filters.
// Products are [tile][6][6][filter], images are NHWC, and weights are [panel][channel][tap][filter].
${k.signature}
{
    ${k.sizes(OUT_HEIGHT=shape[1], OUT_WIDTH=shape[2], CHANNELS=channels)}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <%
        vector, channel = c.register("float32", width), ix.variable("channel", channels)
        pixel = ix.ravel([*map(ix.variable, ("image", "y", "x"), x.shape), channel], x.shape)
    %>
    ${winograd.place(x)}
    ${vector} halfway[4][6], sums[4][4], total = 0;
    #pragma unroll
    for (int j = 0; j < 6; ++j) {
        % for i in range(6):
        const ${vector} product${i} = ${k.load(products, (row * 36 + ix.variable("j", 6) + 6 * i) * filters + column, width)};
        % endfor
        % for i, factors in enumerate(matrix):
        halfway[${i}][j] = ${winograd.dot(factors, [f"product{n}" for n in range(6)])};
        % endfor
    }
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        % for j, factors in enumerate(matrix):
        sums[i][${j}] = ${winograd.dot(factors, [f"halfway[i][{n}]" for n in range(6)])};
        % endfor
        total += sums[i][0] + sums[i][1] + sums[i][2] + sums[i][3];
    }
    // The transforms smear NaN and infinity over the tile, so such a tile is summed again directly.
    const bool is_smeared = ${"!all(isfinite(total))" if width > 1 else "!isfinite(total)"};
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        #pragma unroll
        for (int j = 0; j < 4; ++j) {
            const int out_y = first_y + i, out_x = first_x + j;
            if (out_y < OUT_HEIGHT && out_x < OUT_WIDTH) {
                ${vector} sum = is_smeared ? (${vector})(0) : sums[i][j];
                #pragma unroll 1
                for (int step = 0; step < (is_smeared ? 9 * CHANNELS : 0); ++step) {
                    const int channel = quotient(step, 9), tap = modulo(step, 9);
                    const int y = top + i + quotient(tap, 3), x = left + j + modulo(tap, 3);
                    const float cell = within(y, HEIGHT) && within(x, WIDTH) ? ${k.load(x, pixel)} : 0.0f;
                    sum += cell * ${k.load(weights, (column // panel * 9 * channels + ix.variable("step", 9 * channels)) * panel + column % panel, width)};
                }
                ${k.store("sum", ix.ravel([*map(ix.variable, ("image", "out_y", "out_x"), shape), column], shape), width)}
            }
        }
    }
    </%grid:each_vector>
}
