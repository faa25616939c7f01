<%namespace name="team" file="/common/teams.cl.mako"/>
<% x = k.inputs[0] %>
// A team of ${s.members} takes the softmax of one row, in three passes over it.
${k.signature}
{
    <%team:each_row rows="${rows}" args="row">
    <%team:fold name="peak" operation="max" start="${float('-inf')}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%team:fold>
    % if keeps_terms:
    ${c.register(dtype)} terms[${length}];
    % endif
    <%team:fold name="total" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = ${exp(width)}((element - peak) * ${beta});
    % if keeps_terms:
    <% place = at.at_lane(0).render(k.size) %>
    ${f"vstore{width}(term, 0, terms + {place})" if width > 1 else f"terms[{place}] = term"};
    % endif
    </%team:fold>
    const ${c.register(dtype)} share = 1 / total;
    if (is_live) {
        <%team:each_element length="${length}" width="${s.width}" args="at, width">
        % if keeps_terms:
        ${k.store(c.load(dtype, "terms", at.at_lane(0).render(k.size), width) + " * share", row * length + at, width)}
        % else:
        ${k.read("element", x, row * length + at, width)}
        ${k.store(f"{exp(width)}((element - peak) * {beta}) * share", row * length + at, width)}
        % endif
        </%team:each_element>
    }
    </%team:each_row>
}
