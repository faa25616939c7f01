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

## Comes before the kernel's signature.
<%def name="attributes(words)">
% if words.required_lanes:
#ifdef cl_intel_required_subgroup_size
__attribute__((intel_reqd_sub_group_size(${words.required_lanes})))
#endif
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
${keep_or_pad(words, name, count, inside)}
% endif
</%def>

<%def name="keep_or_pad(words, name, count, inside)">
${name} = ${inside} ? ${name} : (${words.vector(count)})(${words.padding});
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

## Declares `w`, where the work-item's weights are for the word `first_word` of its `panel`. The
## panel is counted over all groups.
<%def name="find_weights(weights, panel, first_word, words_in_panel)">
% if s.in_image:
const int texel = (${panel}) * ${s.panel // 4} + ${k.local_id(0)};
int w = ${first_word};
% else:
const int first_word = (${panel}) * ${words_in_panel} + ${first_word};
const uint first_weight = first_word * ${s.panel} + (int)${k.local_id(0)} * 4;
% if steps_pointers:
__global const ${c.stored(k.storage(weights))} *w = weights + first_weight;
% else:
int w = first_weight;
% endif
% endif
</%def>

## As `multiply`, with the weights at `w`, which then moves on by `stride` words.
<%def name="multiply_and_step(words, count, stride)">
<% across = s.work_group[0] %>
<%call expr="multiply(words, count)" args="n, j">
% if s.in_image:
${words.read_image}(weights, (int2)(texel + ${j * across}, w + ${n}))
% else:
${words.weights("w" if steps_pointers else "weights + w", n * s.panel + j * across * 4)}
% endif
</%call>
w += ${stride * (1 if s.in_image else s.panel)};
</%def>

## Declares `pixel{i}` for a row that starts at element `at{i}` of the input `x`. A row past the end
## reads the first. Where there is no choice of pointer, Mesa makes the address again in the loop.
<%def name="row_pointer(i, x)">
__global const char *pixel${i} = (__global const char *)
    (within(at${i}, ${k.size(x.info.size)}) ? input + (uint)at${i} : input);
</%def>

## Declares `x{i}` as `count` words of row `i`, from `offset` on. That counts bytes where the GPU
## `steps_pointers`, since Mali scales no address, and otherwise elements.
<%def name="load_row(words, i, x, count)">
% if steps_pointers:
<% pointer = "__global const %s *" % c.stored(k.storage(x)) %>
${pointer}next${i} = (${pointer})(pixel${i} + offset);
const ${words.vector(count)} x${i} = ${words.input("0", count, "next%d" % i)};
% else:
const int next${i} = at${i} + offset;
const ${words.vector(count)} x${i} = ${words.input("next%d" % i, count)};
% endif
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

## Stores a tile whose columns are all so far apart, from `first_row` and `first_column`.
<%def name="store_lanes(spacing)">
<%
    line = (ix.variable("row", p.m) * p.groups + ix.variable("group", p.groups)) * p.n
    text = k.store("sum", line + ix.variable("column", p.n), 1)
%>
% for i, names in enumerate(c.names("sum", s.rows, s.vectors)):
% for n in range(4 * s.vectors):
if (first_row + ${i} < M && first_column + ${n * spacing} < N) {
    const int row = first_row + ${i};
    const int column = first_column + ${n * spacing};
    const ${c.register(sum_dtype)} sum = ${c.lane(names[n // 4], n % 4, 4)};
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
    vectors, columns = across * s.vectors, p.n // summary.merged
    column = ix.variable("vector", p.n // 4) * 4 + ix.lanes(4)
    at = ix.variable("row", p.m) * p.n + column
    piece = ix.variable("piece", ceil_div(p.m, summary.piece))
    place = piece * 2 * columns + column // summary.merged
    assert summary.piece % s.rows == 0 and down * s.rows % summary.piece == 0
    is_rounded = k.storage(k.output) == np.float16
%>
__local float4 kept[${down * s.rows}][${vectors}];
// The work-item's place is worked out again, so that it takes no register during the sums.
const int own_row = modulo(first_row, ${down * s.rows});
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
    kept[own_row + ${i}][${k.local_id(0)} + ${j * across}] = result;
}
% endfor
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
// The work-items that hold the first rows of a piece summarize it.
const int piece = quotient(first_row, ${summary.piece});
const int count = min(M - first_row, ${k.argument("longest", summary.piece)});
for (int j = 0; j < ${s.vectors}; ++j) {
    const int vector = first_vector + j * ${across};
    if (first_row == piece * ${summary.piece} && count > 0 && vector < N / 4) {
        <%moments:moments width="${4}">
        const float4 element = kept[own_row + i][${k.local_id(0)} + j * ${across}];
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
