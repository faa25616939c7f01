<%namespace name="team" file="/common/teams.cl.mako"/>
<% x = k.inputs[0] %>
// A team of ${s.members} takes the softmax of one row, in three passes over it.
${k.signature}
{
    <%team:each_row rows="${rows}" args="row">
    <%team:fold name="peak" operation="max" start="${float('-inf')}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%team:fold>
    <%team:fold name="total" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = ${exp(width)}((element - peak) * ${beta});
    </%team:fold>
    const ${c.register(dtype)} share = 1 / total;
    if (is_live) {
        <%team:each_element length="${length}" width="${s.width}" args="at, width">
        ${k.read("element", x, row * length + at, width)}
        ${k.store(f"{exp(width)}((element - peak) * {beta}) * share", row * length + at, width)}
        </%team:each_element>
    }
    </%team:each_row>
}
