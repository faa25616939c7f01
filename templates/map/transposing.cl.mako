## Given: `tiling`, a `Transposing`; the `rows` and `columns` of its tiles; and a CPU's `Grid`.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    w, (planes, length, breadth) = tiling.width, tiling.shape
    assert length >= w and not s.group
    count, vector = min(w, breadth), c.register(k.output.info.dtype, w)

    def start(name, size, tile):
        """A tile that would cross an edge moves back inside."""
        if size % tile:
            return ix.variable("first_" + name, size - tile + 1)
        return ix.variable(name, size // tile) * tile

    top = ix.variable("plane", planes) * length + start("down", length, w)
    corner, i = top * breadth + start("across", breadth, count), ix.variable("i", count)
    square = ["square[%d]" % n for n in range(count)]
%>
// Each output is an expression of inputs that lie transposed. So a work-item computes ${count}
// column(s) of ${w} rows as vectors, and transposes them in registers.
// The output is [${planes}][${length}][${breadth}].
${k.signature}
{
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    const int plane = quotient(row, ${rows // planes});
    const int down = modulo(row, ${rows // planes});
    const int across = vector;
    const int first_down = min(down * ${w}, ${length - w});
    const int first_across = min(across * ${count}, ${breadth - count});
    float${w} square[${count}];
    for (int i = 0; i < ${count}; ++i) {
        ${k.read("value", k.output, corner + i + ix.lanes(w) * breadth, w)}
        square[i] = as_float${w}(value);
    }
    % if count == w:
    transpose_square${w}(square);
    #pragma unroll
    for (int i = 0; i < ${w}; ++i) {
        const ${vector} line = as_${vector}(square[i]);
        ${k.write("line", corner + i * breadth + ix.lanes(w), w)}
    }
    % else:
    // The rows are so short that the whole tile lies together.
    % for n in range(count):
    <% lanes = (c.lane(square[at % count], at // count, w) for at in range(n * w, (n + 1) * w)) %>
    {
        const ${vector} piece = as_${vector}(${c.vector(c.register("float32", w), lanes)});
        ${k.write("piece", corner + n * w + ix.lanes(w), w)}
    }
    % endfor
    % endif
    </%grid:each_vector>
}
