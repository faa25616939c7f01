## How a CPU's GEMM stores its tile of `sum{i}_{j}`, from `first_row` and `first_vector`.
## Given: the problem `p` with `m`, `n` and `groups`, and the `sum_dtype`.

<%def name="as_array()">
const ${c.register(sum_dtype, s.width)} sums[${s.rows}][${s.vectors}] = {
    % for line in c.names("sum", s.rows, s.vectors):
    {${", ".join(line)}},
    % endfor
};
</%def>

## Rows from `end` on are left out, unless that is `None`. Unrolling costs the compiler time.
<%def name="store(unroll=False, end='M')">
<%
    vectors, tail = divmod(p.n, s.width)
    line = (ix.variable("row", p.m) * p.groups + ix.variable("group", p.groups)) * p.n
    whole = line + ix.variable("vector", vectors) * s.width + ix.lanes(s.width)
%>
${as_array()}
#pragma unroll ${"" if unroll else 1}
for (int i = 0; i < ${s.rows}; ++i) {
    #pragma unroll ${1 if k.has_long_store and not unroll else ""}
    for (int j = 0; j < ${s.vectors}; ++j) {
        const int row = first_row + i;
        const int vector = first_vector + j;
        % if end:
        const bool has_row = row < ${end};
        % else:
        const bool has_row = true;
        % endif
        % if vectors:
        if (has_row && vector < ${k.size(vectors)}) ${k.store("sums[i][j]", whole, s.width)}
        % endif
        % if k.may_be_nonzero(tail):
        if (has_row && vector == ${k.size(vectors)}) {
            ${c.register(sum_dtype)} lanes[${s.width}];
            vstore${s.width}(sums[i][j], 0, lanes);
            for (int extra = 0; extra < ${k.size(tail)}; ++extra) {
                ${k.store("lanes[extra]", line + ix.variable("extra", tail) + vectors * s.width, 1)}
            }
        }
        % endif
    }
}
</%def>

## Prefetches each cache line of `count` bytes that lie `ahead` bytes after `pointer`. The
## processor's own prefetching stops at the end of each page.
<%def name="fetch_lines(pointer, ahead, count)">
% for at in range(0, count, 64):
fetch_ahead(${pointer}, ${ahead + at});
% endfor
</%def>
