<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x, scalar = k.inputs[0], c.register(dtype) %>
// ${s.items_per_row} work-item(s) bring one row to mean 0 and variance 1, in three passes over it.
${k.signature}
{
    ${k.sizes(LENGTH=length)}
    <%reduction:each_row rows="${rows}" args="row">
    <%reduction:reduce name="total" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, width)}
    </%reduction:reduce>
    // A row of equal values must have just that mean, or the factor would magnify the difference.
    const ${scalar} mean = ${"true_quotient(total, LENGTH)" if scalar == "float" else "total / LENGTH"};
    <%reduction:reduce name="spread" operation="add" start="${0}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, width)}
    const ${c.register(dtype, width)} term = (element - mean) * (element - mean);
    </%reduction:reduce>
    const ${scalar} factor = 1 / sqrt(spread / LENGTH + ${epsilon});
    if (is_live) {
        <%reduction:each_element length="${length}" width="${s.width}" args="at, width">
        ${k.read("element", x, row * length + at, width)}
        ${k.store("(element - mean) * factor", row * length + at, width)}
        </%reduction:each_element>
    }
    </%reduction:each_row>
}
