## The sums of a depthwise convolution for one run of neighbouring pixels, which share their loads.
## `runs` is a `Runs`. The kernel has declared HEIGHT and WIDTH, the number of the `run` in its row,
## and its window's `top` and `left`.

## Declares `sum{pixel}` for `width` channels from `column` on. The caller's body declares `cell`,
## the input in row `y` and `offset` pixels after `left`.
<%def name="sums(runs, weights, column, width)">
<%
    window, filters, across = runs.window, runs.y.shape[3], runs.window.size[1]
    tap_row = ix.variable("i", window.size[0]) * across * filters + column
    assert not runs.in_halves or width == 4
%>
% for pixel in range(runs.length):
${"half4" if runs.in_halves else c.register(runs.y.dtype, width)} sum${pixel} = 0;
% endfor
for (int i = 0; i < ${window.size[0]}; ++i) {
    const int y = top + i * ${window.dilation[0]};
    if (within(y, HEIGHT)) {
        % for tap, name in enumerate(c.names("w", across)):
        ${load(runs, name, weights, tap_row + tap * filters, width)}
        % endfor
        % for offset, pairs in runs.readers:
        % if not runs.is_always_inside(offset):
        if (within(left + ${offset}, WIDTH))
        % endif
        {
            ${caller.body(offset=offset)}
            % for pixel, tap in pairs:
            % if runs.in_halves:
            sum${pixel} = ${runs.multiply_add}(cell, w${tap}, sum${pixel});
            % else:
            sum${pixel} += cell * w${tap};
            % endif
            % endfor
        }
        % endfor
    }
}
</%def>

## Declares `cell` from an input `x` that lies in global memory, in the kernel's `image`.
<%def name="cell_of(runs, x, column, offset, width)">
<%
    batch, height, _, channels = x.shape
    first_x = ix.variable("run", runs.count) * runs.step - runs.window.padding[1][0]
    place = ix.variable("image", batch), ix.variable("y", height), first_x + offset
    at = ix.ravel([*place, column // (runs.y.shape[3] // channels)], x.shape)
%>
${load(runs, "cell", x, at, width, runs.zero)}
</%def>

## Declares `cell` from an input that is read through `texels`, in the kernel's `image`.
<%def name="texel_of(runs, texels, column, offset)">
<%
    batch, height, breadth, channels = runs.x.shape
    line = ix.variable("image", batch) * height + ix.variable("y", height)
    within_line = "(left + %d) * %d + %s" % (offset, channels // 4, k.first(column // 4))
    texel = texels.read(texels.place(line * breadth * channels), within_line)
%>
% if runs.in_halves:
const half4 cell = ${texel};
% elif runs.x.is_float:
const float4 cell = ${texel};
% else:
const int4 cell = ${k.centred("as_int4(%s)" % texel, runs.zero)};
% endif
</%def>

<%def name="load(runs, name, tensor, at, width, zero=None)">
% if runs.in_halves:
const half4 ${name} = *(__global const half4 *)(${k.buffer(tensor)} + (${k.first(at)}));
% else:
const ${c.register(runs.y.dtype, width)} ${name} = ${k.centred(k.load(tensor, at, width), zero)};
% endif
</%def>

## Declares `sum` as the finished sum of one pixel of the run.
<%def name="widened(runs, pixel, width)">
% if runs.in_halves:
const float4 sum = convert_float4(sum${pixel});
% else:
const ${c.register(runs.y.dtype, width)} sum = sum${pixel};
% endif
</%def>

## Stores the run's pixels in the output's `line`, of which the kernel has declared the OUT_WIDTH.
<%def name="store(runs, column, width)">
<%
    batch, out_height, out_width, filters = runs.y.shape
    out_pixel = ix.variable("line", batch * out_height) * out_width + ix.variable("x", out_width)
    text = k.store("sum", out_pixel * filters + column, width)
%>
% for pixel in range(runs.length):
{
    const int x = run * ${runs.length} + ${pixel};
    ${widened(runs, pixel, width)}
    % if not k.divides(runs.length, out_width):
    if (x < OUT_WIDTH)
    % endif
    ${text}
}
% endfor
</%def>
