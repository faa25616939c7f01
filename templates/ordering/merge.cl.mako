<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="order" file="/ordering/order.cl.mako"/>
// Merges each two sorted runs of a row's candidates into one, and keeps its first `kept`. A
// work-item finds one of those, by a binary search for how many of the left run come before it.
${k.signature}
{
    const int run = ${k.scalar("run_length", np.int32(run))}, kept = ${k.scalar("kept_length", np.int32(kept))};
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    ${order.open_row("row")}
    const int at = ${column.at_lane(0).render(k.size)}, place = modulo(at, kept);
    const int left = quotient(at, kept) * 2 * run, left_count = min(run, CANDIDATES - left);
    const int right = left + left_count, right_count = min(run, CANDIDATES - right);
    int before = max(place - right_count, 0);
    for (int most = min(place, left_count); before < most;) {
        const int middle = (before + most) >> 1;
        const int a = ${order.candidate("left + middle")}, b = ${order.candidate("right + place - middle - 1")};
        ${order.is_worse("comes_later", "a", "b")}
        before = comes_later ? before : middle + 1;
        most = comes_later ? middle : most;
    }
    // Where one run is used up, the other's next is compared with itself.
    const int in_left = before < left_count ? left + before : right + place - before;
    const int in_right = place - before < right_count ? right + place - before : in_left;
    const int a = ${order.candidate("in_left")}, b = ${order.candidate("in_right")};
    ${order.is_worse("takes_right", "a", "b")}
    ${k.store("takes_right ? b : a", row * columns + column, 1)}
    </%grid:each_vector>
}
