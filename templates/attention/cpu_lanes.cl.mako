## Given: the names of common.cl.mako, and a `LaneTiles` schedule. The bias is
## [batch][group][key][row].
<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    q, keys, values, *others = k.inputs
    w, vectors, tile = s.width, range(s.vectors), s.vectors * s.width
    vector, tiles = c.register("float32", w), ceil_div(p.rows, tile)
    together = max(n for n in range(1, s.unrolled + 1) if p.width % n == 0)
    piece = int(np.gcd(p.depth, w))
    in_piece = ix.variable("piece", p.depth // piece) * piece + ix.lanes(piece)
    in_part = ix.variable("part", p.width // together) * together
    key_names, scores = c.names("key", s.unrolled), c.names("score", s.unrolled, s.vectors)

    def tail(channels):
        return ix.variable("extra", channels % w) + channels // w * w

    def bias_at(key, j):
        row = ix.variable("tile", tiles) * tile + j * w + ix.lanes(w)
        place = map(ix.variable, ("batch", "group", key), (p.batch, p.groups, p.keys))
        return common.broadcast([*place, row], others[0].shape)
%>
// A work-item takes ${tile} rows, one in each lane, through their keys, ${CHUNK} at a time. Keys
// and values are broadcast. Each row's sums are scaled down whenever its peak score grows.
${k.signature}
{
    ${common.sizes()}
    const int group = ${k.global_id(0)};
    // The last tiles see the most keys, so they start first.
    const int tile = ${k.size(tiles)} - 1 - ${k.global_id(1)};
    const int batch = ${k.global_id(2)};
    const int first_row = tile * ${tile};
    ${common.seen(tile)}
    ${vector} queries[${p.depth}][${s.vectors}];
    ${vector} sums[${p.width}][${s.vectors}];
    ${vector} scores[${CHUNK + s.unrolled}][${s.vectors}];
    ${vector} square[${w}];
    // The queries are transposed, so that a vector holds one channel of several rows.
    for (int j = 0; j < ${s.vectors}; ++j) {
        % if p.depth >= w:
        for (int d = 0; d < ${p.depth // w}; ++d) {
            for (int i = 0; i < ${w}; ++i) {
                const int row = first_row + j * ${w} + i;
                ${common.locate("row")}
                ${k.read("channels", q, common.in_queries() + common.channels("d", p.depth), w)}
                square[i] = channels;
            }
            transpose_square${w}(square);
            for (int i = 0; i < ${w}; ++i) queries[d * ${w} + i][j] = square[i];
        }
        % endif
        % if p.depth % w:
        for (int i = 0; i < ${w}; ++i) {
            const int row = first_row + j * ${w} + i;
            ${common.locate("row")}
            for (int extra = 0; extra < ${p.depth % w}; ++extra) {
                ${k.read("channel", q, common.in_queries() + tail(p.depth), 1)}
                ((float *)&queries[${p.depth // w * w} + extra][j])[i] = channel;
            }
        }
        % endif
        for (int channel = 0; channel < ${p.width}; ++channel) sums[channel][j] = 0;
    }
    % for j in vectors:
    ${vector} peak${j} = -FLT_MAX;
    ${vector} total${j} = 0;
    % if layer.first_position is not None:
    <% lanes = c.vector(c.register("int32", w), range(j * w, j * w + w)) %>
    const int${w} rows${j} = first_row + ${lanes};
    const int${w} position${j} = FIRST_POSITION + min(rows${j}, (int${w})(ROWS - 1)) / SHARING;
    % endif
    % endfor
    for (int start = begin; start < end; start += ${CHUNK}) {
        const int count = min(end - start, ${CHUNK});
        % for j in vectors:
        const ${vector} last_peak${j} = peak${j};
        % endfor
        // The scores of the chunk, ${s.unrolled} keys at a time.
        for (int t = 0; t < count; t += ${s.unrolled}) {
            % for n, key in enumerate(key_names):
            const int ${key} = min(start + t + ${n}, end - 1);
            % for score in scores[n]:
            ${vector} ${score} = 0;
            % endfor
            % endfor
            ## Side by side, the keys need one address. LLVM would compute theirs in vector
            ## registers.
            float near[${s.unrolled}][${p.depth}] __attribute__((aligned(64)));
            for (int n = 0; n < ${s.unrolled}; ++n) {
                const int key = min(start + t + n, end - 1);
                for (int piece = 0; piece < ${p.depth // piece}; ++piece) {
                    ${k.read("channels", keys, common.in_keys("key", p.depth) + in_piece, piece)}
                    ((float${c.suffix(piece)} *)near[n])[piece] = channels;
                }
            }
            for (int d = 0; d < ${p.depth}; ++d) {
                % for n in range(s.unrolled):
                % for j in vectors:
                ${scores[n][j]} += near[${n}][d] * queries[d][${j}];
                % endfor
                % endfor
            }
            % for n, key in enumerate(key_names):
            % for j, score in enumerate(scores[n]):
            {
                % if has_bias:
                ${k.read("bias", others[0], bias_at(key, j), w)}
                % endif
                % if layer.first_position is not None:
                const int${w} age = position${j} - ${key};
                % endif
                ${common.finish(score, w)}
                scores[t + ${n}][${j}] = ${score};
                peak${j} = ${score} > peak${j} ? ${score} : peak${j};
            }
            % endfor
            % endfor
        }
        // The scores become weights.
        % for j in vectors:
        const ${vector} fading${j} = exponential${w}(last_peak${j} - peak${j});
        ${vector} added${j} = 0;
        % endfor
        for (int t = 0; t < count; ++t) {
            % for j in vectors:
            added${j} += scores[t][${j}] = exponential${w}(scores[t][${j}] - peak${j});
            % endfor
        }
        % for j in vectors:
        total${j} = total${j} * fading${j} + added${j};
        % endfor
        // The weighted values, ${together} channels at a time.
        for (int part = 0; part < ${p.width // together}; ++part) {
            % for n in range(together):
            % for j in vectors:
            ${vector} sum${n}_${j} = sums[part * ${together} + ${n}][${j}] * fading${j};
            % endfor
            % endfor
            for (int key = start; key < start + count; ++key) {
                % for n, value in enumerate(c.names("value", together)):
                ${k.read(value, values, common.in_keys("key", p.width) + in_part + n, 1)}
                % for j in vectors:
                sum${n}_${j} += ${value} * scores[key - start][${j}];
                % endfor
                % endfor
            }
            % for n in range(together):
            % for j in vectors:
            sums[part * ${together} + ${n}][${j}] = sum${n}_${j};
            % endfor
            % endfor
        }
    }
    // The results are transposed back.
    const ${vector} totals[] = {${", ".join(c.names("total", s.vectors))}};
    for (int j = 0; j < ${s.vectors}; ++j) {
        const int live = min(ROWS - first_row - j * ${w}, ${w});
        for (int channel = 0; channel < ${p.width}; ++channel) {
            sums[channel][j] = ${averaged("sums[channel][j]", "totals[j]", w)};
        }
        % if p.width >= w:
        for (int d = 0; d < ${p.width // w}; ++d) {
            for (int i = 0; i < ${w}; ++i) square[i] = sums[d * ${w} + i][j];
            transpose_square${w}(square);
            for (int i = 0; i < live; ++i) {
                const int row = first_row + j * ${w} + i;
                ${common.locate("row")}
                ${k.store("square[i]", common.in_result() + common.channels("d", p.width), w)}
            }
        }
        % endif
        % if p.width % w:
        for (int i = 0; i < live; ++i) {
            const int row = first_row + j * ${w} + i;
            ${common.locate("row")}
            for (int extra = 0; extra < ${p.width % w}; ++extra) {
                const float result = ((float *)&sums[${p.width // w * w} + extra][j])[i];
                ${k.store("result", common.in_result() + tail(p.width), 1)}
            }
        }
        % endif
    }
}
