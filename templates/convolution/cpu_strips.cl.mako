## A CPU's tile over a *run*: neighbouring pixels of one output row. Their windows overlap, so the
## `strips` of the image under them are copied once, with their padding, and read at fixed offsets.
## Given: the names of windows.cl.mako.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="patch" file="/convolution/cpu_patch.cl.mako"/>

## The words of one row of a window. Where the last reads past the row, its weights are zeros.
<%def name="words()"><% return ceil_div(window.size[1] * p.k_per_tap, s.together) %></%def>

## The pixels of a strip.
<%def name="span()"><% return (s.rows - 1) * window.stride[1] + window.size[1] %></%def>

<%def name="declare()">
<% room = ceil_div(span() * p.k_per_tap + s.together - 1, 16) * 16 %>
${c.stored(patch.value_type())} strips[${window.size[0]}][${room}] __attribute__((aligned(64)));
% if window.size[1] * p.k_per_tap % s.together:
for (int down = 0; down < ${window.size[0]}; ++down) {
    for (int at = ${span() * p.k_per_tap}; at < ${room}; ++at) strips[down][at] = 0;
}
% endif
</%def>

## Copies the strips of the run that starts at column `first_x` of the output row `out_line`, which
## is counted through all the images.
<%def name="gather(x)">
<% (top, _), (left, _) = window.padding %>
const int top = modulo(out_line, OUT_HEIGHT) * ${window.stride[0]} - ${k.size(top)};
const int left = first_x * ${window.stride[1]} - ${k.size(left)};
for (int down = 0; down < ${window.size[0]}; ++down) {
    const int y = top + down * ${window.dilation[0]};
    const int start = ((quotient(out_line, OUT_HEIGHT) * HEIGHT + y) * WIDTH + left) * CHANNELS;
    ${c.stored(patch.value_type())} *patch = strips[down];
    ## With many channels, copying pixel by pixel is as fast.
    % if p.k_per_tap < 64:
    if (within(y, HEIGHT) && left >= 0 && left + ${span()} <= WIDTH) {
        const int source = start;
        const int target = 0;
        ${patch.copy(x, span() * p.k_per_tap)}
        continue;
    }
    % endif
    #pragma unroll 1
    for (int cell = 0; cell < ${span()}; ++cell) {
        const int target = cell * CHANNELS;
        if (within(y, HEIGHT) && within(left + cell, WIDTH)) {
            const int source = start + cell * CHANNELS;
            ${patch.copy(x, p.k_per_tap)}
        } else {
            ${patch.fill()}
        }
    }
}
</%def>

## An expression for the `word` of row `i` in the strip `down`.
<%def name="word_of(i)">
<% first = i * window.stride[1] * p.k_per_tap %>
% if s.together > 1:
as_${patch.word_type()}(vload${s.together}(0, strips[down] + (${first} + word * ${s.together})))
% else:
strips[down][${first} + word]
% endif
</%def>

## Declares the sums of the run with the weights of `panel`.
<%def name="multiply(weights)">
${windows.clear_sums()}
__global const ${c.stored(k.storage(weights))} *w =
    weights + panel * ${window.size[0] * words() * s.panel};
#pragma unroll 1
for (int down = 0; down < ${window.size[0]}; ++down) {
    ${patch.accumulate(weights, words(), word_of)}
}
</%def>
