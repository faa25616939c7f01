## What the tiled GEMMs share. A tile is `s.rows` output pixels, from `first_row`, by
## `s.vectors` vectors of filters. Rows past the end repeat the last, and are not stored.

<%def name="sizes()">
${k.sizes(M=p.m, N=p.n, K_PER_TAP=p.k_per_tap, CHANNELS=k.inputs[0].shape[-1], PANELS=ceil_div(p.n, s.panel))}
% if not is_pointwise:
<% height, width = k.inputs[0].shape[1:3]; out_height, out_width = window.output_size((height, width)) %>
${k.sizes(HEIGHT=height, WIDTH=width, OUT_HEIGHT=out_height, OUT_WIDTH=out_width)}
% endif
</%def>

<%def name="clear()">
% for i in range(s.rows):
${c.register(sum_dtype, s.width)} ${", ".join(f"sum{i}_{j} = 0" for j in range(s.vectors))};
% endfor
</%def>

## Declares where the window of `row{i}` starts in the input.
<%def name="window_start(i)">
% if is_pointwise:
const int start${i} = row${i} * CHANNELS + group * K_PER_TAP;
% else:
const int top${i} = modulo(quotient(row${i}, OUT_WIDTH), OUT_HEIGHT) * ${window.stride[0]} - ${k.size(window.padding[0][0])};
const int left${i} = modulo(row${i}, OUT_WIDTH) * ${window.stride[1]} - ${k.size(window.padding[1][0])};
const int start${i} = ((quotient(row${i}, OUT_HEIGHT * OUT_WIDTH) * HEIGHT + top${i}) * WIDTH + left${i}) * CHANNELS + group * K_PER_TAP;
% endif
</%def>

## Declares the sums, and where each row's window starts.
<%def name="start(may_overshoot=False)">
${clear()}
% for i in range(s.rows):
const int row${i} = ${f"first_row + {i}" if k.divides(s.rows, p.m) and not may_overshoot else f"min(first_row + {i}, M - 1)"};
${window_start(i)}
% endfor
</%def>

<%def name="tap_offsets()">
const int dy = quotient(tap, ${window.size[1]}) * ${window.dilation[0]}, dx = modulo(tap, ${window.size[1]}) * ${window.dilation[1]};
</%def>

## The condition under which the tap of row `i` is inside the image.
<%def name="inside(i)"><% return f"within(top{i} + dy, HEIGHT) & within(left{i} + dx, WIDTH)" %></%def>

## Runs the caller's body for each tap, which lies `shift` after a window's start. The body gets,
## for each row, the condition under which the tap is inside the image; None if it always is.
<%def name="each_tap()">
% if is_pointwise:
const int tap = 0, shift = 0;
${caller.body(inside=None)}
% else:
for (int tap = 0; tap < ${p.taps}; ++tap) {
    ${tap_offsets()}
    const int shift = (dy * WIDTH + dx) * CHANNELS;
    ${caller.body(inside=[inside(i) for i in range(s.rows)] if any(map(any, window.padding)) else None)}
}
% endif
</%def>

<%def name="as_array()">
const ${c.register(sum_dtype, s.width)} sums[${s.rows}][${s.vectors}] = {
    % for i in range(s.rows):
    {${", ".join(f"sum{i}_{j}" for j in range(s.vectors))}},
    % endfor
};
</%def>

## Stores the tile. Its vector `j` is vector `first_vector + j * spacing` of the group's columns.
## Rows from `end` on are left out.
<%def name="store(spacing, unroll, end='M')">
<%
    has_row = f"row < {end} && " if end else ""
    vectors, tail = divmod(p.n, s.width)
    line = (ix.variable("row", p.m) * p.groups + ix.variable("group", p.groups)) * p.n
%>
${as_array()}
${"#pragma unroll" if unroll else "#pragma unroll 1"}
for (int i = 0; i < ${s.rows}; ++i) {
    ${"#pragma unroll 1" if k.has_long_store and not unroll else "#pragma unroll"}
    for (int j = 0; j < ${s.vectors}; ++j) {
        const int row = first_row + i, vector = first_vector + j * ${spacing};
        % if vectors:
        if (${has_row}vector < ${k.size(vectors)}) ${k.store("sums[i][j]", line + ix.variable("vector", vectors) * s.width + ix.lanes(s.width), s.width)}
        % endif
        % if k.may_be_nonzero(tail):
        if (${has_row}vector == ${k.size(vectors)}) {
            ${c.register(sum_dtype)} lanes[${s.width}];
            vstore${s.width}(sums[i][j], 0, lanes);
            for (int extra = 0; extra < ${k.size(tail)}; ++extra) ${k.store("lanes[extra]", line + ix.variable("extra", tail) + vectors * s.width, 1)}
        }
        % endif
    }
}
</%def>
