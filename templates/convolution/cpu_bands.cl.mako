## Given: the names of windows.cl.mako for the GEMM, and whether that `gathers`, or `in_runs`; the
## depthwise layer's window `second`, its output's info `y`, and its input's `middle_zero` point;
## and a `Bands` schedule.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="patch" file="/convolution/cpu_patch.cl.mako"/>
<%namespace name="strips" file="/convolution/cpu_strips.cl.mako"/>
<%
    x, weights, middle, taps = k.inputs
    for tensor, name in ((x, "input"), (weights, "weights"), (taps, "taps")):
        k.buffer(tensor, name)
    batch, height, breadth, channels = middle.shape
    assert channels % s.panel == 0 and p.groups == 1 and second.dilation == (1, 1)
    _, out_height, out_width, _ = y.shape
    (top, _), (left, right) = second.padding
    (taps_down, taps_across), (stride_down, stride_across) = second.size, second.stride
    vector, is_quantized = c.register("float32", s.width), bool(middle.info.quantization)
    in_panel = ix.variable("panel", channels // s.panel) * s.vectors + ix.variable("j", s.vectors)
    channel = in_panel * s.width + ix.lanes(s.width)
    has_patches = gathers and not (in_runs or patch.is_in_place())
%>
## Declares the GEMM's sums for the pixels from `first_x` of the row `out_line`.
<%def name="multiply()">
% if in_runs:
${strips.gather(x)}
${strips.multiply(weights)}
% elif has_patches:
for (int i = 0; i < ${s.rows}; ++i) {
    const int row = first_row + i;
    ${patch.gather(x)}
}
${patch.correct()}
<%patch:multiply weights="${weights}" panel="panel" args="i">
patches[${i}].words[word]
</%patch:multiply>
% else:
__global const ${c.stored(k.storage(x))} *pixels = input + first_row * CHANNELS;
<%patch:multiply weights="${weights}" panel="panel" args="i">
% if gathers:
((__global const ${patch.word_type()} *)pixels)[${i} * CHANNELS / ${s.together} + word]
% else:
${k.centred(c.load(k.storage(x), "pixels", str(i) + " * CHANNELS + word"), zero)}
% endif
</%patch:multiply>
% endif
</%def>
## Fills the `line` of the ring with row `made` of the padded image between the two layers.
<%def name="make_line()">
const int out_line = image * ${height} + made - ${top};
for (int next = 0; next < ${breadth}; next += ${s.rows}) {
    const int first_x = min(next, ${breadth - s.rows});
    const int first_row = out_line * ${breadth} + first_x;
    ${multiply()}
    ${tile.as_array()}
    #pragma unroll
    for (int i = 0; i < ${s.rows}; ++i) {
        #pragma unroll
        for (int j = 0; j < ${s.vectors}; ++j) {
            const int row = first_row + i;
            ${k.feed("value", "sums[i][j]", ix.variable("row", p.m) * channels + channel, s.width)}
            % if is_quantized:
            line[first_x + i][j] = convert_${vector}(${k.centred("value", middle_zero, "middle")});
            % else:
            line[first_x + i][j] = value;
            % endif
        }
    }
}
</%def>
## Computes and stores a run of pixels from `first_x` of row `out_y`, for vector `j` of the panel.
<%def name="convolve_run()">
<% at = ix.variable("row", batch * out_height * out_width) * channels + channel %>
${vector} sums[${s.run}] = {0};
#pragma unroll
for (int i = 0; i < ${taps_down}; ++i) {
    const ${vector} (*line)[${s.vectors}] =
        ring[modulo(out_y * ${stride_down} + i, ${taps_down})] + first_x * ${stride_across};
    #pragma unroll
    for (int pixel = 0; pixel < ${s.run}; ++pixel) {
        % for tap in range(taps_across):
        sums[pixel] +=
            line[pixel * ${stride_across} + ${tap}][j] * factors[i * ${taps_across} + ${tap}][j];
        % endfor
    }
}
#pragma unroll
for (int pixel = 0; pixel < ${s.run}; ++pixel) {
    const int row = (image * ${out_height} + out_y) * ${out_width} + first_x + pixel;
    % if is_quantized:
    ${k.store(c.convert("sums[pixel]", "int32", s.width), at, s.width)}
    % else:
    ${k.store("sums[pixel]", at, s.width)}
    % endif
}
</%def>
// A work-item computes ${s.band} row(s) of a depthwise convolution for ${s.panel} channels. It
// makes the rows that it reads as it needs them, by a tiled GEMM, and keeps the last ${taps_down}
// in a ring, with their padding. Images are NHWC.
// Weights are [panel][word][${s.panel} filters], and taps [height][width][channel].
% if is_quantized:
// Centred values and their sums are small enough to be exact as floats.
% endif
${k.signature}
{
    ${windows.sizes()}
    const int panel = ${k.global_id(0)};
    const int first_y = ${k.global_id(1)} * ${s.band};
    const int image = ${k.global_id(2)};
    const int group = 0;
    ${vector} ring[${taps_down}][${left + breadth + right}][${s.vectors}];
    ${vector} factors[${taps_down * taps_across}][${s.vectors}];
    // The taps become floats, and the ring gets its padding.
    for (int j = 0; j < ${s.vectors}; ++j) {
        for (int tap = 0; tap < ${taps_down * taps_across}; ++tap) {
            <% at = ix.variable("tap", taps_down * taps_across) * channels + channel %>
            factors[tap][j] = convert_${vector}(${k.load(taps, at, s.width)});
        }
        for (int i = 0; i < ${taps_down}; ++i) {
            for (int at = 0; at < ${left}; ++at) ring[i][at][j] = 0;
            for (int at = 0; at < ${right}; ++at) ring[i][${left + breadth} + at][j] = 0;
        }
    }
    % if in_runs:
    ${strips.declare()}
    % elif has_patches:
    ${patch.declare()}
    % endif
    int made = 0;
    for (int out_y = first_y; out_y < min(first_y + ${s.band}, ${out_height}); ++out_y) {
        const int needed = out_y * ${stride_down};
        for (made = max(made, needed); made < needed + ${taps_down}; ++made) {
            ${vector} (*line)[${s.vectors}] = ring[modulo(made, ${taps_down})] + ${left};
            if (!within(made - ${top}, ${height})) {
                for (int at = 0; at < ${breadth}; ++at) {
                    for (int j = 0; j < ${s.vectors}; ++j) line[at][j] = 0;
                }
                continue;
            }
            ${make_line()}
        }
        for (int next = 0; next < ${out_width}; next += ${s.run}) {
            const int first_x = min(next, ${out_width - s.run});
            for (int j = 0; j < ${s.vectors}; ++j) {
                ${convolve_run()}
            }
        }
    }
}
