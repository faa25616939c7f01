## A CPU's inner loops over packed weights. Given: the names of unpacking.cl.mako.
<%! from gpuacc.backends.opencl.compiler.families.gemm.instructions import BLOCK_DOTS %>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>

## Declares `sum{i}_{j}` for the columns of `panel`. `inputs` has a pointer for each row: to floats
## that are stored as `dtype`, or to quantized slices. A GEMV prefetches so many bytes `ahead`.
<%def name="multiply(inputs, dtype, ahead=0)">
${unpacking.clear("float", "sum", len(inputs))}
for (int slice = 0; slice < SLICES; ++slice) {
    ${unpacking.locate_slice()}
    % if ahead:
    <% name, table = next(iter(unpacking.tables().items())) %>
    ${tile.fetch_lines("words", ahead, p.slice * p.format.bits // 8 * s.panel)}
    ${tile.fetch_lines("entries_" + name, ahead // 4, k.storage(table).itemsize * s.panel)}
    % endif
    % if p.roundings:
    ${add_quantized(inputs)}
    % else:
    ${add_floats(inputs, dtype)}
    % endif
}
</%def>

<%def name="level_shift()"><% return unpacking.level_shift(BLOCK_DOTS[s.dot].is_signed) %></%def>

## Declares `levels{quad}_{j}`: four levels of each column, as bytes. They meet the word `quad` of
## each row's slice. A word of codes holds `fields` such quads.
<%def name="unpack(quad)">
<%
    w, shift = s.width, level_shift()
    word, field = divmod(quad, 8 // p.format.bits)
    look_up = "look_up" if s.shuffles else "look_up_by_parts"
%>
% for j in range(s.vectors):
% if not field:
const uint${w} packed${word}_${j} = ${unpacking.codes(word, j)};
% endif
const uint${w} quad${quad}_${j} =
    ${unpacking.quad("packed%d_%d" % (word, j), field, j, word, shifts_bytes=w == 4)};
const int${w} levels${quad}_${j} =
    as_int${w}(${unpacking.shifted("quad%d_%d" % (quad, j), shift, look_up)});
% endfor
</%def>

## Sums the slice's products as integers, in `dot{i}_{j}`, and adds those to the real sums.
<%def name="add_quantized(inputs)">
<% dot, rows = BLOCK_DOTS[s.dot], len(inputs) %>
% for i, row in enumerate(inputs):
${"" if s.stages else "__global "}const int *x${i} = ${row} + slice * ${p.line};
% endfor
% if dot.rows == 2:
${sum_squares(dot, rows)}
% elif dot.widen:
${sum_shorts(dot, rows)}
% else:
${unpacking.clear("int", "dot", rows)}
${add_quads(dot, "dot", rows, range(p.slice // 4))}
% endif
${unpacking.factors(level_shift())}
% for i in range(rows):
const float unit${i} = as_float(x${i}[${p.slice // 4}]);
const float total${i} = as_float(x${i}[${p.slice // 4 + 1}]);
${unpacking.add_dots(i, level_shift())}
% endfor
</%def>

## Adds the products of these `quads` to the sums `name{i}_{j}`.
<%def name="add_quads(dot, name, rows, quads)">
% for quad in quads:
${unpack(quad)}
% for i, line in enumerate(c.names(name, rows, s.vectors)):
const int word${quad}_${i} = x${i}[${quad}];
% for j, sums in enumerate(line):
${sums} = ${dot.added(s.width, sums, "levels%d_%d" % (quad, j), "word%d_%d" % (quad, i))};
% endfor
% endfor
% endfor
</%def>

## For an instruction whose sums have 16 bits. They are widened before they could overflow.
<%def name="sum_shorts(dot, rows)">
<%
    quads, run = range(p.slice // 4), dot.short_run(p.format.level_bits)
    places = [(i, j) for i in range(rows) for j in range(s.vectors)]
%>
${unpacking.clear("int", "dot", rows)}
% for first in quads[::run]:
<% name = "short%d_" % first %>
% for i, j in places:
${dot.short_sums.format(n=s.width)} ${name}${i}_${j} = 0;
% endfor
${add_quads(dot, name, rows, quads[first : first + run])}
% for i, j in places:
<% wide, short = "dot%d_%d" % (i, j), "%s%d_%d" % (name, i, j) %>
${wide} = ${dot.widen.format(n=s.width, sums=wide, vector=short)};
% endfor
% endfor
</%def>

## For an instruction that takes two rows and two quads at once. An odd tile's last row is paired
## with itself.
<%def name="sum_squares(dot, rows)">
<% pairs = [(i, min(i + 1, rows - 1)) for i in range(0, rows, 2)] %>
% for top, _ in pairs:
% for j in range(s.vectors):
int8 squares${top}_${j} = 0;
% endfor
% endfor
% for quad in range(0, p.slice // 4, 2):
${unpack(quad)}
${unpack(quad + 1)}
{
    % for j in range(s.vectors):
    const long4 w${j} = as_long4((int8)(levels${quad}_${j}, levels${quad + 1}_${j}).s04152637);
    % endfor
    % for top, bottom in pairs:
    const long2 both${top} = (long2)(
        as_long(vload2(0, x${top} + ${quad})),
        as_long(vload2(0, x${bottom} + ${quad})));
    % for j in range(s.vectors):
    squares${top}_${j} = ${dot.added(4, "squares%d_%d" % (top, j), "w%d" % j, "both%d" % top)};
    % endfor
    % endfor
}
% endfor
% for i in range(rows):
% for j in range(s.vectors):
const int4 dot${i}_${j} = squares${i - i % 2}_${j}.${"s2367" if i % 2 else "s0145"};
% endfor
% endfor
</%def>

## Takes one word of codes at a time, and makes floats of them.
<%def name="add_floats(inputs, dtype)">
<% count = 32 // p.format.bits %>
${unpacking.factors()}
#pragma unroll 1
for (int term = 0; term < ${p.slice}; term += ${count}) {
    const int word = quotient(term, ${count});
    % for j in range(s.vectors):
    const uint${s.width} packed${j} = ${unpacking.codes("word", j)};
    % endfor
    % for n in range(count):
    % for j in range(s.vectors):
    ${unpacking.dequantize(n, j)}
    % endfor
    const int at${n} = slice * ${p.slice} + term + ${n};
    % for i, row in enumerate(inputs):
    const float x${n}_${i} = ${c.load(dtype, row, "at%d" % n)};
    % for j in range(s.vectors):
    sum${i}_${j} += x${n}_${i} * w${n}_${j};
    % endfor
    % endfor
    % endfor
}
</%def>
