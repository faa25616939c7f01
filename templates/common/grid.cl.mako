## Runs the caller's body over a grid of outputs, for a `Grid` schedule.
## The body gets `row`, `column` and `width`. It is written once more for a tail: with width 1, or on a
## CPU as a last vector that overlaps the one before.
<%def name="each_vector(rows, columns)">
<%
    vectors, tail = divmod(columns, s.width)
    row = ix.variable("row", rows)
    body, has_tail = caller.body, k.may_be_nonzero(tail)
%>
${k.sizes(ROWS=rows, VECTORS=vectors)}
% if s.group:
const int item = ${k.global_id(0)}, row = quotient(item, VECTORS + ${int(has_tail)});
const int vector = modulo(item, VECTORS + ${int(has_tail)});
if (row < ROWS) {
    ${"if (vector < VECTORS) " if has_tail else ""}{
% else:
${k.sizes(BLOCK_ROWS=s.block[0], BLOCK_VECTORS=s.block[1])}
const int first_row = ${k.global_id(1)} * BLOCK_ROWS, first_vector = ${k.global_id(0)} * BLOCK_VECTORS;
for (int row = first_row; row < min(first_row + BLOCK_ROWS, ROWS); ++row) {
    for (int vector = first_vector; vector < min(first_vector + BLOCK_VECTORS, VECTORS); ++vector) {
% endif
        ${body(row=row, column=ix.variable("vector", vectors) * s.width + ix.lanes(s.width), width=s.width)}
    }
    % if has_tail:
    % if s.group or k.varies(columns) or not vectors:
    if (${"vector == VECTORS" if s.group else "first_vector + BLOCK_VECTORS > VECTORS"}) {
        for (int extra = 0; extra < ${k.size(tail)}; ++extra) {
            ${body(row=row, column=ix.variable("extra", tail) + vectors * s.width, width=1)}
        }
    }
    % else:
    ## The work-item that wrote the overlap writes it again.
    if (within(VECTORS - 1 - first_vector, BLOCK_VECTORS)) {
        ${body(row=row, column=ix.lanes(s.width) + (columns - s.width), width=s.width)}
    }
    % endif
    % endif
}
</%def>
