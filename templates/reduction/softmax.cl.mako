## Given: `rows` of `length` values of `dtype`; the factor `beta`; `exp(width)`, a function's name;
## whether it `keeps_terms` instead of computing them twice; and a `RowGroups` schedule.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x = k.inputs[0] %>
// ${s.items_per_row} work-item(s) take the softmax of one row, in three passes over it.
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    <%call expr="reduction.reduce('peak', 'max', -np.inf, dtype, length)" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%call>
    % if keeps_terms:
    ${c.register(dtype)} terms[${length}];
    % endif
    <%call expr="reduction.reduce('total', 'add', 0, dtype, length)" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = ${exp(width)}((element - peak) * ${beta});
    % if keeps_terms:
    ${reduction.put("term", "terms", at, width)}
    % endif
    </%call>
    const ${c.register(dtype)} share = 1 / total;
    if (is_live) {
        <%reduction:each_element length="${length}" width="${s.width}" args="at, width">
        % if keeps_terms:
        const ${c.register(dtype, width)} term = ${c.load(dtype, "terms", k.first(at), width)};
        % else:
        ${k.read("element", x, row * length + at, width)}
        const ${c.register(dtype, width)} term = ${exp(width)}((element - peak) * ${beta});
        % endif
        ${k.store("term * share", row * length + at, width)}
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
