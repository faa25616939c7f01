<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    w, (planes, length, breadth) = turn.width, turn.shape
    count, y = min(w, breadth), k.output
    def start(name, size, step):
        """A tile that would cross an edge moves back inside."""
        if size % step:
            return ix.variable(f"first_{name}", size - step + 1)
        return ix.variable(name, size // step) * step
    first = (ix.variable("plane", planes) * length + start("down", length, w)) * breadth + start("across", breadth, count)
    i, vector = ix.variable("i", count), c.register(y.info.dtype, w)
%>
// Each output is an expression of inputs that lie transposed. So a work-item computes ${count} column(s)
// of ${w} rows as vectors, and turns them in registers. The output is [${planes}][${length}][${breadth}].
${k.signature}
{
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    const int plane = quotient(row, ${rows // planes}), down = modulo(row, ${rows // planes}), across = vector;
    const int first_down = min(down * ${w}, ${length - w}), first_across = min(across * ${count}, ${breadth - count});
    float${w} square[${count}];
    for (int i = 0; i < ${count}; ++i) {
        ${k.read("value", y, first + i + ix.lanes(w) * breadth, w)}
        square[i] = as_float${w}(value);
    }
    % if count == w:
    transpose_square${w}(square);
    #pragma unroll
    for (int i = 0; i < ${w}; ++i) ${k.write(f"as_{vector}(square[i])", first + i * breadth + ix.lanes(w), w)}
    % else:
    % for n in range(count):
    <% lanes = (c.lane(f"square[{at % count}]", at // count, w) for at in range(n * w, (n + 1) * w)) %>
    ${k.write(f"as_{vector}((float{w})({', '.join(lanes)}))", first + n * w + ix.lanes(w), w)}
    % endfor
    % endif
    </%grid:each_vector>
}
