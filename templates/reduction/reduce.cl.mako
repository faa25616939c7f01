<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x, lanes = k.inputs[0], s.width if across else 1 %>
// ${s.items_per_row} work-item(s) reduce the reduced axes for ${lanes} neighbouring output(s).
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    <% output = row * lanes + ix.lanes(lanes) %>
    <%reduction:reduce name="result" operation="${operation}" start="${start}" dtype="${dtype}" length="${length}" across="${across}" args="at, width">
    ${k.read("element", x, source(output, at), width)}
    const ${c.register(dtype, width)} term = element${"" if zero is None else f" - {k.scalar('input_zero', zero)}"};
    </%reduction:reduce>
    if (is_live && item == 0) ${k.store("result", output, lanes)}
    </%reduction:each_row>
}
