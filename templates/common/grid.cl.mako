## Loops over a grid of outputs, for a `Grid` schedule `s`.

## Runs the caller's body for each vector of the work-item's share of [rows][columns]. The body gets
## `row` and `column` as indices, and its `width`. It is written once more for a row's tail.
<%def name="each_vector(rows, columns)">
<%
    row, body = ix.variable("row", rows), caller.body
    vectors = columns // s.width
    whole = ix.variable("vector", vectors) * s.width + ix.lanes(s.width)
    def at(column, width):
        return capture(body, row=row, column=column, width=width)
%>
${k.sizes(ROWS=rows, VECTORS=vectors)}
% if s.group:
${one_vector(columns, whole, at)}
% else:
${block_of_vectors(columns, whole, at)}
% endif
</%def>

## A GPU's work-item takes one vector, or the tail of a row.
<%def name="one_vector(columns, whole, at)">
<% has_tail = k.may_be_nonzero(columns % s.width) %>
const int item = ${k.global_id(0)};
const int row = quotient(item, VECTORS + ${int(has_tail)});
const int vector = modulo(item, VECTORS + ${int(has_tail)});
if (row < ROWS) {
    % if has_tail:
    if (vector < VECTORS) {
        ${at(whole, s.width)}
    }
    if (vector == VECTORS) {
        ${tail_by_elements(columns, at)}
    }
    % else:
    ${at(whole, s.width)}
    % endif
}
</%def>

## A CPU's work-item takes a block of rows and vectors.
<%def name="block_of_vectors(columns, whole, at)">
<% has_tail = k.may_be_nonzero(columns % s.width) %>
${k.sizes(BLOCK_ROWS=s.block[0], BLOCK_VECTORS=s.block[1])}
const int first_row = ${k.global_id(1)} * BLOCK_ROWS;
const int first_vector = ${k.global_id(0)} * BLOCK_VECTORS;
for (int row = first_row; row < min(first_row + BLOCK_ROWS, ROWS); ++row) {
    for (int vector = first_vector; vector < min(first_vector + BLOCK_VECTORS, VECTORS); ++vector) {
        ${at(whole, s.width)}
    }
    % if has_tail and (k.varies(columns) or columns < s.width):
    if (first_vector + BLOCK_VECTORS > VECTORS) {
        ${tail_by_elements(columns, at)}
    }
    % elif has_tail:
    // The tail is a last vector that overlaps the one before. One work-item writes both.
    if (within(VECTORS - 1 - first_vector, BLOCK_VECTORS)) {
        ${at(ix.lanes(s.width) + (columns - s.width), s.width)}
    }
    % endif
}
</%def>

<%def name="tail_by_elements(columns, at)">
<% vectors, tail = divmod(columns, s.width) %>
for (int extra = 0; extra < ${k.size(tail)}; ++extra) {
    ${at(ix.variable("extra", tail) + vectors * s.width, 1)}
}
</%def>
