<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="order" file="/ordering/order.cl.mako"/>
## Puts `entry` into a heap of `size` indices, from `hole` down.
<%def name="sift(hole, size)">
int hole = ${hole};
for (int child = 2 * hole + 1; child < ${size}; hole = child, child = 2 * hole + 1) {
    const int sibling = min(child + 1, ${size} - 1);
    ${order.is_worse("takes_sibling", "heap[sibling]", "heap[child]")}
    child = takes_sibling ? sibling : child;
    ${order.is_worse("rises", "heap[child]", "entry")}
    if (!rises) break;
    heap[hole] = heap[child];
}
heap[hole] = entry;
</%def>
// A work-item keeps the indices of the best in one chunk of a row in a heap, worst on top, and then
// sorts it. The last chunk also takes what is left over.
${k.signature}
{
    ${k.sizes(COUNT=count, CHUNKS=chunks, CHUNK=chunk)}
    <%grid:each_vector rows="${rows}" columns="${1}" args="row, column, width">
    const int line = quotient(row, CHUNKS), chunk = modulo(row, CHUNKS);
    ${order.open_row("line")}
    const int first = chunk * CHUNK, end = chunk + 1 < CHUNKS ? first + CHUNK : CANDIDATES;
    __global int *heap = output + row * COUNT;
    for (int i = COUNT - 1; i >= 0; --i) {
        const int entry = ${order.candidate("first + i")};
        ${sift("i", "COUNT")}
    }
    for (int i = first + COUNT; i < end; ++i) {
        const int entry = ${order.candidate("i")};
        ${order.is_worse("enters", "heap[0]", "entry")}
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
