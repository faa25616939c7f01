// A chain: its work-items go through a table of calls together, and share the items of each.
//
// A call is a row of ints: their count, the function's number, the grid's three sizes, and the
// function's arguments. A buffer takes two ints, its place in `buffers` and an offset in bytes. A
// size that varies is the complement of its place in `sizes`.
//
// The launcher fills in the names that start with a dollar sign.
__attribute__((reqd_work_group_size(1, 1, 1)))
__kernel void $name(
    __global uint *counters, __global int *table, const int start, const int calls,
    $parameters)
{
    if (!calls) return;
    __global char *buffers[] = {(__global char *)table, $buffers};
    const int sizes[] = {$sizes};
    const int worker = get_global_id(0);
    const int workers = get_global_size(0);
    __global const int *call = table + start;
    uint first = 0;
    for (int made = 0; made < calls; ++made, call += call[0]) {
        const uint across = call_size(call[2], sizes);
        const uint down = call_size(call[3], sizes);
        const int count = across * down * call_size(call[4], sizes);
        int finished = 0;
        int turn = 0;
        int item;
        while ((item = claim_item(counters, worker, workers, &turn, first, count)) >= 0) {
            const int3 id = (int3)(item % across, item / across % down, item / (across * down));
            switch (call[1]) {
                $cases
            }
            ++finished;
        }
        first += count;
        finish_call(counters, finished, first);
    }
    leave_chain(counters, workers);
}
