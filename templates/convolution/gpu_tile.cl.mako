## How a GPU's GEMM multiplies and stores its tile of `sum{i}_{j}`, whose vectors have four lanes.
## `words` is the GEMM's `Words`. Given: the problem `p` with `m`, `n` and `groups`; the
## `sum_dtype`.

<%namespace name="moments" file="/reduction/summaries.cl.mako"/>

<%def name="describe_weights()">
% if s.in_image:
// Each row of the weights' image has one word of every filter.
% else:
// Weights are [group][panel][tap][word][${s.panel} filters].
% endif
</%def>

## Declares the total of each row's input, which the weights' zero point needs.
<%def name="clear_totals(words)">
% if words.weights_zero:
% for i in range(s.rows):
int total${i} = 0;
% endfor
% endif
</%def>

## Declares `name` as `count` words of the input, or as padding unless `inside` holds. The load is
## made either way, which costs less than a branch, so `at` must be within the input.
<%def name="load_or_padding(words, name, count, at, inside)">
${words.vector(count)} ${name} = ${words.input(at, count)};
% if inside:
${name} = ${inside} ? ${name} : (${words.vector(count)})(${words.padding});
% endif
</%def>

## Adds `count` words to each sum. Row `i` has them in `x{i}`. The caller's body is an expression
## for word `n` of the columns of vector `j`.
<%def name="multiply(words, count)">
<%
    inputs = [[c.lane(x, n, count) for n in range(count)] for x in c.names("x", s.rows)]
    weights, sums = c.names("w", count, s.vectors), c.names("sum", s.rows, s.vectors)
    # Weights are used as they come, so few wait in registers. float16 is summed before it widens.
    rounds = [range(count)] if s.halves else [[n] for n in range(count)]
%>
% for taken in rounds:
% for j in range(s.vectors):
% for n in taken:
const ${words.vector(4)} ${weights[n][j]} = ${capture(caller.body, n=n, j=j).strip()};
% endfor
% for i in range(s.rows):
${words.accumulate(sums[i][j], [(inputs[i][n], weights[n][j]) for n in taken])}
% endfor
% endfor
% endfor
% if words.weights_zero:
% for total, own in zip(c.names("total", s.rows), inputs):
${words.count(total, own)}
% endfor
% endif
</%def>

## As `multiply`, with the weights of one `panel` from its `word` on. For GEMMs of one group.
<%def name="multiply_at(words, count, weights)">
<% across = s.work_group[0] %>
% if s.in_image:
const int texel = panel * ${s.panel // 4} + ${k.local_id(0)};
% else:
const uint first_weight = (panel * ${weights.shape[1]} + word) * ${s.panel} + (int)${k.local_id(0)} * 4;
% endif
% if steps_pointers and not s.in_image:
__global const ${c.stored(k.storage(weights))} *w = weights + first_weight;
% endif
<%call expr="multiply(words, count)" args="n, j">
% if s.in_image:
${words.read_image}(weights, (int2)(texel + ${j * across}, word + ${n}))
% else:
${words.weights("w" if steps_pointers else "weights + first_weight", n * s.panel + j * across * 4)}
% endif
</%call>
</%def>

<%def name="subtract_totals(words)">
% if words.weights_zero:
% for i in range(s.rows):
% for j in range(s.vectors):
sum${i}_${j} -= ${words.weights_zero} * total${i};
% endfor
% endfor
% endif
</%def>

## Stores the tile, whose rows and vectors are so far apart, from `first_row` and `first_vector`.
## It is written out in full, since Mesa's compilers keep an array of sums in scratch memory.
<%def name="store(vector_spacing, row_spacing=1)">
<% text = capture(store_vector) %>
% for i in range(s.rows):
% for j in range(s.vectors):
if (first_row + ${i * row_spacing} < M) {
    const int row = first_row + ${i * row_spacing};
    const int vector = first_vector + ${j * vector_spacing};
    const ${c.register(sum_dtype, 4)} sum = sum${i}_${j};
    ${text}
}
% endfor
% endfor
</%def>

## Stores the tile, and the moments of the work-group's pieces. Given too: the names of
## summaries.cl.mako, and the tensor of the `summaries`.
<%def name="store_and_summarize()">
<%
    across, down, _ = s.work_group
    vectors, pieces, columns = across * s.vectors, down * s.rows // summary.piece, p.n // summary.merged
    column = ix.variable("vector", p.n // 4) * 4 + ix.lanes(4)
    at = ix.variable("row", p.m) * p.n + column
    place = ix.variable("piece", ceil_div(p.m, summary.piece)) * 2 * columns + column // summary.merged
    is_rounded = k.storage(k.output) == np.float16
%>
__local float4 kept[${down * s.rows}][${vectors}];
% for i, line in enumerate(c.names("sum", s.rows, s.vectors)):
% for j, name in enumerate(line):
if (first_row + ${i} < M && first_vector + ${j * across} < N / 4) {
    const int row = first_row + ${i};
    const int vector = first_vector + ${j * across};
    ${k.finish("result", name, at, 4)}
    ${k.write("result", at, 4)}
    % if is_rounded:
    result = round_to_half4(result);
    % endif
    kept[${k.local_id(1)} * ${s.rows} + ${i}][${k.local_id(0)} + ${j * across}] = result;
}
% endfor
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
// One work-item summarizes each vector of each piece.
const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
for (int task = seat; task < ${pieces * vectors}; task += ${s.group_size}) {
    const int own = modulo(task, ${vectors});
    const int start = quotient(task, ${vectors}) * ${summary.piece};
    const int vector = panel * ${vectors} + own;
    const int piece = (int)${k.group_id(1)} * ${pieces} + quotient(task, ${vectors});
    const int count = min(M - piece * ${summary.piece}, ${summary.piece});
    if (count > 0 && vector < N / 4) {
        <%moments:moments width="${4}">
        const float4 element = kept[start + i][own];
        </%moments:moments>
        ${k.write_other(summaries, "mean", place, 4 // summary.merged)}
        ${k.write_other(summaries, "spread", place + columns, 4 // summary.merged)}
    }
}
</%def>

## Adds up the tiles of the `count` work-items that differ in `split` alone, and stores the result.
<%def name="merge_and_store(vector_spacing, count)">
<%
    across, down, splits = s.work_group
    vector = c.register(sum_dtype, 4)
    sums = [name for line in c.names("sum", s.rows, s.vectors) for name in line]
%>
__local ${vector} shares[${splits}][${len(sums)}][${across * down}];
const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
% for place, name in enumerate(sums):
shares[split][${place}][seat] = ${name};
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
// Those that shared the tile's sums now share its vectors.
% for first in range(0, len(sums), splits):
if (split < ${len(sums) - first}) {
    const int place = ${first} + split;
    const int row = first_row + quotient(place, ${s.vectors});
    const int vector = first_vector + modulo(place, ${s.vectors}) * ${vector_spacing};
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
    whole = line + ix.variable("vector", vectors) * 4 + ix.lanes(4)
%>
% if k.may_be_nonzero(vectors):
if (vector < ${k.size(vectors)}) ${k.store("sum", whole, 4)}
% endif
% if k.may_be_nonzero(tail):
for (int extra = 0; extra < (vector == ${k.size(vectors)} ? ${k.size(tail)} : 0); ++extra) {
    const ${c.register(sum_dtype)} lane = extra == 0 ? sum.s0 : extra == 1 ? sum.s1 : sum.s2;
    ${k.store("lane", line + ix.variable("extra", tail) + vectors * 4, 1)}
}
% endif
</%def>
