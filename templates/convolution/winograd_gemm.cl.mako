<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    patches, weights = k.inputs
    k.buffer(patches, "patches"), k.buffer(weights, "weights")
    in_pairs = p.operands == "bytes"
    k.table("factors", matrix if in_pairs else matrix.astype(np.float32), "factors")
    vector, panel = c.register(sum_dtype, s.width), s.vectors * s.width
    scalar, taps = ("short", f"short{2 * s.width}") if in_pairs else ("float", vector)
    stored = c.stored(k.storage(weights), s.width)
    def weight(tap):
        raw = f"w[{tap * s.vectors} + j]"
        return f"(as_{taps}(widened_pairs{s.width}({raw})) - (short){weights_zero})" if in_pairs else raw
    def added(total, x, w):
        return f"{total} = add_pairs{s.width}({total}, ({vector})({x}), {w});" if in_pairs else f"{total} += {x} * {w};"
    is_chunked = s.chunk < p.k_per_tap
    # The next chunk's weights are fetched in equal shares, one at each place.
    share = ceil_div(9 * s.chunk * panel * k.storage(weights).itemsize // 64, 6 * s.lines)
%>
// A work-item multiplies ${s.block} transformed patches by ${panel} filters, at ${s.lines} line(s) of the 6x6 places.
// It transforms the filters as it goes, ${s.chunk} channels at a time, so that they never leave the cache.
// Patches are [tile][6][6][channel], weights [panel][channel][3][3][filter], products [tile][6][6][filter].
% if in_pairs:
// What counts as a channel here is a pair of them, in 16 bits each.
% endif
${k.signature}
{
    ${k.sizes(M=p.m, K_PER_TAP=p.k_per_tap)}
    const int block_row = ${k.global_id(1)} * ${s.block}, panel = ${k.global_id(2)};
    const int first_vector = panel * ${s.vectors};
    const int first_line = ${k.global_id(0)} * ${s.lines};
    ${vector} filters[6][${s.chunk}][${s.vectors}], partial[${6 * s.lines}][${s.block if is_chunked else 1}][${s.vectors}];
    for (int first = 0; first < K_PER_TAP; first += ${s.chunk}) {
        for (int line = first_line; line < first_line + ${s.lines}; ++line) {
            const ${scalar} f0 = factors[3 * line], f1 = factors[3 * line + 1], f2 = factors[3 * line + 2];
            const int count = ${s.chunk if k.divides(s.chunk, p.k_per_tap) else f"min({s.chunk}, K_PER_TAP - first)"};
            __global const ${stored} *w = (__global const ${stored} *)weights + (panel * K_PER_TAP + first) * ${9 * s.vectors};
            for (int channel = 0; channel < count; ++channel, w += ${9 * s.vectors}) {
                #pragma unroll
                for (int j = 0; j < ${s.vectors}; ++j) {
                    % for tap in range(3):
                    const ${taps} tap${tap} = ${" + ".join(f"f{n} * {weight(3 * n + tap)}" for n in range(3))};
                    % endfor
                    % for place, row in enumerate(matrix):
                    filters[${place}][channel][j] = as_${vector}(${winograd.dot(row, ["tap0", "tap1", "tap2"], scalar)});
                    % endfor
                }
            }
            for (int place = 0; place < 6; ++place) {
                const int group = 6 * line + place, slot = group - 6 * first_line;
                for (int i = 0; i < ${share}; ++i) fetch_ahead(w, (slot * ${share} + i) * 64);
                for (int at = 0; at < min(${s.block}, M - block_row); at += ${s.rows}) {
                    const int first_row = block_row + at;
                    ${tile.clear()}
                    % if is_chunked:
                    if (first > 0) {
                        % for i in range(s.rows):
                        ${" ".join(f"sum{i}_{j} = partial[slot][at + {i}][{j}];" for j in range(s.vectors))}
                        % endfor
                    }
                    % endif
                    % for i in range(s.rows):
                    <% row = f"(first_row + {i})" if k.divides(s.rows, p.m) else f"min(first_row + {i}, M - 1)" %>
                    __global const ${c.register(sum_dtype)} *patch${i} = (__global const ${c.register(sum_dtype)} *)patches + (${row} * 36 + group) * K_PER_TAP + first;
                    % endfor
                    #pragma unroll 2
                    for (int channel = 0; channel < count; ++channel) {
                        const ${vector} ${", ".join(f"w{j} = filters[place][channel][{j}]" for j in range(s.vectors))};
                        % for i in range(s.rows):
                        ${" ".join(added(f"sum{i}_{j}", f"patch{i}[channel]", f"w{j}") for j in range(s.vectors))}
                        % endfor
                    }
                    % if is_chunked:
                    if (first + count < K_PER_TAP) {
                        % for i in range(s.rows):
                        ${" ".join(f"partial[slot][at + {i}][{j}] = sum{i}_{j};" for j in range(s.vectors))}
                        % endfor
                        continue;
                    }
                    % endif
                    ${tile.store(1, unroll=True)}
                }
            }
        }
    }
}
