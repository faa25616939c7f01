<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="patch" file="/convolution/patch.cl.mako"/>
<%namespace name="run" file="/convolution/run.cl.mako"/>
<%
    x, weights, middle, taps = k.inputs
    k.buffer(x, "input"), k.buffer(weights, "weights"), k.buffer(taps, "taps")
    batch, height, breadth, channels = middle.shape
    _, out_height, out_width, _ = y.shape
    (top, _), (left, right) = second.padding
    (taps_down, taps_across), (stride_down, stride_across) = second.size, second.stride
    vector, is_quantized = f"float{s.width}", bool(middle.info.quantization)
    channel = (ix.variable("panel", channels // s.panel) * s.vectors + ix.variable("j", s.vectors)) * s.width + ix.lanes(s.width)
    centre = f" - {k.scalar('input_zero', zero)}" if x.info.quantization and not gathers else ""
    has_patches = gathers and not (in_runs or patch.is_in_place())
    def in_place(i):
        if gathers:
            return f"((__global const int *)pixels)[{i} * CHANNELS / 4 + step]"
        return c.load(k.storage(x), "pixels", f"{i} * CHANNELS + step") + centre
%>
// A work-item computes ${s.band} row(s) of a depthwise convolution for ${s.panel} channels. It makes the rows that
// it reads as it needs them, by a tiled GEMM, and keeps the last ${taps_down} in a ring, with their padding.
// Images are NHWC. Weights are [panel][step][${s.panel} filters], and taps [height][width][channel].
% if is_quantized:
// Centred values and their sums are small enough to be exact as floats.
% endif
${k.signature}
{
    ${tile.sizes()}
    const int panel = ${k.global_id(0)}, first_y = ${k.global_id(1)} * ${s.band}, image = ${k.global_id(2)}, group = 0;
    ${vector} ring[${taps_down}][${left + breadth + right}][${s.vectors}], factors[${taps_down * taps_across}][${s.vectors}];
    for (int j = 0; j < ${s.vectors}; ++j) {
        for (int tap = 0; tap < ${taps_down * taps_across}; ++tap) {
            factors[tap][j] = convert_${vector}(${k.load(taps, ix.variable("tap", taps_down * taps_across) * channels + channel, s.width)});
        }
        for (int i = 0; i < ${taps_down}; ++i) {
            for (int at = 0; at < ${left}; ++at) ring[i][at][j] = 0;
            for (int at = 0; at < ${right}; ++at) ring[i][${left + breadth} + at][j] = 0;
        }
    }
    ${run.declare() if in_runs else patch.declare() if has_patches else ""}
    int made = 0;
    for (int out_y = first_y; out_y < min(first_y + ${s.band}, ${out_height}); ++out_y) {
        for (made = max(made, out_y * ${stride_down}); made < out_y * ${stride_down} + ${taps_down}; ++made) {
            ${vector} (*line)[${s.vectors}] = ring[modulo(made, ${taps_down})] + ${left};
            if (!within(made - ${top}, ${height})) {
                for (int at = 0; at < ${breadth}; ++at) {
                    for (int j = 0; j < ${s.vectors}; ++j) line[at][j] = 0;
                }
                continue;
            }
            for (int next = 0; next < ${breadth}; next += ${s.rows}) {
                const int first_x = min(next, ${breadth - s.rows}), first_row = (image * ${height} + made - ${top}) * ${breadth} + first_x;
                % if in_runs:
                ${run.gather(x, f"(image * {height} + made - {top})")}
                % elif has_patches:
                for (int i = 0; i < ${s.rows}; ++i) {
                    const int row = first_row + i;
                    ${patch.gather(x)}
                }
                ${patch.correct()}
                % else:
                __global const ${c.stored(k.storage(x))} *pixels = input + first_row * CHANNELS;
                % endif
                ${run.multiply(weights, "panel") if in_runs else patch.multiply(weights, "panel", None if has_patches else in_place)}
                ${tile.as_array()}
                #pragma unroll
                for (int i = 0; i < ${s.rows}; ++i) {
                    #pragma unroll
                    for (int j = 0; j < ${s.vectors}; ++j) {
                        const int row = first_row + i;
                        ${k.feed("value", "sums[i][j]", ix.variable("row", p.m) * channels + channel, s.width)}
                        line[first_x + i][j] = ${f"convert_{vector}(value - {k.scalar('middle_zero', middle_zero)})" if is_quantized else "value"};
                    }
                }
            }
        }
        for (int next = 0; next < ${out_width}; next += ${s.run}) {
            const int first_x = min(next, ${out_width - s.run});
            for (int j = 0; j < ${s.vectors}; ++j) {
                ${vector} sums[${s.run}] = {0};
                #pragma unroll
                for (int i = 0; i < ${taps_down}; ++i) {
                    const ${vector} (*line)[${s.vectors}] = ring[modulo(out_y * ${stride_down} + i, ${taps_down})] + first_x * ${stride_across};
                    #pragma unroll
                    for (int pixel = 0; pixel < ${s.run}; ++pixel) {
                        % for tap in range(taps_across):
                        sums[pixel] += line[pixel * ${stride_across} + ${tap}][j] * factors[i * ${taps_across} + ${tap}][j];
                        % endfor
                    }
                }
                #pragma unroll
                for (int pixel = 0; pixel < ${s.run}; ++pixel) {
                    const int row = (image * ${out_height} + out_y) * ${out_width} + first_x + pixel;
                    ${k.store(f"convert_int{s.width}(sums[pixel])" if is_quantized else "sums[pixel]", ix.variable("row", batch * out_height * out_width) * channels + channel, s.width)}
                }
            }
        }
    }
}
