<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="patch" file="/convolution/patch.cl.mako"/>
## A CPU's tile over a *run*: neighbouring pixels of one output row. Their windows overlap, so the
## `strips` of the image under them are copied once, with their padding, and read at fixed offsets.

## The steps of one row of a window. Where the last reads past the row, its weights are zeros.
<%def name="steps()"><% return ceil_div(window.size[1] * p.k_per_tap, s.together) %></%def>

<%def name="span()"><% return (s.rows - 1) * window.stride[1] + window.size[1] %></%def>

<%def name="declare()">
<% room = ceil_div(span() * p.k_per_tap + s.together - 1, 16) * 16 %>
${c.stored(patch.word_type())} strips[${window.size[0]}][${room}] __attribute__((aligned(64)));
% if window.size[1] * p.k_per_tap % s.together:
for (int down = 0; down < ${window.size[0]}; ++down) {
    for (int at = ${span() * p.k_per_tap}; at < ${room}; ++at) strips[down][at] = 0;
}
% endif
</%def>

## Copies the strips of the run that starts at column `first_x` of `line`, counted through all images.
<%def name="gather(x, line)">
<% has_inside = p.k_per_tap < 64 %>
const int top = modulo(${line}, OUT_HEIGHT) * ${window.stride[0]} - ${k.size(window.padding[0][0])};
const int left = first_x * ${window.stride[1]} - ${k.size(window.padding[1][0])};
for (int down = 0; down < ${window.size[0]}; ++down) {
    const int y = top + down * ${window.dilation[0]}, start = ((quotient(${line}, OUT_HEIGHT) * HEIGHT + y) * WIDTH + left) * CHANNELS;
    ${c.stored(patch.word_type())} *patch = strips[down];
    % if has_inside:
    if (within(y, HEIGHT) && left >= 0 && left + ${span()} <= WIDTH) {
        ${patch.copy(x, "start", 0, span() * p.k_per_tap)}
        continue;
    }
    % endif
    #pragma unroll 1
    for (int cell = 0; cell < ${span()}; ++cell) {
        if (within(y, HEIGHT) && within(left + cell, WIDTH)) {
            ${patch.copy(x, "start + cell * CHANNELS", "cell * CHANNELS", p.k_per_tap)}
        } else {
            ${patch.fill("cell * CHANNELS")}
        }
    }
}
</%def>

## Declares the sums of the run with the weights of `panel`.
<%def name="multiply(weights, panel)">
<%
    def read(i):
        at = f"{i * window.stride[1] * p.k_per_tap} + step * {s.together}"
        return f"as_int(vload{s.together}(0, strips[down] + ({at})))" if s.together > 1 else f"strips[down][{at}]"
%>
${tile.clear()}
__global const ${c.stored(k.storage(weights))} *w = weights + (${panel}) * ${window.size[0] * steps() * s.panel};
#pragma unroll 1
for (int down = 0; down < ${window.size[0]}; ++down) {
    ${patch.accumulate(weights, steps(), read)}
}
</%def>
