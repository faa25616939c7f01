## Given: the names of windows.cl.mako, `Words`, and a `SubGroupTiles` schedule.
## The loops' bounds are arguments, since a compiler that knows them unrolls until registers spill.
<%! from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    assert s.work_group[0] == CHUNK and not s.in_image
    words = Words(k, s)
    # The words of one row that the sub-group loads at a time.
    piece = words.step
    rows_per_load = CHUNK // piece
    loads = ceil_div(s.rows, rows_per_load)
    owned, insides = c.names("own", loads), c.names("inside", loads)
    taps = 1 if is_pointwise else k.argument("taps", p.taps)
    end = k.argument("end", p.k_per_tap)
%>
// A sub-group of ${CHUNK} computes ${s.rows} pixel(s) by ${s.panel} filters, and loads each input
// once: its lanes take ${piece} word(s) of ${rows_per_load} pixels at a time, and hand them round.
// Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together}
// channel(s).
__attribute__((intel_reqd_sub_group_size(${CHUNK})))
${k.signature}
{
    ${windows.sizes()}
    const int panel = ${k.group_id(0)};
    const int group = ${k.group_id(2)};
    const int seat = get_sub_group_local_id();
    const int first_row = (${k.group_id(1)} * ${s.work_group[1]} + get_sub_group_id()) * ${s.rows};
    % for n in range(loads):
    const int row${n} = min(first_row + ${n * rows_per_load} + quotient(seat, ${piece}), M - 1);
    ${windows.start(n)}
    % endfor
    ${windows.clear_sums()}
    ${tile.clear_totals(words)}
    int w = (group * PANELS + panel) * ${p.taps * s.words(p) * s.panel};
    % if not s.reads_blocks:
    w += seat * 4;
    % endif
    for (int tap = 0; tap < ${taps}; ++tap) {
        % if is_pointwise:
        const int shift = modulo(seat, ${piece}) * ${s.together};
        % else:
        ${windows.tap_offsets()}
        const int shift = (dy * WIDTH + dx) * CHANNELS + modulo(seat, ${piece}) * ${s.together};
        % endif
        % for n in range(loads):
        const bool inside${n} = ${windows.inside(n) if is_padded else "true"};
        const int at${n} = inside${n} ? start${n} + shift : 0;
        % endfor
        for (int channel = 0; channel < ${end}; channel += ${piece * s.together}) {
            % for n, (own, inside) in enumerate(zip(owned, insides)):
            ${tile.load_or_padding(words, own, 1, "at%d + channel" % n, is_padded and inside)}
            % endfor
            % for i in range(s.rows):
            <% own, first = owned[i // rows_per_load], i % rows_per_load * piece %>
            const ${words.vector(piece)} x${i} = (${words.vector(piece)})(
                % for n in range(piece):
                sub_group_broadcast(${own}, ${first + n})${");" if loop.last else ","}
                % endfor
            % endfor
            <%tile:multiply words="${words}" count="${piece}" args="n, j">
            % if s.reads_blocks:
            ${words.weights_of_sub_group("w + %d" % (n * s.panel + j * CHUNK * 4))}
            % else:
            ${words.weights("weights + w", n * s.panel + j * CHUNK * 4)}
            % endif
            </%tile:multiply>
            w += ${piece * s.panel};
        }
    }
    ${tile.subtract_totals(words)}
    % if s.reads_blocks:
    const int first_column = panel * ${s.panel} + seat;
    ${tile.store_lanes(CHUNK)}
    % else:
    const int first_vector = panel * ${CHUNK * s.vectors} + seat;
    ${tile.store(CHUNK)}
    % endif
}
