## Loops for a `RowGroups` schedule, in which `s.items_per_row` work-items share each row.

## Runs the caller's body for `row`. Spare work-items repeat the last row, so that they reach every
## barrier, and `is_live` tells them not to store.
<%def name="each_row(rows)">
${k.sizes(ROWS=rows)}
const int item = ${k.local_id(0)};
% if s.rows_per_group:
const bool is_live = ${k.global_id(1)} < ROWS;
const int row = min((int)${k.global_id(1)}, ROWS - 1);
${caller.body(row=ix.variable("row", rows))}
% else:
const bool is_live = true;
const int first_row = ${k.global_id(1)} * ${k.size(s.block)};
for (int row = first_row; row < min(first_row + ${k.size(s.block)}, ROWS); ++row) {
    ${caller.body(row=ix.variable("row", rows))}
}
% endif
</%def>

## Runs the caller's body for this work-item's share of a row: in vectors, then in single elements.
<%def name="each_element(length, width)">
<% vectors, tail = divmod(length, width); body = caller.body %>
for (int i = item; i < ${k.size(vectors)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", vectors) * width + ix.lanes(width), width=width)}
}
% if k.may_be_nonzero(tail):
for (int i = item; i < ${k.size(tail)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", tail) + vectors * width, width=1)}
}
% endif
</%def>

## Declares `name` as the reduction of the `term` that the caller's body declares, known to every work-item of the row.
## With `across`, lanes are separate reductions; otherwise they are neighbouring elements of one.
<%def name="reduce(name, operation, start, dtype, length, across=False)">
<%
    body, width = caller.body, s.width
    step = 1 if across else width
    vectors, tail = divmod(length, step)
    result_width = width if across else 1
    vector, result = c.register(dtype, width), c.register(dtype, result_width)
    first = c.literal(start, dtype)
%>
${vector} ${name}_lanes = (${vector})(${first});
// Short chunks keep the rounding error of a long sum small.
for (int chunk = item; chunk < ${k.size(vectors)}; chunk += ${256 * s.items_per_row}) {
    ${vector} partial = (${vector})(${first});
    for (int i = chunk; i < min(chunk + ${256 * s.items_per_row}, ${k.size(vectors)}); i += ${s.items_per_row}) {
        ${body(at=ix.variable("i", vectors) * step + ix.lanes(step), width=width)}
        partial = ${combine(operation, dtype, width, "partial", "term")};
    }
    ${name}_lanes = ${combine(operation, dtype, width, f"{name}_lanes", "partial")};
}
<% lanes = f"{name}_lanes" %>
% while width > result_width:
<% width //= 2 %>
const ${c.register(dtype, width)} ${name}_by_${width} = ${combine(operation, dtype, width, f"{lanes}.lo", f"{lanes}.hi")};
<% lanes = f"{name}_by_{width}" %>
% endwhile
${result} ${name} = ${lanes};
% if k.may_be_nonzero(tail):
for (int i = item; i < ${k.size(tail)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", tail) + vectors * step, width=1)}
    ${name} = ${combine(operation, dtype, 1, name, "term")};
}
% endif
% if s.sub_groups and operation == "add" and np.dtype(dtype).itemsize <= 4:
__local ${result} ${name}_shares[${s.items_per_row}];
${name} = (${result})(${", ".join(f"sub_group_reduce_add({c.lane(name, n, result_width)})" for n in range(result_width))});
if (get_sub_group_local_id() == 0) ${name}_shares[get_sub_group_id()] = ${name};
barrier(CLK_LOCAL_MEM_FENCE);
${name} = ${name}_shares[0];
for (int i = 1; i < get_num_sub_groups(); ++i) ${name} += ${name}_shares[i];
% elif s.items_per_row > 1:
__local ${result} ${name}_shares[${s.rows_per_group}][${s.items_per_row}];
${name}_shares[${k.local_id(1)}][item] = ${name};
barrier(CLK_LOCAL_MEM_FENCE);
${name} = ${name}_shares[${k.local_id(1)}][0];
for (int i = 1; i < ${s.items_per_row}; ++i) {
    const ${result} share = ${name}_shares[${k.local_id(1)}][i];
    ${name} = ${combine(operation, dtype, result_width, name, "share")};
}
% endif
</%def>

## Declares the `mean` and the `factor` by which a `RowStandardization` treats this row of `x`.
<%def name="statistics(norm, x, row, length, dtype)">
<% scalar = c.register(dtype) %>
${k.sizes(LENGTH=length)}
% if norm.centres:
<%call expr="reduce('total', 'add', 0, dtype, length)" args="at, width">
${k.read("term", x, row * length + at, width)}
</%call>
// A row of equal values must have just that mean, or the factor would magnify the difference.
const ${scalar} mean = ${"true_quotient(total, LENGTH)" if scalar == "float" else "total / LENGTH"};
% else:
const ${scalar} mean = 0;
% endif
<%call expr="reduce('spread', 'add', 0, dtype, length)" args="at, width">
${k.read("element", x, row * length + at, width)}
const ${c.register(dtype, width)} term = (element - mean) * (element - mean);
</%call>
const ${scalar} factor = 1 / sqrt(spread / LENGTH + ${c.literal(norm.epsilon, dtype)});
</%def>
