## Given: the names of windows.cl.mako, `Words`, and a `WaveTiles` schedule.
## The loops' bounds are arguments, since a compiler that knows them unrolls until registers spill.
<%! from gpuacc.backends.opencl.compiler.families.gemm.matrix_units import BLOCK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    words, unit = Words(k, s), s.instruction
    blocks, tail = divmod(s.words(p), BLOCK)
    assert s.work_group[0] == unit.lanes and s.vectors % 2 == 0
    assert tail == 0 or (tail, p.taps) == (4, 1)
    fragments, vector = s.vectors // 2, c.register(sum_dtype, 4)
    parts = c.names("part", s.rows, fragments)
%>
## Adds one block of each row to the sums. Only its first `count` words are in the input.
<%def name="add_block(count)">
% for i, (low, high) in enumerate(c.names("piece", s.rows, 2)):
<% inside = is_padded and "inside%d" % i %>
${tile.load_or_padding(words, low, 4, "at%d + channel" % i, inside)}
% if count == BLOCK:
${tile.load_or_padding(words, high, 4, "at%d + channel + %d" % (i, 4 * s.together), inside)}
% else:
const uint4 ${high} = 0;
% endif
const uint8 x${i} = (uint8)(${low}, ${high});
% if words.weights_zero:
${words.count("total%d" % i, [c.lane("x%d" % i, n, BLOCK) for n in range(count)])}
% endif
% endfor
% for f, name in enumerate(c.names("w", fragments)):
const ${unit.fragment_type} ${name} = ${unit.load.format(at="w + %d" % (8 * f * BLOCK))};
% for product in unit.bytes if s.dot else unit.float16:
% for i, x in enumerate(c.names("x", s.rows)):
${parts[i][f]} = ${product.format(w=name, x=x, sums=parts[i][f])};
% endfor
% endfor
% endfor
w += ${s.panel * BLOCK};
</%def>
// A wave of ${unit.lanes} computes ${s.rows * unit.pixels} pixels by ${s.panel} filters in matrix
// units. A lane loads its own ${s.rows} pixel(s), and ends with ${4 * s.vectors} filters of each.
// Images are NHWC, and weights are [group][panel][tap][block][${s.panel} filters][${BLOCK} words].
// A word is ${s.together} channels.
% if unit.reads_blocks:
__attribute__((intel_reqd_sub_group_size(${unit.lanes})))
% endif
${k.signature}
{
    ${windows.sizes()}
    const int panel = ${k.group_id(0)};
    const int group = ${k.group_id(2)};
    const int seat = modulo((int)${k.local_id(0)}, ${unit.pixels});
    const int share = quotient((int)${k.local_id(0)}, ${unit.pixels});
    const int first_row = ${k.global_id(1)} * ${s.rows * unit.pixels} + seat;
    % for i in range(s.rows):
    const int row${i} = min(first_row + ${i * unit.pixels}, M - 1);
    ${windows.start(i)}
    % for part in parts[i]:
    ${c.register(sum_dtype, 8)} ${part} = 0;
    % endfor
    % endfor
    ${tile.clear_totals(words)}
    __global const uint *w = (__global const uint *)weights
        + (group * PANELS + panel) * ${p.taps * ceil_div(s.words(p), BLOCK) * s.panel * BLOCK};
    % if not unit.reads_blocks:
    // The lane loads one row of the instruction, whose even rows go to the wave's first half.
    w += (modulo(seat, 2) * ${4 * s.vectors} + quotient(seat, 2)) * ${BLOCK};
    % endif
    for (int tap = 0; tap < ${1 if p.taps == 1 else k.argument("taps", p.taps)}; ++tap) {
        % if is_pointwise:
        const int shift = 0;
        % else:
        ${windows.tap_offsets()}
        const int shift = (dy * WIDTH + dx) * CHANNELS;
        % endif
        % for i in range(s.rows):
        const bool inside${i} = ${windows.inside(i) if is_padded else "true"};
        const int at${i} = inside${i} ? start${i} + shift : 0;
        % endfor
        int channel = 0;
        while (channel < ${k.argument("end", blocks * BLOCK * s.together)}) {
            ${add_block(BLOCK)}
            channel += ${BLOCK * s.together};
        }
        % if tail:
        ${add_block(tail)}
        % endif
    }
    // The fragments become the sums of an ordinary tile.
    % for i in range(s.rows):
    % for j in range(s.vectors):
    ${vector} sum${i}_${j} = ${parts[i][j // 2]}.${"hi" if j % 2 else "lo"};
    % endfor
    % endfor
    ${tile.subtract_totals(words)}
    const int first_vector = panel * ${s.panel // 4} + share * ${s.vectors};
    ${tile.store(1, unit.pixels)}
}
