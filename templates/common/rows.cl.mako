## Loops and reductions for a `RowGroups` schedule `s`, in which work-items share each row.
<%! from gpuacc.backends.opencl.compiler.families.elementwise import combine %>

## Runs the caller's body for each `row` of the work-item. Spare work-items repeat the last row, so
## that they reach every barrier, and `is_live` tells them not to store.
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
<% (vectors, tail), body = divmod(length, width), caller.body %>
for (int i = item; i < ${k.size(vectors)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", vectors) * width + ix.lanes(width), width=width)}
}
% if k.may_be_nonzero(tail):
for (int i = item; i < ${k.size(tail)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", tail) + vectors * width, width=1)}
}
% endif
</%def>

## Declares `name` as the reduction of the `term` that the caller's body declares. Every work-item
## of the row gets it. With `across`, each lane is a reduction of its own; without, the lanes are
## neighbouring elements of one.
<%def name="reduce(name, operation, start, dtype, length, across=False)">
<%
    body, width = caller.body, s.width
    stride, result_width = (1, width) if across else (width, 1)
    vectors, tail = divmod(length, stride)
    vector, first = c.register(dtype, width), c.literal(start, dtype)
    lanes, chunk = name + "_lanes", 256 * s.items_per_row
%>
${vector} ${lanes} = (${vector})(${first});
// Short chunks keep the rounding error of a long sum small.
for (int chunk = item; chunk < ${k.size(vectors)}; chunk += ${chunk}) {
    ${vector} partial = (${vector})(${first});
    for (int i = chunk; i < min(chunk + ${chunk}, ${k.size(vectors)}); i += ${s.items_per_row}) {
        ${body(at=ix.variable("i", vectors) * stride + ix.lanes(stride), width=width)}
        partial = ${combine(operation, dtype, width, "partial", "term")};
    }
    ${lanes} = ${combine(operation, dtype, width, lanes, "partial")};
}
% while width > result_width:
<%
    width //= 2
    halves, lanes = (lanes + ".lo", lanes + ".hi"), name + "_by_" + str(width)
%>
const ${c.register(dtype, width)} ${lanes} = ${combine(operation, dtype, width, *halves)};
% endwhile
${c.register(dtype, result_width)} ${name} = ${lanes};
% if k.may_be_nonzero(tail):
for (int i = item; i < ${k.size(tail)}; i += ${s.items_per_row}) {
    ${body(at=ix.variable("i", tail) + vectors * stride, width=1)}
    ${name} = ${combine(operation, dtype, 1, name, "term")};
}
% endif
% if s.sub_groups and operation == "add" and np.dtype(dtype).itemsize <= 4:
${add_in_sub_groups(name, dtype, result_width)}
% elif s.items_per_row > 1:
${share_through_local_memory(name, operation, dtype, result_width)}
% endif
</%def>

<%def name="add_in_sub_groups(name, dtype, width)">
__local ${c.register(dtype, width)} ${name}_shares[${s.items_per_row}];
% for n in range(width):
${c.lane(name, n, width)} = sub_group_reduce_add(${c.lane(name, n, width)});
% endfor
if (get_sub_group_local_id() == 0) ${name}_shares[get_sub_group_id()] = ${name};
barrier(CLK_LOCAL_MEM_FENCE);
${name} = ${name}_shares[0];
for (int i = 1; i < get_num_sub_groups(); ++i) ${name} += ${name}_shares[i];
</%def>

<%def name="share_through_local_memory(name, operation, dtype, width)">
<% count = s.items_per_row if s.items_per_row <= 64 else 16 %>
__local ${c.register(dtype, width)} ${name}_shares[${s.rows_per_group}][${s.items_per_row}];
${name}_shares[${k.local_id(1)}][item] = ${name};
barrier(CLK_LOCAL_MEM_FENCE);
% if count < s.items_per_row:
// In a large work-group, a few work-items first join most of the shares.
if (item < ${count}) {
    for (int i = item + ${count}; i < ${s.items_per_row}; i += ${count}) {
        const ${c.register(dtype, width)} share = ${name}_shares[${k.local_id(1)}][i];
        ${name} = ${combine(operation, dtype, width, name, "share")};
    }
    ${name}_shares[${k.local_id(1)}][item] = ${name};
}
barrier(CLK_LOCAL_MEM_FENCE);
% endif
${name} = ${name}_shares[${k.local_id(1)}][0];
for (int i = 1; i < ${count}; ++i) {
    const ${c.register(dtype, width)} share = ${name}_shares[${k.local_id(1)}][i];
    ${name} = ${combine(operation, dtype, width, name, "share")};
}
</%def>

## Declares the `mean` and the `factor` by which a `RowStandardization` treats this row of `x`.
<%def name="statistics(norm, x, row, length, dtype)">
<% scalar = c.register(dtype) %>
${k.sizes(LENGTH=length)}
% if norm.centres:
<%call expr="reduce('total', 'add', 0, dtype, length)" args="at, width">
${k.read("term", x, row * length + at, width)}
</%call>
% endif
% if not norm.centres:
const ${scalar} mean = 0;
% elif scalar == "float":
// A row of equal values must have just that mean, or the factor would magnify the difference.
const float mean = true_quotient(total, LENGTH);
% else:
const ${scalar} mean = total / LENGTH;
% endif
<%call expr="reduce('spread', 'add', 0, dtype, length)" args="at, width">
${k.read("element", x, row * length + at, width)}
const ${c.register(dtype, width)} term = (element - mean) * (element - mean);
</%call>
const ${scalar} factor = 1 / sqrt(spread / LENGTH + ${c.literal(norm.epsilon, dtype)});
</%def>

## A statement that stores lanes in a private or local array of floats.
<%def name="put(value, array, at, width)">
% if width > 1:
vstore${width}(${value}, 0, ${array} + ${k.first(at)});
% else:
${array}[${k.first(at)}] = ${value};
% endif
</%def>
