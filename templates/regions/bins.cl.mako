<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x, boxes, indices = k.inputs
    batch, height, breadth, channels = x.shape
    k.buffer(x, "input")
%>
// Pools one bin of one box for a vector of channels. Images are NHWC, and pairs are (x, y).
${k.signature}
{
    #pragma OPENCL FP_CONTRACT OFF
    ${k.sizes(IMAGES=batch, HEIGHT=height, WIDTH=breadth, BINS_Y=y.shape[1], BINS_X=y.shape[2])}
    const int2 size = (int2)(WIDTH, HEIGHT), bins = (int2)(BINS_X, BINS_Y);
    <%grid:each_vector rows="${rows}" columns="${channels}" args="row, column, width">
    <%
        vector, box = c.register(y.dtype, width), ix.variable("box", y.shape[0])
        def pixel(down, across):
            cell = [ix.variable("image", batch), ix.variable(down, height), ix.variable(across, breadth), column]
            return k.load(x, ix.ravel(cell, x.shape), width)
    %>
    const int box = quotient(row, BINS_Y * BINS_X);
    const float2 bin = (float2)(modulo(row, BINS_X), modulo(quotient(row, BINS_X), BINS_Y));
    const float4 scale = (float2)(${k.scalar("scale_x", scale[1])}, ${k.scalar("scale_y", scale[0])}).xyxy;
    const float4 corners = fmin(fmax(${k.load(boxes, box * 4 + ix.lanes(4), 4)} * scale, -${farthest}), ${farthest});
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
<%def name="largest(width, vector, pixel)">
const float2 first = round(corners.lo), extent = fmax(round(corners.hi) - first + 1.0f, 1.0f);
// An edge that should be whole must not be rounded past it by a device's rough division.
const float2 step = true_quotient2(extent, convert_float2(bins));
const int2 low = clamp(convert_int2(floor(step * bin + first)), (int2)(0), size);
const int2 high = clamp(convert_int2(ceil(step * (bin + 1.0f) + first)), (int2)(0), size);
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
<%def name="sampled(width, vector, pixel)">
% if align.half_pixel:
const float2 first = corners.lo - 0.5f, extent = corners.hi - 0.5f - first;
% else:
const float2 first = corners.lo, extent = fmax(corners.hi - first, 1.0f);
% endif
const int2 asked = (int2)(${align.samples[1]}, ${align.samples[0]});
const int2 most = (int2)(${k.size(most_samples[1])}, ${k.size(most_samples[0])});
const int2 samples = asked > 0 ? asked : clamp((convert_int2(ceil(extent)) + bins - 1) / bins, (int2)(0), most);
if (exists && all(samples > 0)) {
    const float2 step = true_quotient2(extent, convert_float2(bins)), start = first + bin * step;
    % if align.method == "max":
    result = -INFINITY;
    % endif
    for (int i = 0; i < samples.y; ++i) {
        for (int j = 0; j < samples.x; ++j) {
            const float2 at = start + true_quotient2(((float2)(j, i) + 0.5f) * step, convert_float2(samples));
            const float2 inside = clamp(at, (float2)(0.0f), convert_float2(size - 1));
            const int left = inside.x, right = min(left + 1, WIDTH - 1);
            const int top = inside.y, bottom = min(top + 1, HEIGHT - 1);
            const float2 share = inside - floor(inside), rest = 1.0f - share;
            const ${c.register(y.dtype)} counts = ${"all(at >= -1.0f && at <= convert_float2(size))" if align.zeros_outside else "1"};
            % for down, weight_y in (("top", "rest.y"), ("bottom", "share.y")):
            % for across, weight_x in (("left", "rest.x"), ("right", "share.x")):
            const ${vector} ${down}_${across} = counts * ${weight_y} * ${weight_x} * ${pixel(down, across)};
            result = ${reduce(width, "result", f"{down}_{across}")};
            % endfor
            % endfor
        }
    }
    % if align.method == "average":
    result /= samples.x * samples.y;
    % endif
}
</%def>
