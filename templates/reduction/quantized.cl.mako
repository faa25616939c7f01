<%namespace name="reduction" file="/common/rows.cl.mako"/>
<%
    x = k.inputs[0]
    limits = np.iinfo(x.info.dtype)
    for label, values in formula.tables.items():
        k.table(label, values, label)
    # The mask keeps a read inside its table, whatever the input buffer holds.
    distance = f"(peak - element) & {2**limits.bits - 1}"
%>
// ${s.items_per_row} work-item(s) take the ${formula.name} of one row of quantized values, in fixed point. They sum a term for
// each value, and make each result from that total. Tables go by the distance below the row's peak.
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    % if formula.tables:
    <%reduction:reduce name="peak" operation="max" start="${limits.min}" dtype="${np.dtype('int32')}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, 1)}
    </%reduction:reduce>
    % else:
    const int zero = ${k.scalar("input_zero", zero)};
    % endif
    <%reduction:reduce name="total" operation="add" start="${0}" dtype="${np.dtype('int64')}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, 1)}
    const long term = ${formula.term.format(distance=distance)};
    </%reduction:reduce>
    % for statement in formula.shared:
    ${statement};
    % endfor
    if (is_live) {
        <%reduction:each_element length="${length}" width="${1}" args="at, width">
        ${k.read("element", x, row * length + at, 1)}
        const int steps = ${formula.steps.format(distance=distance)};
        ${k.store("clamp(steps + {}, {}, {})".format(*output), row * length + at, 1)}
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
