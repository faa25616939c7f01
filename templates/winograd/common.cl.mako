## What Winograd's kernels share. A *tile* is 4x4 output pixels, and its *patch* 6x6 input pixels.
## Given: the `window`, and the `tiles` as (images, down, across).

## An expression: one row of a constant matrix times named values, which are of type `scalar`.
<%def name="dot(factors, names, scalar='float')"><%
    def term(factor, name):
        literal = c.literal(factor, "float32") if scalar == "float" else c.vector(scalar, [factor])
        return name if factor == 1 else literal + " * " + name
    return " + ".join(term(factor, name) for factor, name in zip(factors, names) if factor)
%></%def>

## Declares where the tile of `row` lies, and the `top` and `left` of its patch in the images `x`.
<%def name="place(x=None)">
${k.sizes(DOWN=tiles[1], ACROSS=tiles[2])}
const int image = quotient(row, DOWN * ACROSS);
const int first_y = modulo(quotient(row, ACROSS), DOWN) * 4;
const int first_x = modulo(row, ACROSS) * 4;
% if x is not None:
${k.sizes(HEIGHT=x.shape[1], WIDTH=x.shape[2])}
const int top = first_y - ${k.size(window.padding[0][0])};
const int left = first_x - ${k.size(window.padding[1][0])};
% endif
</%def>

## The index of place (`i`, j) of a tile in a tensor of [tile][6][6][`channels`].
<%def name="in_tile(row, i, channels, column)"><%
    return (row * 36 + ix.variable("j", 6) + 6 * i) * channels + column
%></%def>

## Stores `value` for each `pixel` of the tile that lies within images of `shape`.
<%def name="store(value, shape, column, width)">
<%
    place = map(ix.variable, ("image", "out_y", "out_x"), shape)
    text = k.store(value, ix.ravel([*place, column], shape), width)
%>
<%self:each name="pixel" count="${16}">
    const int out_y = first_y + (pixel >> 2);
    const int out_x = first_x + (pixel & 3);
    if (out_y < OUT_HEIGHT && out_x < OUT_WIDTH) ${text}
</%self:each>
</%def>

## From `name` with the suffix `width`, declares `name` with the suffix 1: the OR of its lanes.
## PoCL's any() and all() branch on each pair of lanes.
<%def name="or_lanes(name, width)">
% for half in (lanes for lanes in (8, 4, 2, 1) if lanes < width):
const int${c.suffix(half)} ${name}${half} = ${name}${2 * half}.lo | ${name}${2 * half}.hi;
% endfor
</%def>

## Runs the caller's body for each `name` below `count`. A GPU keeps arrays in registers only if
## that is written out, and a CPU's compiler takes long over so much code.
<%def name="each(name, count)">
% if s.group:
% for n in range(count):
{
    const int ${name} = ${n};
    ${caller.body()}
}
% endfor
% else:
#pragma unroll 1
for (int ${name} = 0; ${name} < ${count}; ++${name}) {
    ${caller.body()}
}
% endif
</%def>
