<%namespace name="team" file="/common/teams.cl.mako"/>
<% x, scalar = k.inputs[0], c.register(dtype) %>
// A team of ${s.members} brings one row to mean 0 and variance 1, in three passes over it.
${k.signature}
{
    ${k.sizes(LENGTH=length)}
    <%team:each_row rows="${rows}" args="row">
    <%team:fold name="total" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%team:fold>
    const ${scalar} mean = total / LENGTH;
    <%team:fold name="spread" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = (element - mean) * (element - mean);
    </%team:fold>
    const ${scalar} factor = 1 / sqrt(spread / LENGTH + ${epsilon});
    if (is_live) {
        <%team:each_element length="${length}" width="${s.width}" args="at, width">
        ${k.read("element", x, row * length + at, width)}
        ${k.store("(element - mean) * factor", row * length + at, width)}
        </%team:each_element>
    }
    </%team:each_row>
}
