<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x = k.inputs[0]
    k.buffer(x, "input")
%>
## Declares `name` as whether element `a` of the row comes after element `b` in the result.
<%def name="is_worse(name, a, b)">
<% x = k.inputs[0]; scalar = c.register(x.info.dtype) %>
<% high, low = (b, a) if largest else (a, b) %>
const ${scalar} ${name}_high = ${c.load(k.storage(x), "values", high)}, ${name}_low = ${c.load(k.storage(x), "values", low)};
% if x.info.is_float:
const bool ${name}_ties = ${name}_high == ${name}_low || (isnan(${name}_high) && isnan(${name}_low));
const bool ${name} = ${name}_ties ? ${a} > ${b} : ${name}_high > ${name}_low || isnan(${name}_high);
% else:
const bool ${name} = ${name}_high == ${name}_low ? ${a} > ${b} : ${name}_high > ${name}_low;
% endif
</%def>
## Puts `entry` into a heap of `size` indices, from `hole` down.
<%def name="sift(hole, size)">
int hole = ${hole};
for (int child = 2 * hole + 1; child < ${size}; hole = child, child = 2 * hole + 1) {
    const int sibling = min(child + 1, ${size} - 1);
    ${is_worse("takes_sibling", "heap[sibling]", "heap[child]")}
    child = takes_sibling ? sibling : child;
    ${is_worse("rises", "heap[child]", "entry")}
    if (!rises) break;
    heap[hole] = heap[child];
}
heap[hole] = entry;
</%def>
// A work-item keeps the indices of one row's best in a heap, worst on top, and then sorts it.
${k.signature}
{
    ${k.sizes(LENGTH=x.shape[-1], COUNT=count)}
    <%grid:each_vector rows="${rows}" columns="${1}" args="row, column, width">
    __global const ${c.stored(k.storage(x))} *values = input + row * LENGTH;
    __global int *heap = output + row * COUNT;
    for (int entry = COUNT - 1; entry >= 0; --entry) {
        ${sift("entry", "COUNT")}
    }
    for (int entry = COUNT; entry < LENGTH; ++entry) {
        ${is_worse("enters", "heap[0]", "entry")}
        if (enters) {
            ${sift(0, "COUNT")}
        }
    }
    for (int size = COUNT - 1; size > 0; --size) {
        const int entry = heap[size];
        heap[size] = heap[0];
        ${sift(0, "size")}
    }
    </%grid:each_vector>
}
