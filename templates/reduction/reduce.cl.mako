## Given: `rows` reductions of `length` terms of `dtype`, by `operation` from `start`; whether
## vectors lie `across` the outputs; `source(output, term)`, the index of a term; the input's `zero`
## point if it is to be subtracted; and a `RowGroups` schedule.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x, lanes = k.inputs[0], s.width if across else 1 %>
// ${s.items_per_row} work-item(s) reduce the reduced axes for ${lanes} neighbouring output(s).
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    <%
        output = row * lanes + ix.lanes(lanes)
        how = operation, start, dtype, length, across
    %>
    <%call expr="reduction.reduce('result', *how)" args="at, width">
    ${k.read("element", x, source(output, at), width)}
    const ${c.register(dtype, width)} term = ${k.centred("element", zero)};
    </%call>
    if (is_live && item == 0) ${k.store("result", output, lanes)}
    </%reduction:each_row>
}
