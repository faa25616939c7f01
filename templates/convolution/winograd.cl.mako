## The product of one row of a constant matrix with named values, which are of type `scalar`.
<%def name="dot(factors, names, scalar='float')">\
<% literals = (c.literal(f, "float32") if scalar == "float" else f"({scalar}){f}" for f in factors) %>\
${" + ".join(n if f == 1 else f"{text} * {n}" for f, text, n in zip(factors, literals, names) if f)}\
</%def>

## Declares where the tile of `row` lies, and its patch in `x`.
<%def name="place(x=None)">
${k.sizes(DOWN=tiles[1], ACROSS=tiles[2])}
const int image = quotient(row, DOWN * ACROSS), first_y = modulo(quotient(row, ACROSS), DOWN) * 4, first_x = modulo(row, ACROSS) * 4;
% if x is not None:
${k.sizes(HEIGHT=x.shape[1], WIDTH=x.shape[2])}
const int top = first_y - ${k.size(window.padding[0][0])}, left = first_x - ${k.size(window.padding[1][0])};
% endif
</%def>

## Stores `value` for each `pixel` of the tile that lies within images of `shape`.
<%def name="store(value, shape, column, width)">
<% text = k.store(value, ix.ravel([*map(ix.variable, ("image", "out_y", "out_x"), shape), column], shape), width) %>
<%self:each name="pixel" count="${16}">
    const int out_y = first_y + (pixel >> 2), out_x = first_x + (pixel & 3);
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

## Runs the caller's body for each `name` below `count`. A GPU keeps arrays in registers only if that
## is written out, and a CPU's compiler takes long over so much code.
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
