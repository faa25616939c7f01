<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/convolution/staging.cl.mako"/>
<%
    words = Words(k, s)
    across, down, _ = s.work_group
    assert (words.step, CHUNK, s.vectors, s.rows % 2, across % 4, down % 8) == (4, 16, 2, 0, 0, 0)
    vector, product = c.register(sum_dtype, 4), "warp_dots" if s.dot else "warp_product"
%>
// A work-group computes ${s.rows * down} pixels by ${s.panel} filters through local memory, and each warp ${8 * s.rows} by 32.
// Images are NHWC. Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together} channels.
// Columns and terms may meet the matrix unit in any order, so they are dealt out such that a lane
// loads whole vectors, and ends with 8 neighbouring filters of every eighth pixel.
${k.signature}
{
    ${tile.sizes()}
    const int panel = ${k.group_id(0)}, group = ${k.group_id(2)};
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    const int warp = quotient(seat, 32), g = quotient(modulo(seat, 32), 4), t = modulo(seat, 4);
    const int tile_row = quotient(warp, ${across // 4}) * ${8 * s.rows} + g, warp_vector = modulo(warp, ${across // 4}) * 8;
    % for i in range(0, s.rows, 2):
    ${vector} ${", ".join(f"part{i}_{n} = 0" for n in range(4))}${f", totals{i} = 0" * bool(words.weights_zero)};
    % endfor
    <%staging:each_chunk words="${words}" args="column">
    % for n in range(4):
    const uint4 w${n} = ${column(f"4 * t + {n}", "warp_vector + g")};
    % endfor
    % for i in range(0, s.rows, 2):
    const uint4 x${i} = inputs[t][tile_row + ${8 * i}], x${i + 1} = inputs[t][tile_row + ${8 * i + 8}];
    % for first in (0, 2):
    <% rows = f"(uint4)(x{i}.s{first}, x{i + 1}.s{first}, x{i}.s{first + 1}, x{i + 1}.s{first + 1})" %>
    % for n in range(4):
    part${i}_${n} = ${product}(${rows}, (uint2)(w${first}.s${n}, w${first + 1}.s${n}), part${i}_${n});
    % endfor
    % if words.weights_zero:
    totals${i} = ${product}(${rows}, (uint2)(0x01010101), totals${i});
    % endif
    % endfor
    % endfor
    </%staging:each_chunk>
    % for i in range(s.rows):
    % for j in range(2):
    ${vector} sum${i}_${j} = (${vector})(${", ".join(f"part{i - i % 2}_{n}.s{i % 2 * 2 + j}" for n in range(4))});
    % endfor
    % if words.weights_zero:
    const int total${i} = totals${i - i % 2}.s${i % 2 * 2};
    % endif
    % endfor
    ${gpu.subtract_totals(words)}
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + tile_row, first_vector = panel * ${s.panel // 4} + warp_vector + 2 * t;
    ${gpu.store(1, 8)}
}
