## A CPU's tile over `patches`: private copies of its rows' windows, each a flat list of words.
## A word is one number, or an int that holds `s.together` 8-bit values, widened if they are two.
## Given: the names of windows.cl.mako.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>

## The type of the values in a patch.
<%def name="value_type()"><%
    return np.dtype({1: sum_dtype, 2: np.int16, 4: np.uint8}[s.together])
%></%def>

## Whether the weights have a zero point, which needs the total of each row's values.
<%def name="has_totals()"><% return bool(sign_shift and sign_shift.weights_zero) %></%def>

<%def name="words()"><% return ceil_div(p.k, s.together) %></%def>

## The lanes of the vectors in which a patch is totalled.
<%def name="total_width()"><% return c.widest(min(max(words(), 4), s.width)) %></%def>

## Whether the pixels of a 1x1 convolution are already what their patches would be.
<%def name="is_in_place()"><%
    is_plain = is_pointwise and s.together == 4 and p.k % 4 == 0
    return is_plain and not (sign_shift.flips_input or has_totals())
%></%def>

## The function that adds the products of two vectors of words to a third.
<%def name="add(width)">add_${"quads" if s.together == 4 else "pairs"}${width}</%def>

<%def name="declare()">
<% room = ceil_div(words(), total_width()) * total_width() if has_totals() else words() %>
union {
    ${c.stored(value_type())} values[${room * s.together}];
    ${c.register(sum_dtype)} words[${room}];
    % if has_totals():
    int${total_width()} vectors[${room // total_width()}];
    % endif
} patches[${s.rows}];
% if room * s.together > p.k:
for (int i = 0; i < ${s.rows}; ++i) {
    for (int at = ${p.k}; at < ${room * s.together}; ++at) patches[i].values[at] = 0;
}
% endif
% if has_totals():
int corrections[${s.rows}];
% endif
</%def>

## Copies `width` values from `input[source + at]` to `patch[target + at]`.
<%def name="move(x, width)">
<%
    value = c.load(k.storage(x), "input", "source + at", width)
    if not sign_shift:
        value = k.centred(value, zero)
    elif sign_shift.flips_input:
        value += " + 128"
%>
% if width > 1:
vstore${width}(${c.convert(value, value_type(), width)}, 0, patch + (target + at));
% else:
patch[target + at] = ${c.convert(value, value_type(), 1)};
% endif
</%def>

## Copies `count` neighbours from `input[source]` to `patch[target]`. The last vector may overlap.
<%def name="copy(x, count)">
<% width = c.widest(count) %>
for (int at = 0; at < ${count - count % width}; at += ${width}) {
    ${move(x, width)}
}
% if count % width:
{
    const int at = ${count - width};
    ${move(x, width)}
}
% endif
</%def>

## Puts a pixel of padding at `patch[target]`.
<%def name="fill()">
<% padding = k.argument("padding", sign_shift.input_zero) if sign_shift else 0 %>
for (int at = 0; at < K_PER_TAP; ++at) patch[target + at] = ${padding};
</%def>

## Copies the window of `row` into patch `i`.
<%def name="gather(x)">
<%
    (height, width), (span_y, span_x), (gap_y, gap_x) = window.size, window.span, window.dilation
    # Without dilation or groups, the taps of one row of a window lie together in the image.
    together = width if gap_x == 1 and p.groups == 1 else 1
%>
${c.stored(value_type())} *patch = patches[i].values;
${windows.start("")}
% if is_pointwise:
const int source = start;
const int target = 0;
${copy(x, p.k_per_tap)}
% else:
if (top >= 0 && top + ${span_y} <= HEIGHT && left >= 0 && left + ${span_x} <= WIDTH) {
    for (int down = 0; down < ${height}; ++down) {
        for (int across = 0; across < ${width}; across += ${together}) {
            const int source = start + (down * ${gap_y} * WIDTH + across * ${gap_x}) * CHANNELS;
            const int target = (down * ${width} + across) * K_PER_TAP;
            ${copy(x, together * p.k_per_tap)}
        }
    }
} else {
    #pragma unroll 1
    for (int tap = 0; tap < ${p.taps}; ++tap) {
        ${windows.tap_offsets()}
        const int target = tap * K_PER_TAP;
        if (${windows.inside("")}) {
            const int source = start + (dy * WIDTH + dx) * CHANNELS;
            ${copy(x, p.k_per_tap)}
        } else {
            ${fill()}
        }
    }
}
% endif
</%def>

## Notes what the weights' zero point takes from the sums of each patch.
<%def name="correct()">
% if has_totals():
<% width, ones = total_width(), "0x01010101" if s.together == 4 else "0x00010001" %>
for (int i = 0; i < ${s.rows}; ++i) {
    int${width} totals${width} = 0;
    for (int at = 0; at < ${ceil_div(words(), width)}; ++at) {
        totals${width} = ${add(width)}(totals${width}, patches[i].vectors[at], ${ones});
    }
    % while width > 1:
    const int${c.suffix(width // 2)} totals${width // 2} = totals${width}.lo + totals${width}.hi;
    <% width //= 2 %>
    % endwhile
    corrections[i] = -${k.argument("weights_zero", sign_shift.weights_zero)} * totals1;
}
% endif
</%def>

## Declares the sums of a tile with the weights of `panel`. The caller's body is an expression for
## the `word` of row `i`.
<%def name="multiply(weights, panel)">
% for i in range(s.rows):
% for j in range(s.vectors):
% if has_totals():
${c.register(sum_dtype, s.width)} sum${i}_${j} = corrections[${i}];
% else:
${c.register(sum_dtype, s.width)} sum${i}_${j} = 0;
% endif
% endfor
% endfor
__global const ${c.stored(k.storage(weights))} *w = weights + (${panel}) * ${words() * s.panel};
${accumulate(weights, words(), caller.body)}
</%def>

## Adds `count` words to the sums, and moves the weights `w` past them. `read(i=i)` writes a word.
<%def name="accumulate(weights, count, read)">
<% vector, stored = c.register(sum_dtype, s.width), k.storage(weights) %>
#pragma unroll 1
for (int word = 0; word < ${count}; ++word, w += ${s.panel}) {
    % for j in range(s.vectors):
    % if s.together == 1:
    const ${vector} w${j} = ${c.load(stored, "w", str(j * s.width), s.width, True)};
    % elif s.together == 2:
    const ${vector} w${j} = widened_pairs${s.width}(((__global const ushort${s.width} *)w)[${j}]);
    % else:
    const ${vector} w${j} = ((__global const ${vector} *)w)[${j}];
    % endif
    % endfor
    % for i in range(s.rows):
    const ${vector} x${i} = (${vector})(${capture(read, i=i).strip()});
    % for j in range(s.vectors):
    % if sign_shift:
    sum${i}_${j} = ${add(s.width)}(sum${i}_${j}, x${i}, w${j});
    % else:
    sum${i}_${j} += x${i} * w${j};
    % endif
    % endfor
    % endfor
}
</%def>
