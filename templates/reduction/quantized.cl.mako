## Given: `rows` of `length` values; the `formula`, whose texts take a value's `distance` below the
## row's peak; the input's `zero` point; the `output`'s zero point and bounds; a `RowGroups`.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<%
    x = k.inputs[0]
    limits, narrow, wide = np.iinfo(x.info.dtype), np.dtype("int32"), np.dtype("int64")
    output_zero, lowest, highest = output
    for label, values in formula.tables.items():
        k.table(label, values, label)
    # The mask keeps a read inside its table, whatever the input buffer holds.
    distance = "(peak - element) & " + str(2**limits.bits - 1)
%>
// ${s.items_per_row} work-item(s) take the ${formula.name} of one row of quantized values, in
// fixed point. They sum a term for each value, and make each result from that total.
${k.signature}
{
    <%reduction:each_row rows="${rows}" args="row">
    % if formula.tables:
    <%call expr="reduction.reduce('peak', 'max', limits.min, narrow, length)" args="at, width">
    ${k.read("term", x, row * length + at, 1)}
    </%call>
    % else:
    const int zero = ${k.scalar("input_zero", zero)};
    % endif
    <%call expr="reduction.reduce('total', 'add', 0, wide, length)" args="at, width">
    ${k.read("element", x, row * length + at, 1)}
    const long term = ${formula.term.format(distance=distance)};
    </%call>
    % for statement in formula.shared:
    ${statement};
    % endfor
    if (is_live) {
        <%reduction:each_element length="${length}" width="${1}" args="at, width">
        ${k.read("element", x, row * length + at, 1)}
        const int steps = ${formula.steps.format(distance=distance)};
        const int result = clamp(steps + ${output_zero}, ${lowest}, ${highest});
        ${k.store("result", row * length + at, 1)}
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
