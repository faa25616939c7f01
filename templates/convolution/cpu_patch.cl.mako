## A CPU's tile over `patches`: private copies of its rows' windows, each a flat list of words.
## A word is one number, or an integer that holds the `s.together` values that the schedule's `dot`
## instruction takes at once. Given: the names of windows.cl.mako.
<%! from gpuacc.backends.opencl.compiler.families.gemm.instructions import BYTE_DOTS %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>

## The type of the values in a patch.
<%def name="value_type()"><%
    return BYTE_DOTS[s.dot].dtype if s.dot else np.dtype(sum_dtype)
%></%def>

## The C type of a word.
<%def name="word_type()"><%
    return c.stored("i%d" % (value_type().itemsize * s.together) if s.dot else sum_dtype)
%></%def>

## Whether the weights have a zero point, which needs the total of each row's values.
<%def name="has_totals()"><% return bool(sign_shift and sign_shift.weights_zero) %></%def>

<%def name="words()"><% return ceil_div(p.k, s.together) %></%def>

## The lanes of the vectors in which a patch is totalled, and the count of those vectors.
<%def name="total_vectors()"><%
    ints = ceil_div(p.k * value_type().itemsize, 4)
    width = c.widest(min(max(ints, 4), s.width))
    return width, ceil_div(ints, width)
%></%def>

## Whether the pixels of a 1x1 convolution are already what their patches would be.
<%def name="is_in_place()"><%
    is_plain = is_pointwise and value_type().itemsize == 1 and p.k % s.together == 0
    return is_plain and not (sign_shift.flips_input or has_totals())
%></%def>

<%def name="declare()">
<%
    width, vectors = total_vectors()
    room = 4 * width * vectors // value_type().itemsize if has_totals() else words() * s.together
%>
union {
    ${c.stored(value_type())} values[${room}];
    ${word_type()} words[${room // s.together}];
    % if has_totals():
    int${width} vectors[${vectors}];
    % endif
} patches[${s.rows}];
% if room > p.k:
for (int i = 0; i < ${s.rows}; ++i) {
    for (int at = ${p.k}; at < ${room}; ++at) patches[i].values[at] = 0;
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
        value += " - 128" if sign_shift.signed_input else " + 128"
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
<%
    width, vectors = total_vectors()
    total = BYTE_DOTS[s.dot].total
%>
for (int i = 0; i < ${s.rows}; ++i) {
    int${width} totals${width} = 0;
    for (int at = 0; at < ${vectors}; ++at) {
        const int${width} values = patches[i].vectors[at];
        totals${width} = ${total.format(n=width, sums="totals%d" % width, vector="values")};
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
<% dot = BYTE_DOTS.get(s.dot) %>
% if dot and dot.rows == 2:
${accumulate_squares(dot, count, read)}
% else:
${accumulate_rows(dot, weights, count, read)}
% endif
</%def>

<%def name="accumulate_rows(dot, weights, count, read)">
<% vector = word_type() + str(s.width) if dot else c.register(sum_dtype, s.width) %>
#pragma unroll 1
for (int word = 0; word < ${count}; ++word, w += ${s.panel}) {
    % for j in range(s.vectors):
    % if not dot:
    const ${vector} w${j} = ${c.load(k.storage(weights), "w", str(j * s.width), s.width, True)};
    % elif dot.widens:
    const ${vector} w${j} = widened_pairs${s.width}(((__global const ushort${s.width} *)w)[${j}]);
    % else:
    const ${vector} w${j} = ((__global const ${vector} *)w)[${j}];
    % endif
    % endfor
    % for i in range(s.rows):
    const ${word_type()} x${i} = ${capture(read, i=i).strip()};
    % for j in range(s.vectors):
    % if dot:
    sum${i}_${j} = ${dot.added(s.width, "sum%d_%d" % (i, j), "w%d" % j, "x%d" % i)};
    % else:
    sum${i}_${j} += x${i} * w${j};
    % endif
    % endfor
    % endfor
}
</%def>

## For an instruction that takes two rows at once. An odd tile's last row is paired with itself.
<%def name="accumulate_squares(dot, count, read)">
<% pairs = [(i, min(i + 1, s.rows - 1)) for i in range(0, s.rows, 2)] %>
% for top, bottom in pairs:
% for j in range(s.vectors):
int8 squares${top}_${j} = (int8)(sum${top}_${j}, sum${bottom}_${j}).s01452367;
% endfor
% endfor
#pragma unroll 1
for (int word = 0; word < ${count}; ++word, w += ${s.panel}) {
    % for top, bottom in pairs:
    const long2 x${top} = (long2)(
        ${capture(read, i=top).strip()},
        ${capture(read, i=bottom).strip()});
    % endfor
    % for j in range(s.vectors):
    const long4 w${j} = ((__global const long4 *)w)[${j}];
    % for top, _ in pairs:
    squares${top}_${j} = ${dot.added(4, "squares%d_%d" % (top, j), "w%d" % j, "x%d" % top)};
    % endfor
    % endfor
}
% for i in range(s.rows):
% for j in range(s.vectors):
sum${i}_${j} = squares${i - i % 2}_${j}.${"s2367" if i % 2 else "s0145"};
% endfor
% endfor
</%def>
