## Given: `rows` and `columns` of the output; the length of each sorted `run`; how many of a merged
## run are `kept`; the names of order.cl.mako; and a `Grid` schedule of single elements.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="order" file="/ordering/order.cl.mako"/>
<% assert s.width == 1 %>
// Merges each two sorted runs of a row's candidates into one, and keeps its first `kept`. A
// work-item finds one of those, by a binary search for how many of the left run come before it.
${k.signature}
{
    const int run = ${k.argument("run_length", run)};
    const int kept = ${k.argument("kept_length", kept)};
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    ${order.open_row("row")}
    const int at = ${k.first(column)};
    const int place = modulo(at, kept);
    const int left = quotient(at, kept) * 2 * run;
    const int left_count = min(run, CANDIDATES - left);
    const int right = left + left_count;
    const int right_count = min(run, CANDIDATES - right);
    int before = max(place - right_count, 0);
    for (int most = min(place, left_count); before < most;) {
        const int middle = (before + most) >> 1;
        ${order.candidate("a", "left + middle")}
        ${order.candidate("b", "right + place - middle - 1")}
        ${order.is_worse("comes_later", "a", "b")}
        before = comes_later ? before : middle + 1;
        most = comes_later ? middle : most;
    }
    // Where one run is used up, the other's next is compared with itself.
    const int in_left = before < left_count ? left + before : right + place - before;
    const int in_right = place - before < right_count ? right + place - before : in_left;
    ${order.candidate("a", "in_left")}
    ${order.candidate("b", "in_right")}
    ${order.is_worse("takes_right", "a", "b")}
    ${k.store("takes_right ? b : a", row * columns + column, 1)}
    </%grid:each_vector>
}
