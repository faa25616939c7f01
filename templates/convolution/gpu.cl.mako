<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
## The form of the loops follows what `make gpu-compilers` counts. Their bounds are arguments, since
## a compiler that knows them unrolls until registers spill.
<%
    x = k.inputs[0]
    words, count = Words(k, s), s.words(p)
    across, down, splits = s.work_group
    step = s.loop_step(p)
    assert s.unroll == 1 or count % (s.unroll * splits * step) == 0
    is_one_step = not k.varies(count) and (count, splits) == (step, 1)
    is_padded = any(map(any, window.padding))
    if is_padded and steps_pointers:
        k.table("zeros", np.full(max(p.k_per_tap, 2), zero, k.storage(x)), "zeros")
    # In `offset`. Mali scales no address, so what is added to a pointer is in bytes.
    word = s.together * (k.storage(x).itemsize if steps_pointers else 1)
    piece, stride = words.vector(step), 1 if s.in_image else s.panel
    def bound(name, size):
        return k.size(size) if k.varies(size) else k.scalar(name, np.int32(size))
    def weights(n, j):
        if s.in_image:
            return words.texel(f"texel + {j * across}", f"w + {n}")
        return words.weights("w" if steps_pointers else "weights + w", n * s.panel + j * across * 4)
%>
## Declares where row `i` has a tap's channels: from element `at{i}`, if `inside{i}` holds.
## They are found anew for each tap, since keeping each row's place would take too many registers.
<%def name="padded_rows()">
<%
    batch, height, width, _ = k.inputs[0].shape
    is_batched, is_one_line = k.may_be_nonzero(batch - 1), k.divides(s.rows, window.output_size((height, width))[1])
%>
int x = first_x, y = first_y, image = ${"first_image" if is_batched else 0};
% for i in range(s.rows):
% if i and is_one_line:
const int top${i} = top0, left${i} = left0 + ${i * window.stride[1]}, at${i} = at0 + ${i * window.stride[1]} * CHANNELS;
% else:
% if i:
if (++x == OUT_WIDTH) x = 0, ++y;
${f"if (y == OUT_HEIGHT && first_row + {i} < M) y = 0, ++image;" * is_batched}
% endif
const int top${i} = y * ${window.stride[0]} + dy - ${k.size(window.padding[0][0])}, left${i} = x * ${window.stride[1]} + dx - ${k.size(window.padding[1][0])};
const int at${i} = ((image * HEIGHT + top${i}) * WIDTH + left${i}) * CHANNELS + group * K_PER_TAP;
% endif
const bool inside${i} = within(top${i}, HEIGHT) & within(left${i}, WIDTH);
% endfor
</%def>
// A work-item holds ${s.rows} pixel(s) by ${4 * s.vectors} filters in registers, and sums 1/${splits} of the channels.
// Images are NHWC, and a word is ${s.together} channel(s).
% if s.in_image:
// Each row of the weights' image has one word of every filter.
% else:
// Weights are [group][panel][tap][word][${s.panel} filters].
% endif
// A work-group shares one panel, in which neighbouring work-items read and write neighbouring vectors.
${k.signature}
{
    ${tile.sizes()}
    const int WORDS = K_PER_TAP / ${s.together};
    const int panel = ${k.group_id(0)}, group = ${k.group_id(2) if k.may_be_nonzero(p.groups - 1) else 0}, split = ${k.local_id(2) if splits > 1 else 0};
    const int first_row = min((int)${k.global_id(1)} * ${s.rows}, M);
    % if splits == 1:
    if (first_row == M) return;
    % endif
    ${tile.clear()}
    ${gpu.clear_totals(words)}
    % if s.in_image:
    const int texel = (group * PANELS + panel) * ${s.panel // 4} + ${k.local_id(0)};
    int w = split * ${step};
    % else:
    const uint first_weight = ((group * PANELS + panel) * ${k.size(p.taps)} * WORDS + split * ${step}) * ${s.panel} + (int)${k.local_id(0)} * 4;
    ${f"__global const {c.stored(k.storage(k.inputs[1]))} *w = weights + first_weight" if steps_pointers else "int w = first_weight"};
    % endif
    % if is_padded:
    const int row = min(first_row, M - 1), line = quotient(row, OUT_WIDTH);
    const int first_x = modulo(row, OUT_WIDTH), first_y = modulo(line, OUT_HEIGHT), first_image = quotient(line, OUT_HEIGHT);
    % elif is_pointwise and steps_pointers:
    const int ${", ".join(f"start{i} = first_row * CHANNELS + group * K_PER_TAP + {i} * CHANNELS" for i in range(s.rows))};
    % else:
    % for i in range(s.rows):
    const int row${i} = min(first_row + ${i}, M - 1);
    ${tile.window_start(i)}
    % endfor
    % endif
    % if p.taps == 1:
    const int dy = 0, dx = 0;
    % else:
    for (int dy = 0; dy < ${bound("span_y", window.span[0])}; dy += ${window.dilation[0]})
    for (int dx = 0; dx < ${bound("span_x", window.span[1])}; dx += ${window.dilation[1]})
    % endif
    {
        % if is_padded:
        ${padded_rows()}
        % else:
        % for i in range(s.rows):
        const int at${i} = start${i}${"" if is_pointwise else " + (dy * WIDTH + dx) * CHANNELS"};
        % endfor
        % endif
        % for i in range(s.rows) if steps_pointers else ():
        ## Padding reads zeros, and a row past the end reads the first. Where there is no choice of
        ## pointer, Mesa makes the address again in the loop.
        <% condition, otherwise = (f"inside{i}", "zeros") if is_padded else (f"within(at{i}, {k.size(x.info.size)})", "input") %>
        __global const char *pixel${i} = (__global const char *)(${condition} ? input + (uint)at${i} : ${otherwise});
        % endfor
        ${"uint" if steps_pointers else "int"} offset = split * ${step * word};
        ${"" if is_one_step else f"while (offset < {bound('end', count * word)}) "}{
            % for _ in range(s.unroll):
            {
                % for i in range(s.rows):
                % if steps_pointers:
                const ${piece} x${i} = ${words.input("0", step, f"((__global const {c.stored(k.storage(x))} *)(pixel{i} + offset))")};
                % else:
                ${gpu.load_or_padding(words, f"x{i}", step, f"(inside{i} ? at{i} : 0) + offset" if is_padded else f"at{i} + offset", is_padded and f"inside{i}")}
                % endif
                % endfor
                ${gpu.multiply(words, step, weights)}
                w += ${splits * step * stride}, offset += ${splits * step * word};
            }
            % endfor
        }
        % if not k.divides(splits * step, count):
        w += (WORDS + split * ${step} - (int)offset / ${word}) * ${stride};
        % endif
    }
    ${gpu.subtract_totals(words)}
    const int first_vector = panel * ${across * s.vectors} + ${k.local_id(0)};
    % if splits == 1:
    ${gpu.store(across)}
    % else:
    ${gpu.merge_and_store(across, bound("splits", splits))}
    % endif
}
