<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x = k.inputs[0] %>
// ${s.items_per_row} work-item(s) take the softmax of one row, in three passes over it.
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    <%reduction:reduce name="peak" operation="max" start="${float('-inf')}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%reduction:reduce>
    % if keeps_terms:
    ${c.register(dtype)} terms[${length}];
    % endif
    <%reduction:reduce name="total" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = ${exp(width)}((element - peak) * ${beta});
    % if keeps_terms:
    <% place = at.at_lane(0).render(k.size) %>
    ${f"vstore{width}(term, 0, terms + {place})" if width > 1 else f"terms[{place}] = term"};
    % endif
    </%reduction:reduce>
    const ${c.register(dtype)} share = 1 / total;
    if (is_live) {
        <%reduction:each_element length="${length}" width="${s.width}" args="at, width">
        % if keeps_terms:
        ${k.store(c.load(dtype, "terms", at.at_lane(0).render(k.size), width) + " * share", row * length + at, width)}
        % else:
        ${k.read("element", x, row * length + at, width)}
        ${k.store(f"{exp(width)}((element - peak) * {beta}) * share", row * length + at, width)}
        % endif
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
