## Runs the caller's body over a grid of outputs, for a `Sweep` schedule.
## The body gets `row`, `column` and `width`. It is written once more, with width 1, for a tail.
<%def name="sweep(rows, columns)">
<%
    vectors, tail = divmod(columns, s.width)
    row = ix.variable("row", rows)
    body = caller.body
%>
${k.sizes(ROWS=rows, VECTORS=vectors)}
% if s.group:
const int item = get_global_id(0), row = quotient(item, VECTORS + ${int(tail > 0)});
const int vector = modulo(item, VECTORS + ${int(tail > 0)});
if (row < ROWS) {
    ${"if (vector < VECTORS) " if tail else ""}{
% else:
const int first_row = get_global_id(1) * ${s.block[0]}, first_vector = get_global_id(0) * ${s.block[1]};
for (int row = first_row; row < min(first_row + ${s.block[0]}, ROWS); ++row) {
    for (int vector = first_vector; vector < min(first_vector + ${s.block[1]}, VECTORS); ++vector) {
% endif
        ${body(row=row, column=ix.variable("vector", vectors) * s.width + ix.lanes(s.width), width=s.width)}
    }
    % if tail:
    if (${"vector == VECTORS" if s.group else f"first_vector + {s.block[1]} > VECTORS"}) {
        for (int extra = 0; extra < ${k.size(tail)}; ++extra) {
            ${body(row=row, column=ix.variable("extra", tail) + vectors * s.width, width=1)}
        }
    }
    % endif
}
</%def>
