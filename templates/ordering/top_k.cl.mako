## Given: the `count` to find in each of a row's `chunks`, each of `chunk` candidates; the `rows` of
## chunks; the names of order.cl.mako; and a `Grid` schedule.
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
    const int line = quotient(row, CHUNKS);
    const int chunk = modulo(row, CHUNKS);
    ${order.open_row("line")}
    const int first = chunk * CHUNK;
    const int end = chunk + 1 < CHUNKS ? first + CHUNK : CANDIDATES;
    __global int *heap = output + row * COUNT;
    // The first candidates fill the heap.
    for (int i = COUNT - 1; i >= 0; --i) {
        ${order.candidate("entry", "first + i")}
        ${sift("i", "COUNT")}
    }
    // Each of the others replaces the worst, if it is better.
    for (int i = first + COUNT; i < end; ++i) {
        ${order.candidate("entry", "i")}
        ${order.is_worse("enters", "heap[0]", "entry")}
        if (enters) {
            ${sift(0, "COUNT")}
        }
    }
    // Heapsort moves the worst to the end.
    for (int size = COUNT - 1; size > 0; --size) {
        const int entry = heap[size];
        heap[size] = heap[0];
        ${sift(0, "size")}
    }
    </%grid:each_vector>
}
