## Given: the names of windows.cl.mako, `Words`, and a `MatrixTiles` schedule.
<%! from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="staging" file="/convolution/gpu_staging.cl.mako"/>
<%
    words = Words(k, s)
    across, down, _ = s.work_group
    assert (words.step, CHUNK, s.vectors, s.rows % 2, across % 4, down % 8) == (4, 16, 2, 0, 0, 0)
    vector, product = c.register(sum_dtype, 4), "warp_dots" if s.dot else "warp_product"
    parts = c.names("part", s.rows, 4)
%>
// A work-group computes ${s.rows * down} pixels by ${s.panel} filters through local memory, and
// each warp ${8 * s.rows} by 32. Images are NHWC.
// Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together} channels.
// Columns and terms may meet the matrix unit in any order, so they are dealt out such that a lane
// loads whole vectors, and ends with 8 neighbouring filters of every eighth pixel.
${k.signature}
{
    ${windows.sizes()}
    const int panel = ${k.group_id(0)};
    const int group = ${k.group_id(2)};
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    const int warp = quotient(seat, 32);
    // The lane's place in the instruction's fragments, as `warp_product` describes them.
    const int g = quotient(modulo(seat, 32), 4);
    const int t = modulo(seat, 4);
    const int tile_row = quotient(warp, ${across // 4}) * ${8 * s.rows} + g;
    const int warp_vector = modulo(warp, ${across // 4}) * 8;
    % for i in range(0, s.rows, 2):
    % for part in parts[i]:
    ${vector} ${part} = 0;
    % endfor
    % if words.weights_zero:
    ${vector} totals${i} = 0;
    % endif
    % endfor
    <%staging:each_chunk words="${words}">
    % for n in range(4):
    const uint4 w${n} = ${staging.column("4 * t + %d" % n, "warp_vector + g")};
    % endfor
    % for i in range(0, s.rows, 2):
    const uint4 upper${i} = inputs[t][tile_row + ${8 * i}];
    const uint4 lower${i} = inputs[t][tile_row + ${8 * i + 8}];
    % for a, b in ((0, 1), (2, 3)):
    {
        const uint4 rows =
            (uint4)(upper${i}.s${a}, lower${i}.s${a}, upper${i}.s${b}, lower${i}.s${b});
        % for n, part in enumerate(parts[i]):
        ${part} = ${product}(rows, (uint2)(w${a}.s${n}, w${b}.s${n}), ${part});
        % endfor
        % if words.weights_zero:
        totals${i} = ${product}(rows, (uint2)(0x01010101), totals${i});
        % endif
    }
    % endfor
    % endfor
    </%staging:each_chunk>
    // The fragments become the sums of an ordinary tile.
    % for i in range(s.rows):
    <% pair, second = i - i % 2, i % 2 %>
    % for j in range(2):
    <% lanes = (c.lane(part, 2 * second + j, 4) for part in parts[pair]) %>
    ${vector} sum${i}_${j} = ${c.vector(vector, lanes)};
    % endfor
    % if words.weights_zero:
    const int total${i} = totals${pair}.s${2 * second};
    % endif
    % endfor
    ${tile.subtract_totals(words)}
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + tile_row;
    const int first_vector = panel * ${s.panel // 4} + warp_vector + 2 * t;
    ${tile.store(1, 8)}
}
