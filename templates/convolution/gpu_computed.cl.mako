## Given: the names of windows.cl.mako; the GEMM's `Words` and `operands`; whether the GPU
## `steps_pointers`; the channels in a `piece` of the input; the `runs` of the depthwise convolution
## that makes the input, or `None` if injective ops do; and a `ComputingTiles` schedule.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="depthwise" file="/convolution/depthwise_run.cl.mako"/>
<%
    x, words, (across, down, splits) = operands[0], Words(k, s), s.work_group
    steps = p.k_per_tap // piece
    column = ix.variable("step", steps) * piece + ix.lanes(piece)
    assert not runs or (piece == 4 and is_pointwise and k.divides(s.rows, runs.y.shape[2]))

    def bound(name, size):
        """A compiler that knows the length of a loop unrolls it until registers spill."""
        return size if size < 4 and not runs else k.argument(name, size)

    def element(i):
        if is_pointwise:
            return ix.variable("row%d" % i, p.m) * p.k_per_tap + column
        place = map(ix.variable, ("image%d" % i, "y", "x"), x.shape)
        return ix.ravel([*place, column], x.shape)
%>
## Gives `x{i}` the `value`, rounded as memory would have held it.
<%def name="round_into(i)">
% if s.halves:
x${i} = convert_${words.vector(piece)}(value);
% elif k.storage(x) == np.float16:
x${i} = round_to_half${c.suffix(piece)}(value);
% else:
x${i} = value;
% endif
</%def>
<%def name="input_from_depthwise()">
<% images, taps = k.inputs[:2] %>
<%call expr="depthwise.sums(runs, taps, column, 4)" args="offset">
${depthwise.cell_of(runs, images, column, offset, 4)}
</%call>
% for i in range(s.rows):
{
    ${depthwise.widened(runs, i, 4)}
    ${k.feed("value", "sum", element(i), 4)}
    ${round_into(i)}
}
% endfor
</%def>
## A pixel of the padding is computed too, from the nearest in the image, and is then dropped.
<%def name="input_from_formula()">
% for i in range(s.rows):
{
    % if not is_pointwise:
    const int y = clamp(top${i} + dy, 0, HEIGHT - 1);
    const int x = clamp(left${i} + dx, 0, WIDTH - 1);
    % endif
    ${k.read("value", x, element(i), piece)}
    % if is_padded:
    value = ${windows.inside(i)} ? value : (${c.register(np.float32, piece)})(0);
    % endif
    ${round_into(i)}
}
% endfor
</%def>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums
// 1/${splits} of the channels. It computes its input ${piece} channel(s) at a time.
// Images are NHWC.
${tile.describe_weights()}
${tile.attributes(words)}
${k.signature}
{
    % if runs:
    ${k.sizes(M=p.m, HEIGHT=runs.x.shape[1], WIDTH=runs.x.shape[2])}
    ${k.sizes(OUT_HEIGHT=runs.y.shape[1], RUNS=runs.count)}
    % else:
    ${windows.sizes()}
    % endif
    const int panel = ${k.group_id(0)};
    const int split = ${k.local_id(2) if splits > 1 else 0};
    const int first_row = min((int)${k.global_id(1)} * ${s.rows}, M);
    % if splits == 1:
    if (first_row == M) return;
    % endif
    // Where the rows start.
    % for i in range(s.rows):
    const int row${i} = min(first_row + ${i}, M - 1);
    % if not is_pointwise:
    ${windows.corner(i)}
    const int image${i} = quotient(row${i}, OUT_HEIGHT * OUT_WIDTH);
    % endif
    % endfor
    % if runs:
    const int run = modulo(quotient(row0, ${s.rows}), RUNS);
    const int line = quotient(quotient(row0, ${s.rows}), RUNS);
    const int image = quotient(line, OUT_HEIGHT);
    const int out_y = modulo(line, OUT_HEIGHT);
    const int top = out_y * ${runs.window.stride[0]} - ${k.size(runs.window.padding[0][0])};
    const int left = run * ${runs.step} - ${k.size(runs.window.padding[1][0])};
    % endif
    // The sums, tap by tap.
    ${windows.clear_sums()}
    for (int tap = 0; tap < ${bound("taps_in_window", p.taps) if p.taps > 1 else 1}; ++tap) {
        % if not is_pointwise:
        ${windows.tap_offsets()}
        % endif
        <% first_word = "(tap * %d + split) * %d" % (steps, piece) %>
        ${tile.find_weights(operands[1], "panel", first_word, p.k)}
        for (int step = split; step < ${bound("steps", steps)}; step += ${splits}) {
            % for name in c.names("x", s.rows):
            ${words.vector(piece)} ${name};
            % endfor
            ${input_from_depthwise() if runs else input_from_formula()}
            ${tile.multiply_and_step(words, piece, splits * piece)}
        }
    }
    const int first_vector = panel * ${across * s.vectors} + ${k.local_id(0)};
    % if splits == 1:
    ${tile.store(across)}
    % else:
    ${tile.merge_and_store(across, k.argument("splits", splits))}
    % endif
}
