## Where a tiled GEMM finds its input, on a CPU or a GPU. A *row* of the GEMM is an output pixel,
## and a *tap* is one position of its window. A tile is `s.rows` rows by `s.vectors` vectors.
## Given: the `Gemm` as `p`; the `window`, and whether it `is_pointwise` or `is_padded`; the
## `sum_dtype`; the input's `zero` point, or `None` for floats; and for 8-bit words a `sign_shift`.

<%def name="sizes()">
<% x = k.inputs[0] %>
${k.sizes(M=p.m, N=p.n, K_PER_TAP=p.k_per_tap)}
${k.sizes(CHANNELS=x.shape[-1], PANELS=ceil_div(p.n, s.panel))}
% if not is_pointwise:
<% out_height, out_width = window.output_size(x.shape[1:3]) %>
${k.sizes(HEIGHT=x.shape[1], WIDTH=x.shape[2], OUT_HEIGHT=out_height, OUT_WIDTH=out_width)}
% endif
</%def>

## Declares the tile's sums. `sum{i}_{j}` is vector `j` of row `i`.
<%def name="clear_sums()">
% for i in range(s.rows):
% for j in range(s.vectors):
${c.register(sum_dtype, s.width)} sum${i}_${j} = 0;
% endfor
% endfor
</%def>

## Declares `top{i}` and `left{i}`, the corner of the window of `row{i}`.
<%def name="corner(i)">
<% (top, _), (left, _) = window.padding %>
const int out_y${i} = modulo(quotient(row${i}, OUT_WIDTH), OUT_HEIGHT);
const int top${i} = out_y${i} * ${window.stride[0]} - ${k.size(top)};
const int left${i} = modulo(row${i}, OUT_WIDTH) * ${window.stride[1]} - ${k.size(left)};
</%def>

## Declares `start{i}`, where the window of `row{i}` starts in the input, and its `top` and `left`.
<%def name="start(i)">
% if is_pointwise:
const int start${i} = row${i} * CHANNELS + group * K_PER_TAP;
% else:
${corner(i)}
const int in_y${i} = quotient(row${i}, OUT_HEIGHT * OUT_WIDTH) * HEIGHT + top${i};
const int start${i} = (in_y${i} * WIDTH + left${i}) * CHANNELS + group * K_PER_TAP;
% endif
</%def>

## Declares `dy` and `dx`, how far `tap` lies from a window's corner.
<%def name="tap_offsets()">
const int dy = quotient(tap, ${window.size[1]}) * ${window.dilation[0]};
const int dx = modulo(tap, ${window.size[1]}) * ${window.dilation[1]};
</%def>

## An expression: whether the tap of row `i` is inside the image.
<%def name="inside(i)">(within(top${i} + dy, HEIGHT) & within(left${i} + dx, WIDTH))</%def>

## Declares the argument `zeros`, a pixel of padding. Reading it keeps branches out of inner loops.
<%def name="declare_zeros()"><%
    pixel = np.full(max(p.k_per_tap, 2), 0 if zero is None else zero, k.storage(k.inputs[0]))
    k.table("zeros", pixel, "zeros")
%></%def>
