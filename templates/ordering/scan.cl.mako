<%namespace name="grid" file="/common/grid.cl.mako"/>
// Runs a total along the middle axis of [rows][length][columns], for a vector of columns.
${k.signature}
{
    ${k.sizes(LENGTH=length)}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    <%
        vector, at = c.register(dtype, width), (row * length + ix.variable("i", length)) * columns + column
        is_compensated = dtype.kind == "f" and layer.operation == "add"
    %>
    ${vector} total = ${int(layer.operation == "mul")}, lost = 0;
    for (int step = 0; step < LENGTH; ++step) {
        const int i = ${"LENGTH - 1 - step" if layer.reverse else "step"};
        ${k.read("term", k.inputs[0], at, width)}
        % if is_compensated:
        // Carries what rounding loses, since the error of a plain sum grows with its length.
        const ${vector} next = total + (term + lost);
        lost = isfinite(next) ? (term + lost) - (next - total) : (${vector})(0);
        % else:
        const ${vector} next = ${combine(layer.operation, dtype, width, "total", "term")};
        % endif
        ${k.store("total" if layer.exclusive else "next", at, width)}
        total = next;
    }
    </%grid:each_vector>
}
