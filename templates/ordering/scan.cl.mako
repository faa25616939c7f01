## Given: `layer`, a `CumSum`; the input's `rows`, `length` and `columns`; the `dtype` of its
## totals; and a `Grid` schedule.
<%! from gpuacc.backends.opencl.compiler.families.elementwise import combine %>
<%namespace name="grid" file="/common/grid.cl.mako"/>
<% is_compensated = dtype.kind == "f" and layer.operation == "add" %>
// Runs a total along the middle axis of [rows][length][columns], for a vector of columns.
${k.signature}
{
    ${k.sizes(LENGTH=length)}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    <%
        vector = c.register(dtype, width)
        at = (row * length + ix.variable("i", length)) * columns + column
    %>
    ${vector} total = ${int(layer.operation == "mul")};
    ${vector} lost = 0;
    for (int done = 0; done < LENGTH; ++done) {
        const int i = ${"LENGTH - 1 - done" if layer.reverse else "done"};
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
