<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    products, x, weights, peaks, floors = k.inputs
    (_, channels, _, panel), filters = weights.shape, products.shape[1] // 36
    shape = (x.shape[0], *window.output_size(x.shape[1:3]), filters)
    k.buffer(products, "products"), k.buffer(x, "input"), k.buffer(weights, "weights")
    gains = np.abs(matrix).max(0)

    def in_pairs(values):
        half = len(values) // 2
        return f"({in_pairs(values[:half])} + {in_pairs(values[half:])})" if half else values[0]
%>
// Turns one tile's 6x6 products into 4x4 pixels, for a vector of filters.
// Products are [tile][6][6][filter], images are NHWC, and weights are [panel][channel][tap][filter].
// Every pixel gets the rounding error of the whole tile, so it is kept only if its own terms are
// known to outweigh that error. Otherwise it is summed again directly.
${k.signature}
{
    ${k.sizes(OUT_HEIGHT=shape[1], OUT_WIDTH=shape[2], CHANNELS=channels)}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <%
        vector, n = c.register("float32", width), c.suffix(width)
        image = ix.variable("image", x.shape[0])
    %>
    ${winograd.place(x)}
    ${vector} size = 0, halfway[4][6], sums[16];
    <%winograd:each name="j" count="${6}">
        % for i in range(6):
        const ${vector} product${i} = ${k.load(products, (row * 36 + ix.variable("j", 6) + 6 * i) * filters + column, width)};
        % endfor
        ## An array of constants would cost Mesa's kernels one more buffer.
        const float gain = ${"".join(f"j == {n} ? {c.literal(g, 'float32')} : " for n, g in enumerate(gains) if g != 1)}1.0f;
        size += gain * (${winograd.dot(gains, [f"fabs(product{i})" for i in range(6)])});
        % for i, factors in enumerate(matrix):
        halfway[${i}][j] = ${winograd.dot(factors, [f"product{at}" for at in range(6)])};
        % endfor
    </%winograd:each>
    // What a pixel's terms must reach. Nothing reaches NaN, which so stands for infinity too.
    size = size * ${c.literal(least_share, "float32")} + ${k.load(peaks, row)} * ${k.load(floors, column, width)};
    const ${vector} least = isfinite(size) ? size : (${vector})(NAN);
    // Terms are at least as large as their sum, which settles most pixels. The others get a bit.
    int${n} doubts${width} = 0;
    <%winograd:each name="i" count="${4}">
        % for j, factors in enumerate(matrix):
        sums[4 * i + ${j}] = ${winograd.dot(factors, [f"halfway[i][{at}]" for at in range(6)])};
        doubts${width} |= fabs(sums[4 * i + ${j}]) >= least ? (int${n})(0) : (int${n})(${1 << j} << 4 * i);
        % endfor
    </%winograd:each>
    ${winograd.or_lanes("doubts", width)}
    #pragma unroll 1
    for (int doubts = doubts1; doubts; doubts &= doubts - 1) {
        const int pixel = 31 - clz(doubts & -doubts), down = pixel >> 2, across = pixel & 3;
        if (first_y + down >= OUT_HEIGHT || first_x + across >= OUT_WIDTH) continue;
        const ${vector} needed = (doubts${width} >> pixel & 1) != 0 ? least : (${vector})(0);
        // The direct sum starts at the window's centre, and stops once its terms are large enough.
        ${vector} direct = 0, terms = 0;
        int step = 0;
        #pragma unroll 1
        for (; step < ${9 * ceil_div(channels, run)}; ++step) {
            const int tap = modulo(quotient(step, ${ceil_div(channels, run)}) + 4, 9);
            const int first = modulo(step, ${ceil_div(channels, run)}) * ${run};
            const int y = top + down + quotient(tap, 3), x = left + across + modulo(tap, 3);
            if (!within(y, HEIGHT) || !within(x, WIDTH)) continue;
            % for offset in range(run):
            <%
                channel = ix.variable("first", channels) + offset
                cell = ix.ravel([image, *map(ix.variable, "yx", x.shape[1:3]), channel], x.shape)
                weight = ((column // panel * channels + channel) * 9 + ix.variable("tap", 9)) * panel + column % panel
                guard = f"first + {offset} >= CHANNELS ? ({vector})(0) : " * (0 < channels % run <= offset)
            %>
            const ${vector} term${offset} = ${guard}${k.load(x, cell)} * ${k.load(weights, weight, width)};
            % endfor
            direct += ${in_pairs([f"term{offset}" for offset in range(run)])};
            terms += ${in_pairs([f"fabs(term{offset})" for offset in range(run)])};
            const int${n} lacking${width} = !(terms >= needed);
            ${winograd.or_lanes("lacking", width)}
            if (!lacking1) break;
        }
        if (step == ${9 * ceil_div(channels, run)}) {
            % for pixel in range(16 * bool(s.group)):
            sums[${pixel}] = pixel == ${pixel} ? direct : sums[${pixel}];
            % endfor
            ${"sums[pixel] = direct;" * (not s.group)}
        }
    }
    ${winograd.store("sums[pixel]", shape, column, width)}
    </%grid:each_vector>
}
