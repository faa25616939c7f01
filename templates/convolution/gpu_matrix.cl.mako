## Given: the names of windows.cl.mako, `Words`, and a `MatrixTiles` schedule.
<%! from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="fragments" file="/convolution/gpu_fragments.cl.mako"/>
<%namespace name="staging" file="/convolution/gpu_staging.cl.mako"/>
<%
    words = Words(k, s)
    _, down, _ = s.work_group
    assert (words.step, CHUNK) == (4, 16)
    vector, product = c.register(sum_dtype, 4), "warp_dots" if s.dot else "warp_product"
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
    ${fragments.seats()}
    const int tile_row = warp_row * ${8 * s.rows} + g;
    ${fragments.clear(vector, words.weights_zero)}
    <%staging:each_chunk words="${words}">
    % for n in range(4):
    const uint4 w${n} = ${staging.column("4 * t + %d" % n, "warp_vector + g")};
    % endfor
    % for i in range(0, s.rows, 2):
    const uint4 upper${i} = inputs[t][tile_row + ${8 * i}];
    const uint4 lower${i} = inputs[t][tile_row + ${8 * i + 8}];
    % for n in (0, 2):
    <%
        rows = ([c.lane(x + str(i), n + m, 4) for m in (0, 1)] for x in ("upper", "lower"))
        ones = words.weights_zero and "0x01010101"
    %>
    ${fragments.multiply(product, i, *rows, "w%d" % n, "w%d" % (n + 1), ones=ones)}
    % endfor
    % endfor
    </%staging:each_chunk>
    ${fragments.as_tile("sum", vector, words.weights_zero)}
    ${tile.subtract_totals(words)}
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + tile_row;
    const int first_vector = panel * ${s.panel // 4} + warp_vector + 2 * t;
    ${tile.store(1, 8)}
}
