<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="winograd" file="/convolution/winograd.cl.mako"/>
<%
    patches, weights = k.inputs
    k.buffer(patches, "patches"), k.buffer(weights, "weights")
    k.table("factors", matrix.astype(np.float32), "factors")
    vector, panel = c.register("float32", s.width), s.vectors * s.width
    is_chunked = s.chunk < p.k_per_tap
    # The next chunk's weights are fetched in equal shares, one at each place.
    share = ceil_div(9 * s.chunk * panel // 16, 6 * s.lines)
%>
// A work-item multiplies ${s.block} transformed patches by ${panel} filters, at ${s.lines} line(s) of the 6x6 places.
// It transforms the filters as it goes, ${s.chunk} channels at a time, so that they never leave the cache.
// Patches are [tile][6][6][channel], weights [panel][channel][3][3][filter], products [tile][6][6][filter].
${k.signature}
{
    ${k.sizes(M=p.m, K_PER_TAP=p.k_per_tap)}
    const int block_row = get_global_id(1) * ${s.block}, panel = get_global_id(2);
    const int first_vector = panel * ${s.vectors};
    const int first_line = get_global_id(0) * ${s.lines};
    ${vector} filters[6][${s.chunk}][${s.vectors}], partial[${6 * s.lines}][${s.block if is_chunked else 1}][${s.vectors}];
    for (int first = 0; first < K_PER_TAP; first += ${s.chunk}) {
        for (int line = first_line; line < first_line + ${s.lines}; ++line) {
            const float f0 = factors[3 * line], f1 = factors[3 * line + 1], f2 = factors[3 * line + 2];
            const int count = ${s.chunk if k.divides(s.chunk, p.k_per_tap) else f"min({s.chunk}, K_PER_TAP - first)"};
            __global const ${vector} *w = (__global const ${vector} *)weights + (panel * K_PER_TAP + first) * ${9 * s.vectors};
            for (int channel = 0; channel < count; ++channel, w += ${9 * s.vectors}) {
                #pragma unroll
                for (int j = 0; j < ${s.vectors}; ++j) {
                    % for tap in range(3):
                    const ${vector} tap${tap} = ${" + ".join(f"f{n} * w[{(3 * n + tap) * s.vectors} + j]" for n in range(3))};
                    % endfor
                    % for place, row in enumerate(matrix):
                    filters[${place}][channel][j] = ${winograd.dot(row, ["tap0", "tap1", "tap2"])};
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
                    __global const float *patch${i} = patches + (${row} * 36 + group) * K_PER_TAP + first;
                    % endfor
                    #pragma unroll 2
                    for (int channel = 0; channel < count; ++channel) {
                        const ${vector} ${", ".join(f"w{j} = filters[place][channel][{j}]" for j in range(s.vectors))};
                        % for i in range(s.rows):
                        ${" ".join(f"sum{i}_{j} += patch{i}[channel] * w{j};" for j in range(s.vectors))}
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
