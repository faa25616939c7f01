## Given: the names of windows.cl.mako; the GEMM's `Words` and `operands`; whether the GPU
## `steps_pointers`; the depthwise convolution's `runs`, its weights `taps` and its input `middle`;
## the height and width of a `patch`; and a `Patches` schedule.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%namespace name="depthwise" file="/convolution/depthwise_run.cl.mako"/>
<%
    (x, weights), words = operands, Words(k, s)
    piece, stored = s.loop_step(p), k.storage(middle)
    k.buffer(taps, "taps")
    (across, down, _), (batch, height, breadth, _) = s.work_group, middle.shape
    (top, _), (left, _) = runs.window.padding
    pixels, vectors, runs_in_row = patch[0] * patch[1], s.panel // 4, s.tile[1] // s.run
    column = ix.variable("vector", p.n // 4) * 4 + ix.lanes(4)
    # What a word adds to `offset`.
    word = s.together * (k.storage(x).itemsize if steps_pointers else 1)
    # The lines of a patch that is as wide as the image follow each other in memory.
    is_flat = not k.varies(height, breadth) and patch[1] == breadth
    tiles = ceil_div(runs.y.shape[1], s.tile[0]) * ceil_div(runs.y.shape[2], s.tile[1])
    held_type = "ushort4" if stored == np.float16 else c.stored(stored, 4)
    assert s.tile[1] % s.run == 0 and p.n % 4 == 0 and s.words(p) % piece == 0
%>
## Declares `pixel`, the pixel of the image that is at a `place` in the patch.
<%def name="pixel_at()">
% if is_flat:
const int pixel = (image * HEIGHT + patch_top) * WIDTH + place;
% else:
const int y = min(patch_top + quotient(place, ${patch[1]}), HEIGHT - 1);
const int x = min(patch_left + modulo(place, ${patch[1]}), WIDTH - 1);
const int pixel = (image * HEIGHT + y) * WIDTH + x;
% endif
</%def>
// A work-group computes ${s.tile[0]}x${s.tile[1]} pixels of a depthwise convolution, for
// ${s.panel} channels. First it makes the ${patch[0]}x${patch[1]} pixels under them with a GEMM,
// and keeps those in local memory, in the type that global memory would hold. Images are NHWC.
${tile.describe_weights()}
${tile.attributes(words)}
${k.signature}
{
    __local ${held_type} patch[${pixels * vectors}];
    ${k.sizes(HEIGHT=height, WIDTH=breadth, CHANNELS=p.k_per_tap, VECTORS=p.n // 4)}
    ${k.sizes(OUT_HEIGHT=runs.y.shape[1], OUT_WIDTH=runs.y.shape[2], RUNS=runs.count)}
    ${k.sizes(TILES_IN_ROW=ceil_div(runs.y.shape[2], s.tile[1]))}
    const int panel = ${k.group_id(0)};
    const int image = ${k.group_id(2) if k.may_be_nonzero(batch - 1) else 0};
    const int tile = ${k.group_id(1) if k.may_be_nonzero(tiles - 1) else 0};
    const int first_y = quotient(tile, TILES_IN_ROW) * ${s.tile[0]};
    const int first_run = modulo(tile, TILES_IN_ROW) * ${runs_in_row};
    // The patch is moved into the image, so that no padding is computed.
    const int tile_top = first_y * ${runs.window.stride[0]} - ${k.size(top)};
    const int tile_left = first_run * ${runs.step} - ${k.size(left)};
    const int patch_top = max(min(tile_top, HEIGHT - ${patch[0]}), 0);
    const int patch_left = max(min(tile_left, WIDTH - ${patch[1]}), 0);
    // The GEMM, in tiles of ${s.rows} pixel(s) by ${4 * s.vectors} filters.
    const int places = ${k.argument("patch_pixels", pixels)};
    for (int first = ${k.local_id(1)} * ${s.rows}; first < places; first += ${down * s.rows}) {
        % for i in range(s.rows):
        int at${i};
        {
            const int place = min(first + ${i}, ${pixels - 1});
            ${pixel_at()}
            at${i} = pixel * CHANNELS;
        }
        % if steps_pointers:
        ${tile.row_pointer(i, x)}
        % endif
        % endfor
        ${windows.clear_sums()}
        ${tile.clear_totals(words)}
        ${tile.find_weights(weights, "panel", 0, s.words(p))}
        ${"uint" if steps_pointers else "int"} offset = 0;
        while (offset < ${k.argument("end", s.words(p) * word)}) {
            % for i in range(s.rows):
            ${tile.load_row(words, i, x, piece)}
            % endfor
            ${tile.multiply_and_step(words, piece, piece)}
            offset += ${piece * word};
        }
        ${tile.subtract_totals(words)}
        % for i, line in enumerate(c.names("sum", s.rows, s.vectors)):
        % for j, name in enumerate(line):
        {
            const int place = first + ${i};
            const int own = ${k.local_id(0)} + ${j * across};
            const int vector = panel * ${vectors} + own;
            if (place < ${pixels} && vector < VECTORS) {
                ${pixel_at()}
                ${k.feed("fed", name, ix.variable("pixel", p.m) * p.n + column, 4)}
                % if stored == np.float16:
                vstore_half4(fed, place * ${vectors} + own, (__local half *)patch);
                % else:
                patch[place * ${vectors} + own] = ${c.convert("fed", stored, 4)};
                % endif
            }
        }
        % endfor
        % endfor
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // The depthwise convolution, in runs of ${s.run} pixel(s) for one vector.
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    const int tasks = ${k.argument("tile_runs", s.tile[0] * runs_in_row * vectors)};
    for (int task = seat; task < tasks; task += ${s.group_size}) {
        const int own = modulo(task, ${vectors});
        const int vector = panel * ${vectors} + own;
        const int run = first_run + modulo(quotient(task, ${vectors}), ${runs_in_row});
        const int out_y = first_y + quotient(task, ${vectors * runs_in_row});
        if (vector < VECTORS && run < RUNS && out_y < OUT_HEIGHT) {
            const int line = image * OUT_HEIGHT + out_y;
            const int top = out_y * ${runs.window.stride[0]} - ${k.size(top)};
            const int left = run * ${runs.step} - ${k.size(left)};
            <%call expr="depthwise.sums(runs, taps, column, 4)" args="offset">
            <% held = "patch[place * %d + own]" % vectors %>
            const int place = (y - patch_top) * ${patch[1]} + left - patch_left + ${offset};
            % if runs.in_halves:
            const half4 cell = as_half4(${held});
            % elif stored == np.float16:
            const float4 cell = vload_half4(0, (__local const half *)&${held});
            % else:
            <% value = k.centred(c.convert(held, runs.y.dtype, 4), runs.zero, "middle_zero") %>
            const ${c.register(runs.y.dtype, 4)} cell = ${value};
            % endif
            </%call>
            ${depthwise.store(runs, column, 4)}
        }
    }
}
