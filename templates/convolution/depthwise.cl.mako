## Given: the `window`; the output's info `y`; the pixels in a `run`, and the `rows` of runs; the
## input's `zero` point, or `None`; and a `Grid` schedule. If that has a fast path, products and
## sums are float16, and are made by the function `multiply_add`.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    x, weights = k.inputs
    k.buffer(x, "input")
    k.buffer(weights, "weights")
    batch, height, breadth, channels = x.shape
    _, out_height, out_width, filters = y.shape
    (top, _), (left, _) = window.padding
    runs, taps_across = ceil_div(out_width, run), window.size[1]
    run_stride, in_float16 = run * window.stride[1], bool(s.path)
    assert not in_float16 or s.width == 4
    # For each input column of a run: the (pixel, tap) pairs that read it.
    readers = {}
    for pixel in range(run):
        for tap in range(taps_across):
            offset = pixel * window.stride[1] + tap * window.dilation[1]
            readers.setdefault(offset, []).append((pixel, tap))

    def is_always_inside(offset):
        if k.varies(breadth, left):
            return False
        return offset >= left and (runs - 1) * run_stride + offset - left < breadth
%>
<%def name="load(name, tensor, pointer, at, width, zero=None)">
% if in_float16:
const half4 ${name} = *(__global const half4 *)(${pointer} + (${k.first(at)}));
% else:
const ${c.register(y.dtype, width)} ${name} = ${k.centred(k.load(tensor, at, width), zero)};
% endif
</%def>
// Computes a run of ${run} pixel(s) for a vector of channels, loading each input under it once.
// Images are NHWC, and weights are [height][width][channel].
${k.signature}
{
    ${k.sizes(HEIGHT=height, WIDTH=breadth, OUT_HEIGHT=out_height, OUT_WIDTH=out_width, RUNS=runs)}
    <%grid:each_vector rows="${rows}" columns="${filters}" args="row, column, width">
    <%
        start = ix.variable("image", batch), ix.variable("y", height)
        first_x = ix.variable("run", runs) * run_stride - left
        first = ix.ravel([*start, first_x, column // (filters // channels)], x.shape)
        tap_row = ix.variable("i", window.size[0]) * taps_across * filters + column
        out_line = ix.variable("line", batch * out_height)
        out_pixel = out_line * out_width + ix.variable("x", out_width)
    %>
    const int run = modulo(row, RUNS);
    const int line = quotient(row, RUNS);
    const int image = quotient(line, OUT_HEIGHT);
    const int top = modulo(line, OUT_HEIGHT) * ${window.stride[0]} - ${k.size(top)};
    const int left = run * ${run_stride} - ${k.size(left)};
    % for pixel in range(run):
    ${"half4" if in_float16 else c.register(y.dtype, width)} sum${pixel} = 0;
    % endfor
    for (int i = 0; i < ${window.size[0]}; ++i) {
        const int y = top + i * ${window.dilation[0]};
        if (within(y, HEIGHT)) {
            % for tap, name in enumerate(c.names("w", taps_across)):
            ${load(name, weights, "weights", tap_row + tap * filters, width)}
            % endfor
            % for offset, pairs in sorted(readers.items()):
            % if not is_always_inside(offset):
            if (within(left + ${offset}, WIDTH))
            % endif
            {
                ${load("cell", x, "input", first + offset * channels, width, zero)}
                % for pixel, tap in pairs:
                % if in_float16:
                sum${pixel} = ${multiply_add}(cell, w${tap}, sum${pixel});
                % else:
                sum${pixel} += cell * w${tap};
                % endif
                % endfor
            }
            % endfor
        }
    }
    <% store = k.store("sum", out_pixel * filters + column, width) %>
    % for pixel in range(run):
    {
        const int x = run * ${run} + ${pixel};
        % if in_float16:
        const float4 sum = convert_float4(sum${pixel});
        % else:
        const ${c.register(y.dtype, width)} sum = sum${pixel};
        % endif
        % if not k.divides(run, out_width):
        if (x < OUT_WIDTH)
        % endif
        ${store}
    }
    % endfor
    </%grid:each_vector>
}
