## Given: the names of windows.cl.mako; `Words`; whether the GPU `steps_pointers`; the `summary`
## that it also makes of its result, or `None`; and a `GpuTiles`.
## The form of the loops follows what `make gpu-compilers` counts. Their bounds are arguments, since
## a compiler that knows them unrolls until registers spill.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    x, weights = k.inputs
    words, count = Words(k, s), s.words(p)
    across, down, splits = s.work_group
    # The words of the input that one load brings.
    piece = s.loop_step(p)
    assert s.unroll == 1 or count % (s.unroll * splits * piece) == 0
    is_one_piece = not k.varies(count) and (count, splits) == (piece, 1)
    texels = words.texels
    has_pointers = steps_pointers and not texels
    if is_padded and has_pointers:
        windows.declare_zeros()
    # What a word adds to `offset`.
    word = s.together * (k.storage(x).itemsize if has_pointers else 1)
    stride = 1 if s.in_image else s.panel

    def bound(name, size):
        return k.size(size) if k.varies(size) else k.argument(name, size)
%>
## Declares where row `i` has a tap's channels: from element `at{i}`, if `inside{i}` holds.
## They are found anew for each tap, since keeping each row's place would take too many registers.
<%def name="padded_rows()">
<%
    batch, height, width, _ = x.shape
    (top, _), (left, _) = window.padding
    is_batched = k.may_be_nonzero(batch - 1)
    is_one_line = k.divides(s.rows, window.output_size((height, width))[1])
%>
int x = first_x;
int y = first_y;
int image = ${"first_image" if is_batched else 0};
% for i in range(s.rows):
% if i and is_one_line:
const int top${i} = top0;
const int left${i} = left0 + ${i * window.stride[1]};
const int at${i} = at0 + ${i * window.stride[1]} * CHANNELS;
% else:
% if i:
if (++x == OUT_WIDTH) { x = 0; ++y; }
% endif
% if i and is_batched:
if (y == OUT_HEIGHT && first_row + ${i} < M) { y = 0; ++image; }
% endif
const int top${i} = y * ${window.stride[0]} + dy - ${k.size(top)};
const int left${i} = x * ${window.stride[1]} + dx - ${k.size(left)};
const int at${i} = ((image * HEIGHT + top${i}) * WIDTH + left${i}) * CHANNELS + group * K_PER_TAP;
% endif
const bool inside${i} = within(top${i}, HEIGHT) & within(left${i}, WIDTH);
% endfor
</%def>
## Padding reads zeros.
<%def name="row_pointers()">
% for i in range(s.rows):
% if is_padded:
__global const char *pixel${i} = (__global const char *)
    (inside${i} ? input + (uint)at${i} : zeros);
% else:
${tile.row_pointer(i, x)}
% endif
% endfor
</%def>
## Declares where each row's channels start in the input's image.
<%def name="row_places()">
% for i in range(s.rows):
${texels.place_type} place${i} = ${texels.place(ix.variable("at%d" % i, x.info.size))};
% if is_padded:
place${i} = inside${i} ? place${i} : (${texels.place_type})(0);
% endif
% endfor
</%def>
## Adds one piece of each row to the sums, and moves on to the work-item's next.
<%def name="add_piece()">
% if texels:
const int along = quotient(offset, ${4 * word});
% endif
% for i, name in enumerate(c.names("x", s.rows)):
% if texels:
${words.vector(piece)} ${name} = ${words.from_image("place%d" % i, "along", piece)};
% if is_padded:
${tile.keep_or_pad(words, name, piece, "inside%d" % i)}
% endif
% elif is_padded and not has_pointers:
const int next${i} = (inside${i} ? at${i} : 0) + offset;
${tile.load_or_padding(words, name, piece, "next%d" % i, "inside%d" % i)}
% else:
${tile.load_row(words, i, x, piece)}
% endif
% endfor
${tile.multiply_and_step(words, piece, splits * piece)}
offset += ${splits * piece * word};
</%def>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums
// 1/${splits} of the channels. Images are NHWC, and a word is ${s.together} channel(s).
${tile.describe_weights()}
// A work-group shares one panel. Neighbouring work-items read and write neighbouring vectors.
${tile.attributes(words)}
${k.signature}
{
    ${windows.sizes()}
    const int WORDS = K_PER_TAP / ${s.together};
    const int panel = ${k.group_id(0)};
    const int group = ${k.group_id(2) if k.may_be_nonzero(p.groups - 1) else 0};
    const int split = ${k.local_id(2) if splits > 1 else 0};
    const int first_row = min((int)${k.global_id(1)} * ${s.rows}, M);
    % if splits == 1 and not summary:
    if (first_row == M) return;
    % endif
    ${windows.clear_sums()}
    ${tile.clear_totals(words)}
    // Where the weights start.
    <% words_in_panel = k.size(p.taps) + " * WORDS" %>
    ${tile.find_weights(weights, "group * PANELS + panel", "split * %d" % piece, words_in_panel)}
    // Where the rows start.
    % if is_padded:
    const int row = min(first_row, M - 1);
    const int line = quotient(row, OUT_WIDTH);
    const int first_x = modulo(row, OUT_WIDTH);
    const int first_y = modulo(line, OUT_HEIGHT);
    const int first_image = quotient(line, OUT_HEIGHT);
    % else:
    % for i in range(s.rows):
    % if is_pointwise and has_pointers:
    const int start${i} = first_row * CHANNELS + group * K_PER_TAP + ${i} * CHANNELS;
    % else:
    const int row${i} = min(first_row + ${i}, M - 1);
    ${windows.start(i)}
    % endif
    % endfor
    % endif
    // The sums, tap by tap.
    % if p.taps == 1:
    const int dy = 0;
    const int dx = 0;
    % else:
    for (int dy = 0; dy < ${bound("span_y", window.span[0])}; dy += ${window.dilation[0]})
    for (int dx = 0; dx < ${bound("span_x", window.span[1])}; dx += ${window.dilation[1]})
    % endif
    {
        % if is_padded:
        ${padded_rows()}
        % else:
        % for i in range(s.rows):
        % if is_pointwise:
        const int at${i} = start${i};
        % else:
        const int at${i} = start${i} + (dy * WIDTH + dx) * CHANNELS;
        % endif
        % endfor
        % endif
        % if texels:
        ${row_places()}
        % elif has_pointers:
        ${row_pointers()}
        % endif
        ${"uint" if has_pointers else "int"} offset = split * ${piece * word};
        % if not is_one_piece:
        while (offset < ${bound("end", count * word)})
        % endif
        {
            % for _ in range(s.unroll):
            {
                ${add_piece()}
            }
            % endfor
        }
        % if not k.divides(splits * piece, count):
        w += (WORDS + split * ${piece} - (int)offset / ${word}) * ${stride};
        % endif
    }
    ${tile.subtract_totals(words)}
    const int first_vector = panel * ${across * s.vectors} + ${k.local_id(0)};
    % if summary:
    ${tile.store_and_summarize()}
    % elif splits == 1:
    ${tile.store(across)}
    % else:
    ${tile.merge_and_store(across, bound("splits", splits))}
    % endif
}
