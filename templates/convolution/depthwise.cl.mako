<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x, weights = k.inputs
    batch, height, breadth, channels = x.shape
    _, out_height, out_width, filters = y.shape
    (top, _), (left, _) = window.padding
    runs, taps_across = ceil_div(out_width, run), window.size[1]
    step = run * window.stride[1]
    # For each input column of a run: the (pixel, tap) pairs that read it.
    readers = {}
    for pixel in range(run):
        for tap in range(taps_across):
            readers.setdefault(pixel * window.stride[1] + tap * window.dilation[1], []).append((pixel, tap))
    k.buffer(x, "input"), k.buffer(weights, "weights")
    centre = f" - {k.scalar('input_zero', zero)}" if x.info.quantization else ""
    def load(tensor, name, at, width):
        if s.path:
            return f"*(__global const half4 *)({name} + ({at.at_lane(0).render(k.size)}))"
        return k.load(tensor, at, width)
%>
// Computes a run of ${run} pixel(s) for a vector of channels, loading each input under it once.
// Images are NHWC, and weights are [height][width][channel].
${k.signature}
{
    ${k.sizes(HEIGHT=height, WIDTH=breadth, OUT_HEIGHT=out_height, OUT_WIDTH=out_width, RUNS=runs)}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <%
        vector = "half4" if s.path else c.register(y.dtype, width)
        start = [ix.variable("image", batch), ix.variable("y", height), ix.variable("run", runs) * step - left]
        first = ix.ravel([*start, column // (filters // channels)], x.shape)
        tap_row = ix.variable("i", window.size[0]) * taps_across * filters + column
    %>
    const int run = modulo(row, RUNS), line = quotient(row, RUNS), image = quotient(line, OUT_HEIGHT);
    const int top = modulo(line, OUT_HEIGHT) * ${window.stride[0]} - ${k.size(top)}, left = run * ${step} - ${k.size(left)};
    ${vector} ${", ".join(f"sum{pixel} = 0" for pixel in range(run))};
    for (int i = 0; i < ${window.size[0]}; ++i) {
        const int y = top + i * ${window.dilation[0]};
        if (within(y, HEIGHT)) {
            % for tap in range(taps_across):
            const ${vector} w${tap} = ${load(weights, "weights", tap_row + tap * filters, width)};
            % endfor
            % for offset, pairs in sorted(readers.items()):
            <% is_inside = not k.varies(breadth, left) and offset >= left and (runs - 1) * step + offset - left < breadth %>
            ${"" if is_inside else f"if (within(left + {offset}, WIDTH)) "}{
                const ${vector} cell = ${load(x, "input", first + offset * channels, width)}${centre};
                % for pixel, tap in pairs:
                ${f"sum{pixel} = {multiply_add}(cell, w{tap}, sum{pixel});" if s.path else f"sum{pixel} += cell * w{tap};"}
                % endfor
            }
            % endfor
        }
    }
    <%
        at = (ix.variable("line", batch * out_height) * out_width + ix.variable("x", out_width)) * filters + column
        store = "if (x < OUT_WIDTH) " * (not k.divides(run, out_width)) + k.store("sum", at, width)
    %>
    % for pixel in range(run):
    {
        const int x = run * ${run} + ${pixel};
        const ${c.register(y.dtype, width)} sum = ${f"convert_float4(sum{pixel})" if s.path else f"sum{pixel}"};
        ${store}
    }
    % endfor
    </%grid:each_vector>
}
