## Given: `rows` of `length` values of `dtype`; `norm`, a `RowStandardization`; and a `RowGroups`.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x = k.inputs[0] %>
% if norm.centres:
// ${s.items_per_row} work-item(s) bring one row to mean 0 and mean square 1, in three passes.
% else:
// ${s.items_per_row} work-item(s) bring one row to mean square 1, in two passes.
% endif
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    ${reduction.statistics(norm, x, row, length, dtype)}
    if (is_live) {
        <%reduction:each_element length="${length}" width="${s.width}" args="at, width">
        ${k.read("element", x, row * length + at, width)}
        ${k.store("(element - mean) * factor", row * length + at, width)}
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
