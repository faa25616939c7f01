## Given: the names of common.cl.mako; the `rows` of tiles; the results' `matrix`; the `least_share`
## of a tile's size that a pixel's terms must reach; the `run` of channels between two tests of a
## direct sum; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="winograd" file="/winograd/common.cl.mako"/>
<%
    products, x, weights, peaks, floors = k.inputs
    for tensor, name in ((products, "products"), (x, "input"), (weights, "weights")):
        k.buffer(tensor, name)
    (_, channels, _, panel), filters = weights.shape, products.shape[1] // 36
    shape = (x.shape[0], *window.output_size(x.shape[1:3]), filters)
    gains, runs = np.abs(matrix).max(0), ceil_div(channels, run)
    halfway = ["halfway[i][%d]" % n for n in range(6)]

    def sizes_of(names):
        return ["fabs(%s)" % name for name in names]

    def in_pairs(values):
        """Returns the sum as a tree, whose additions need not wait for each other."""
        half = len(values) // 2
        if not half:
            return values[0]
        return f"({in_pairs(values[:half])} + {in_pairs(values[half:])})"
%>
## Adds the products of one run of channels, from `first` of the pixel at (y, x), to `direct`.
<%def name="add_run(column, width)">
<% vector, terms = c.register("float32", width), c.names("term", run) %>
% for offset, term in enumerate(terms):
<%
    channel = ix.variable("first", channels) + offset
    cell = ix.ravel([*map(ix.variable, ("image", "y", "x"), x.shape), channel], x.shape)
    tap = (column // panel * channels + channel) * 9 + ix.variable("tap", 9)
%>
const ${vector} ${term} =
% if 0 < channels % run <= offset:
    first + ${offset} >= CHANNELS ? (${vector})(0) :
% endif
    ${k.load(x, cell)} * ${k.load(weights, tap * panel + column % panel, width)};
% endfor
direct += ${in_pairs(terms)};
terms += ${in_pairs(sizes_of(terms))};
</%def>
// Turns one tile's 6x6 products into 4x4 pixels, for a vector of filters. Images are NHWC.
// Products are [tile][6][6][filter], and weights are [panel][channel][tap][filter].
// Every pixel gets the rounding error of the whole tile, so it is kept only if its own terms are
// known to outweigh that error. Otherwise it is summed again directly.
${k.signature}
{
    ${k.sizes(OUT_HEIGHT=shape[1], OUT_WIDTH=shape[2], CHANNELS=channels)}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <% vector, ints = c.register("float32", width), c.register("int32", width) %>
    ${winograd.place(x)}
    ${vector} size = 0;
    ${vector} halfway[4][6];
    ${vector} sums[16];
    <%winograd:each name="j" count="${6}">
        % for i in range(6):
        <% at = winograd.in_tile(row, i, filters, column) %>
        const ${vector} product${i} = ${k.load(products, at, width)};
        % endfor
        ## An array of constants would cost Mesa's kernels one more buffer.
        const float gain =
            % for n, gain in enumerate(gains):
            % if gain != 1:
            j == ${n} ? ${c.literal(gain, "float32")} :
            % endif
            % endfor
            1.0f;
        size += gain * (${winograd.dot(gains, sizes_of(c.names("product", 6)))});
        % for i, factors in enumerate(matrix):
        halfway[${i}][j] = ${winograd.dot(factors, c.names("product", 6))};
        % endfor
    </%winograd:each>
    // What a pixel's terms must reach. Nothing reaches NaN, which so stands for infinity too.
    size = size * ${c.literal(least_share, "float32")}
        + ${k.load(peaks, row)} * ${k.load(floors, column, width)};
    const ${vector} least = isfinite(size) ? size : (${vector})(NAN);
    // Terms are at least as large as their sum, which settles most pixels. The others get a bit.
    ${ints} doubts${width} = 0;
    <%winograd:each name="i" count="${4}">
        % for j, factors in enumerate(matrix):
        sums[4 * i + ${j}] = ${winograd.dot(factors, halfway)};
        doubts${width} |=
            fabs(sums[4 * i + ${j}]) >= least ? (${ints})(0) : (${ints})(${1 << j} << 4 * i);
        % endfor
    </%winograd:each>
    ${winograd.or_lanes("doubts", width)}
    #pragma unroll 1
    for (int doubts = doubts1; doubts; doubts &= doubts - 1) {
        const int pixel = 31 - clz(doubts & -doubts);
        const int down = pixel >> 2;
        const int across = pixel & 3;
        if (first_y + down >= OUT_HEIGHT || first_x + across >= OUT_WIDTH) continue;
        const ${vector} needed = (doubts${width} >> pixel & 1) != 0 ? least : (${vector})(0);
        // The direct sum starts at the window's centre, and stops once its terms are large enough.
        ${vector} direct = 0;
        ${vector} terms = 0;
        int done = 0;
        #pragma unroll 1
        for (; done < ${9 * runs}; ++done) {
            const int tap = modulo(quotient(done, ${runs}) + 4, 9);
            const int first = modulo(done, ${runs}) * ${run};
            const int y = top + down + quotient(tap, 3);
            const int x = left + across + modulo(tap, 3);
            if (!within(y, HEIGHT) || !within(x, WIDTH)) continue;
            ${add_run(column, width)}
            const ${ints} lacking${width} = !(terms >= needed);
            ${winograd.or_lanes("lacking", width)}
            if (!lacking1) break;
        }
        if (done == ${9 * runs}) {
            % if s.group:
            % for pixel in range(16):
            sums[${pixel}] = pixel == ${pixel} ? direct : sums[${pixel}];
            % endfor
            % else:
            sums[pixel] = direct;
            % endif
        }
    }
    ${winograd.store("sums[pixel]", shape, column, width)}
    </%grid:each_vector>
}
