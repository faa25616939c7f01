## A CPU's inner loops, which add the products of one `slice` to `sum{i}_{j}`.
## Given: the names of unpacking.cl.mako. `inputs` has a pointer for each row. `weights` is the
## namespace of cpu_packed.cl.mako or of cpu_chunk.cl.mako.
<%! from gpuacc.backends.opencl.compiler.families.gemm.instructions import BLOCK_DOTS %>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="packed" file="/blocks/cpu_packed.cl.mako"/>

## Sums the slice's products as integers, in `dot{i}_{j}`, and adds those to the real sums.
<%def name="add_quantized(inputs, weights)">
<% dot, rows = BLOCK_DOTS[s.dot], len(inputs) %>
% for i, row in enumerate(inputs):
${"" if s.stages else "__global "}const int *x${i} = ${row} + slice * ${p.line};
% endfor
% if dot.rows == 2:
${sum_squares(dot, rows, weights)}
% elif dot.widen:
${sum_shorts(dot, rows, weights)}
% else:
${unpacking.clear("int", "dot", rows)}
${add_words(dot, "dot", rows, weights, range(p.slice_words))}
% endif
${weights.factors()}
% for i in range(rows):
const float unit${i} = as_float(x${i}[${p.slice_words}]);
const float total${i} = as_float(x${i}[${p.slice_words + 1}]);
${unpacking.add_dots(i, packed.level_shift())}
% endfor
</%def>

## Adds the products of these `words` to the sums `name{i}_{j}`.
<%def name="add_words(dot, name, rows, weights, words)">
% for word in words:
${weights.levels(word)}
% for i, line in enumerate(c.names(name, rows, s.vectors)):
const int word${word}_${i} = x${i}[${word}];
% for j, sums in enumerate(line):
${sums} = ${dot.added(s.width, sums, "levels%d_%d" % (word, j), "word%d_%d" % (word, i))};
% endfor
% endfor
% endfor
</%def>

## For an instruction whose sums have 16 bits. They are widened before they could overflow.
<%def name="sum_shorts(dot, rows, weights)">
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
${add_words(dot, name, rows, weights, quads[first : first + run])}
% for i, j in places:
<% wide, short = "dot%d_%d" % (i, j), "%s%d_%d" % (name, i, j) %>
${wide} = ${dot.widen.format(n=s.width, sums=wide, vector=short)};
% endfor
% endfor
</%def>

## For an instruction that takes two rows and two quads at once. An odd tile's last row is paired
## with itself.
<%def name="sum_squares(dot, rows, weights)">
<% pairs = [(i, min(i + 1, rows - 1)) for i in range(0, rows, 2)] %>
% for top, _ in pairs:
% for j in range(s.vectors):
int8 squares${top}_${j} = 0;
% endfor
% endfor
% for quad in range(0, p.slice // 4, 2):
${weights.levels(quad)}
${weights.levels(quad + 1)}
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

## For an input that stays floats, stored as `dtype`.
<%def name="add_floats(inputs, dtype, weights)">
<%call expr="weights.each_weight()" args="n">
const int at${n} = slice * ${p.slice} + term + ${n};
% for i, row in enumerate(inputs):
const float x${n}_${i} = ${c.load(dtype, row, "at%d" % n)};
% for j in range(s.vectors):
sum${i}_${j} += x${n}_${i} * w${n}_${j};
% endfor
% endfor
</%call>
</%def>
