## Given: the output's info `y`, whose bins are `rows`; the `scale` from boxes to pixels; `align`,
## a `RoiAlign`, or `None` to pool; the `farthest` corner and the `most_samples` along each axis;
## `reduce(width, a, b)`; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x, boxes, indices = k.inputs
    batch, height, breadth, channels = x.shape
    k.buffer(x, "input")
    scales = k.scalar("scale_x", scale[1]), k.scalar("scale_y", scale[0])
    box = ix.variable("box", y.shape[0])
%>
// Pools one bin of one box for a vector of channels. Images are NHWC, and pairs are (x, y).
${k.signature}
{
    #pragma OPENCL FP_CONTRACT OFF
    ${k.sizes(IMAGES=batch, HEIGHT=height, WIDTH=breadth, BINS_Y=y.shape[1], BINS_X=y.shape[2])}
    const int2 size = (int2)(WIDTH, HEIGHT);
    const int2 bins = (int2)(BINS_X, BINS_Y);
    <%grid:each_vector rows="${rows}" columns="${channels}" args="row, column, width">
    <%
        vector = c.register(y.dtype, width)
        def pixel(down, across):
            place = map(ix.variable, ("image", down, across), x.shape)
            return k.load(x, ix.ravel([*place, column], x.shape), width)
    %>
    const int box = quotient(row, BINS_Y * BINS_X);
    const float2 bin = (float2)(modulo(row, BINS_X), modulo(quotient(row, BINS_X), BINS_Y));
    const float4 scale = ${c.vector("float2", scales)}.xyxy;
    const float4 scaled = ${k.load(boxes, box * 4 + ix.lanes(4), 4)} * scale;
    const float4 corners = fmin(fmax(scaled, -${farthest}), ${farthest});
    const bool exists = ${k.load(indices, box)} >= 0 && ${k.load(indices, box)} < IMAGES;
    const int image = exists ? ${k.load(indices, box)} : 0;
    ${vector} result = 0;
    % if align:
    ${sampled(width, vector, pixel)}
    % else:
    ${largest(width, vector, pixel)}
    % endif
    ${k.store("result", row * channels + column, width)}
    </%grid:each_vector>
}
## RoiPooling takes the largest of the whole pixels in the bin.
<%def name="largest(width, vector, pixel)">
const float2 first = round(corners.lo);
const float2 extent = fmax(round(corners.hi) - first + 1.0f, 1.0f);
// An edge that should be whole must not be rounded past it by a device's rough division.
const float2 side = true_quotient2(extent, convert_float2(bins));
const int2 low = clamp(convert_int2(floor(side * bin + first)), (int2)(0), size);
const int2 high = clamp(convert_int2(ceil(side * (bin + 1.0f) + first)), (int2)(0), size);
if (exists && all(low < high)) {
    result = -INFINITY;
    for (int y = low.y; y < high.y; ++y) {
        for (int x = low.x; x < high.x; ++x) {
            const ${vector} cell = ${pixel("y", "x")};
            result = ${reduce(width, "result", "cell")};
        }
    }
}
</%def>
## RoiAlign interpolates at a grid of points in the bin.
<%def name="sampled(width, vector, pixel)">
% if align.half_pixel:
const float2 first = corners.lo - 0.5f;
const float2 extent = corners.hi - 0.5f - first;
% else:
const float2 first = corners.lo;
const float2 extent = fmax(corners.hi - first, 1.0f);
% endif
const int2 asked = (int2)(${align.samples[1]}, ${align.samples[0]});
const int2 most = (int2)(${k.size(most_samples[1])}, ${k.size(most_samples[0])});
const int2 adaptive = clamp((convert_int2(ceil(extent)) + bins - 1) / bins, (int2)(0), most);
const int2 samples = asked > 0 ? asked : adaptive;
if (exists && all(samples > 0)) {
    const float2 side = true_quotient2(extent, convert_float2(bins));
    const float2 start = first + bin * side;
    % if align.method == "max":
    result = -INFINITY;
    % endif
    for (int i = 0; i < samples.y; ++i) {
        for (int j = 0; j < samples.x; ++j) {
            const float2 along = ((float2)(j, i) + 0.5f) * side;
            const float2 at = start + true_quotient2(along, convert_float2(samples));
            const float2 inside = clamp(at, (float2)(0.0f), convert_float2(size - 1));
            const int left = inside.x;
            const int right = min(left + 1, WIDTH - 1);
            const int top = inside.y;
            const int bottom = min(top + 1, HEIGHT - 1);
            const float2 share = inside - floor(inside);
            const float2 rest = 1.0f - share;
            % if align.zeros_outside:
            const ${c.register(y.dtype)} counts = all(at >= -1.0f && at <= convert_float2(size));
            % else:
            const ${c.register(y.dtype)} counts = 1;
            % endif
            % for down, weight_y in (("top", "rest.y"), ("bottom", "share.y")):
            % for across, weight_x in (("left", "rest.x"), ("right", "share.x")):
            {
                const ${vector} term = counts * ${weight_y} * ${weight_x} * ${pixel(down, across)};
                result = ${reduce(width, "result", "term")};
            }
            % endfor
            % endfor
        }
    }
    % if align.method == "average":
    result /= samples.x * samples.y;
    % endif
}
</%def>
