## What the GPU's tiled GEMMs share. `words` is their `Words`.

<%def name="clear_totals(words)">
% if words.weights_zero:
int ${", ".join(f"total{i} = 0" for i in range(s.rows))};
% endif
</%def>

## Declares `name` as words of the input, or as padding unless `inside` holds. The load is made
## either way, which costs less than a branch, so `at` must be within the input.
<%def name="load_or_padding(words, name, count, at, inside)">
${words.vector(count)} ${name} = ${words.input(at, count)};
% if inside:
${name} = ${inside} ? ${name} : (${words.vector(count)})(${words.padding});
% endif
</%def>

## Adds `count` words to each sum. Row `i` has them in `x{i}`, and `weights(n, j)` is an expression
## for word `n` of the columns of vector `j`.
<%def name="multiply(words, count, weights)">
<% inputs = [[c.lane(f"x{i}", n, count) for n in range(count)] for i in range(s.rows)] %>
## Weights are used as they come, so few wait in registers. Halves are summed before they widen.
% for first in (0,) if s.halves else range(count):
<% taken = range(count) if s.halves else (first,) %>
% for j in range(s.vectors):
% for n in taken:
const ${words.vector(4)} w${n}_${j} = ${weights(n, j)};
% endfor
% for i in range(s.rows):
${words.accumulate(f"sum{i}_{j}", [inputs[i][n] for n in taken], [f"w{n}_{j}" for n in taken])}
% endfor
% endfor
% endfor
% for i in range(s.rows) if words.weights_zero else ():
${words.count(f"total{i}", inputs[i])}
% endfor
</%def>

<%def name="subtract_totals(words)">
% for i in range(s.rows) if words.weights_zero else ():
${" ".join(f"sum{i}_{j} -= {words.weights_zero} * total{i};" for j in range(s.vectors))}
% endfor
</%def>

## Stores the tile, whose rows and vectors are so far apart, from `first_row` and `first_vector`.
## It is written out in full, since Mesa's compilers keep an array of sums in scratch memory.
<%def name="store(vector_spacing, row_spacing=1)">
<% text = capture(store_vector) %>
% for i in range(s.rows):
% for j in range(s.vectors):
if (first_row + ${i * row_spacing} < M) {
    const int row = first_row + ${i * row_spacing}, vector = first_vector + ${j * vector_spacing};
    const ${c.register(sum_dtype, 4)} sum = sum${i}_${j};
    ${text}
}
% endfor
% endfor
</%def>

## Adds up the tiles of the work-items that differ in `split` alone, `count` of them, and stores that.
<%def name="merge_and_store(vector_spacing, count)">
<%
    across, down, splits = s.work_group
    vector, places = c.register(sum_dtype, 4), [(i, j) for i in range(s.rows) for j in range(s.vectors)]
%>
__local ${vector} shares[${splits}][${len(places)}][${across * down}];
const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
% for n, (i, j) in enumerate(places):
shares[split][${n}][seat] = sum${i}_${j};
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
// Those that shared the tile's sums now share its vectors.
% for first in range(0, len(places), splits):
if (split < ${len(places) - first}) {
    const int place = ${first} + split;
    const int row = first_row + quotient(place, ${s.vectors}), vector = first_vector + modulo(place, ${s.vectors}) * ${vector_spacing};
    ${vector} sum = shares[0][place][seat];
    for (int other = 1; other < ${count}; ++other) sum += shares[other][place][seat];
    if (row < M) {
        ${store_vector()}
    }
}
% endfor
</%def>

## Stores `sum` in `row`, as that `vector` of the group's columns.
<%def name="store_vector()">
<%
    vectors, tail = divmod(p.n, 4)
    line = (ix.variable("row", p.m) * p.groups + ix.variable("group", p.groups)) * p.n
%>
% if k.may_be_nonzero(vectors):
if (vector < ${k.size(vectors)}) ${k.store("sum", line + ix.variable("vector", vectors) * 4 + ix.lanes(4), 4)}
% endif
% if k.may_be_nonzero(tail):
for (int extra = 0; extra < (vector == ${k.size(vectors)} ? ${k.size(tail)} : 0); ++extra) {
    const ${c.register(sum_dtype)} lane = extra == 0 ? sum.s0 : extra == 1 ? sum.s1 : sum.s2;
    ${k.store("lane", line + ix.variable("extra", tail) + vectors * 4, 1)}
}
% endif
</%def>
