<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    q, keys, values, *bias = k.inputs
    w, vectors, tile = s.width, range(s.vectors), s.vectors * s.width
    unrolled_channels = max(n for n in range(1, s.unrolled + 1) if p.width % n == 0)
    piece = int(np.gcd(p.depth, w))
    def whole(channels):
        return ix.variable("square", channels // w) * w + ix.lanes(w)
    def rest(channels):
        return ix.variable("extra", channels % w) + channels // w * w
    def bias_at(key, j):
        shape = (p.batch, p.groups, p.keys, bias[0].shape[3])
        row = ix.variable("tile", ceil_div(p.rows, tile)) * tile + j * w + ix.lanes(w)
        places = [*(ix.variable(name, n) for name, n in zip(("batch", "group", key), shape)), row]
        kept = [at if k.varies(n) or n > 1 else ix.Index() for at, n in zip(places, bias[0].shape)]
        return ix.ravel(kept, bias[0].shape)
%>
// A work-item takes ${tile} rows, one in each lane, through their keys, ${CHUNK} at a time. Keys and values
// are broadcast. Each row's sums are scaled down whenever its peak score grows.
${k.signature}
{
    ${common.sizes()}
    // The last tiles see the most keys, so they start first.
    const int group = ${k.global_id(0)}, tile = ${k.size(ceil_div(p.rows, tile))} - 1 - ${k.global_id(1)}, batch = ${k.global_id(2)};
    const int first_row = tile * ${tile};
    ${common.seen(tile)}
    float${w} queries[${p.depth}][${s.vectors}], sums[${p.width}][${s.vectors}], scores[${CHUNK + s.unrolled}][${s.vectors}], turned[${w}];
    for (int j = 0; j < ${s.vectors}; ++j) {
        % if p.depth >= w:
        for (int square = 0; square < ${p.depth // w}; ++square) {
            for (int i = 0; i < ${w}; ++i) {
                ${common.locate(f"first_row + j * {w} + i")}
                ${k.read("channels", q, common.in_queries() + whole(p.depth), w)}
                turned[i] = channels;
            }
            transpose_square${w}(turned);
            for (int i = 0; i < ${w}; ++i) queries[square * ${w} + i][j] = turned[i];
        }
        % endif
        % if p.depth % w:
        for (int i = 0; i < ${w}; ++i) {
            ${common.locate(f"first_row + j * {w} + i")}
            for (int extra = 0; extra < ${p.depth % w}; ++extra) {
                ${k.read("channel", q, common.in_queries() + rest(p.depth), 1)}
                ((float *)&queries[${p.depth // w * w} + extra][j])[i] = channel;
            }
        }
        % endif
        for (int channel = 0; channel < ${p.width}; ++channel) sums[channel][j] = 0;
    }
    % for j in vectors:
    float${w} peak${j} = -FLT_MAX, total${j} = 0;
    % if layer.first_position is not None:
    const int${w} position${j} = FIRST_POSITION + min(first_row + (int${w})(${", ".join(str(j * w + n) for n in range(w))}), (int${w})(ROWS - 1)) / SHARING;
    % endif
    % endfor
    for (int start = begin; start < end; start += ${CHUNK}) {
        const int count = min(end - start, ${CHUNK});
        ${" ".join(f"const float{w} last_peak{j} = peak{j};" for j in vectors)}
        for (int t = 0; t < count; t += ${s.unrolled}) {
            % for n in range(s.unrolled):
            const int key${n} = min(start + t + ${n}, end - 1);
            float${w} ${", ".join(f"score{n}_{j} = 0" for j in vectors)};
            % endfor
            ## Side by side, the keys need one address. LLVM would work theirs out in vector registers.
            float near[${s.unrolled}][${p.depth}] __attribute__((aligned(64)));
            for (int n = 0; n < ${s.unrolled}; ++n) {
                const int key = min(start + t + n, end - 1);
                for (int piece = 0; piece < ${p.depth // piece}; ++piece) {
                    ${k.read("channels", keys, common.in_keys("key", p.depth) + ix.variable("piece", p.depth // piece) * piece + ix.lanes(piece), piece)}
                    ((float${c.suffix(piece)} *)near[n])[piece] = channels;
                }
            }
            for (int d = 0; d < ${p.depth}; ++d) {
                % for n in range(s.unrolled):
                ${" ".join(f"score{n}_{j} += near[{n}][d] * queries[d][{j}];" for j in vectors)}
                % endfor
            }
            % for n in range(s.unrolled):
            % for j in vectors:
            ${k.read(f"bias{n}_{j}", bias[0], bias_at(f"key{n}", j), w) if has_bias else ""}
            ${common.finish(f"score{n}_{j}", w, f"bias{n}_{j}", f"position{j} - key{n}")}
            scores[t + ${n}][${j}] = score${n}_${j};
            peak${j} = score${n}_${j} > peak${j} ? score${n}_${j} : peak${j};
            % endfor
            % endfor
        }
        % for j in vectors:
        const float${w} fading${j} = exponential${w}(last_peak${j} - peak${j});
        float${w} added${j} = 0;
        % endfor
        for (int t = 0; t < count; ++t) {
            % for j in vectors:
            added${j} += scores[t][${j}] = exponential${w}(scores[t][${j}] - peak${j});
            % endfor
        }
        ${" ".join(f"total{j} = total{j} * fading{j} + added{j};" for j in vectors)}
        for (int part = 0; part < ${p.width // unrolled_channels}; ++part) {
            % for n in range(unrolled_channels):
            float${w} ${", ".join(f"sum{n}_{j} = sums[part * {unrolled_channels} + {n}][{j}] * fading{j}" for j in vectors)};
            % endfor
            for (int key = start; key < start + count; ++key) {
                % for n in range(unrolled_channels):
                ${k.read(f"v{n}_", values, common.in_keys("key", p.width) + ix.variable("part", p.width // unrolled_channels) * unrolled_channels + n, 1)}
                ${" ".join(f"sum{n}_{j} += v{n}_ * scores[key - start][{j}];" for j in vectors)}
                % endfor
            }
            % for n in range(unrolled_channels):
            ${" ".join(f"sums[part * {unrolled_channels} + {n}][{j}] = sum{n}_{j};" for j in vectors)}
            % endfor
        }
    }
    const float${w} totals[] = {${", ".join(f"total{j}" for j in vectors)}};
    for (int j = 0; j < ${s.vectors}; ++j) {
        const int live = min(ROWS - first_row - j * ${w}, ${w});
        for (int channel = 0; channel < ${p.width}; ++channel) {
            sums[channel][j] = ${averaged("sums[channel][j]", "totals[j]", w)};
        }
        % if p.width >= w:
        for (int square = 0; square < ${p.width // w}; ++square) {
            for (int i = 0; i < ${w}; ++i) turned[i] = sums[square * ${w} + i][j];
            transpose_square${w}(turned);
            for (int i = 0; i < live; ++i) {
                ${common.locate(f"first_row + j * {w} + i")}
                ${k.store("turned[i]", common.in_result(p.width) + whole(p.width), w)}
            }
        }
        % endif
        % if p.width % w:
        for (int i = 0; i < live; ++i) {
            ${common.locate(f"first_row + j * {w} + i")}
            for (int extra = 0; extra < ${p.width % w}; ++extra) {
                ${k.store(f"((float *)&sums[{p.width // w * w} + extra][j])[i]", common.in_result(p.width) + rest(p.width), 1)}
            }
        }
        % endif
    }
}
