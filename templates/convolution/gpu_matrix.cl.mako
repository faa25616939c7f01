<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/convolution/staging.cl.mako"/>
<%
    words = Words(k, s)
    across, down, _ = s.work_group
    assert (words.step, CHUNK, s.vectors, s.rows % 2, across % 4, down % 8) == (4, 16, 2, 0, 0, 0)
%>
// A work-group computes ${s.rows * down} pixels by ${s.panel} filters through local memory, and each warp ${8 * s.rows} by 32.
// Images are NHWC. Weights are [group][panel][tap][word][${s.panel} filters], and a word is two halves.
// Rows, columns and terms may meet the matrix unit in any order, so they are dealt out such that a
// lane loads whole vectors, and ends with ${s.rows} neighbouring pixels by 8 neighbouring filters.
${k.signature}
{
    ${tile.sizes()}
    const int panel = get_group_id(0), group = get_group_id(2);
    const int seat = get_local_id(1) * ${across} + get_local_id(0);
    const int warp = quotient(seat, 32), g = quotient(modulo(seat, 32), 4), t = modulo(seat, 4);
    const int tile_row = (quotient(warp, ${across // 4}) * 8 + g) * ${s.rows}, warp_vector = modulo(warp, ${across // 4}) * 8;
    % for i in range(0, s.rows, 2):
    float4 ${", ".join(f"part{i}_{n} = 0" for n in range(4))};
    % endfor
    <%staging:each_chunk words="${words}">
    % for n in range(4):
    const uint4 w${n} = columns[4 * t + ${n}][warp_vector + g];
    % endfor
    % for i in range(0, s.rows, 2):
    const uint4 x${i} = inputs[t][tile_row + ${i}], x${i + 1} = inputs[t][tile_row + ${i + 1}];
    % for first in (0, 2):
    % for n in range(4):
    part${i}_${n} = warp_product((uint4)(x${i}.s${first}, x${i + 1}.s${first}, x${i}.s${first + 1}, x${i + 1}.s${first + 1}), (uint2)(w${first}.s${n}, w${first + 1}.s${n}), part${i}_${n});
    % endfor
    % endfor
    % endfor
    </%staging:each_chunk>
    % for i in range(s.rows):
    % for j in range(2):
    const float4 sum${i}_${j} = (float4)(${", ".join(f"part{i - i % 2}_{n}.s{i % 2 * 2 + j}" for n in range(4))});
    % endfor
    % endfor
    const int first_row = get_group_id(1) * ${s.rows * down} + tile_row, first_vector = panel * ${s.panel // 4} + warp_vector + 2 * t;
    ${gpu.store(1)}
}
