## The product of one row of a constant matrix with named values.
<%def name="dot(factors, names)">\
${" + ".join(n if f == 1 else f"{c.literal(f, 'float32')} * {n}" for f, n in zip(factors, names) if f)}\
</%def>

## Declares where the tile of `row` lies.
<%def name="place(x)">
${k.sizes(HEIGHT=x.shape[1], WIDTH=x.shape[2], DOWN=tiles[1], ACROSS=tiles[2])}
const int image = quotient(row, DOWN * ACROSS), first_y = modulo(quotient(row, ACROSS), DOWN) * 4, first_x = modulo(row, ACROSS) * 4;
const int top = first_y - ${k.size(window.padding[0][0])}, left = first_x - ${k.size(window.padding[1][0])};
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
