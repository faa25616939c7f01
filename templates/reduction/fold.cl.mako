<%namespace name="team" file="/common/teams.cl.mako"/>
<% x, lanes = k.inputs[0], s.width if across else 1 %>
// A team of ${s.members} folds the reduced axes for ${lanes} neighbouring output(s).
${k.signature}
{
    <%team:each_row rows="${rows}" args="row">
    <% output = row * lanes + ix.lanes(lanes) %>
    <%team:fold name="result" operation="${operation}" start="${start}" dtype="${dtype}" length="${length}" across="${across}" args="at, width">
    ${k.read("element", x, source(output, at), width)}
    const ${c.register(dtype, width)} term = element${"" if zero is None else f" - {k.scalar('input_zero', zero)}"};
    </%team:fold>
    if (is_live && member == 0) ${k.store("result", output, lanes)}
    </%team:each_row>
}
