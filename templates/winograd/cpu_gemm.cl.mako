## Given: the `Gemm` as `p`, whose groups are the 36 places; the `sum_dtype`; the filters' `matrix`;
## the `weights_zero` point of 8-bit filters; and a `Chunks` schedule.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="winograd" file="/winograd/common.cl.mako"/>
<%
    assert 6 % s.lines == 0 and s.block % s.rows == 0
    patches, weights = k.inputs
    k.buffer(patches, "patches")
    k.buffer(weights, "weights")
    in_pairs = p.operands == "bytes"
    k.table("factors", matrix if in_pairs else matrix.astype(np.float32), "factors")
    vector, number = c.register(sum_dtype, s.width), c.register(sum_dtype)
    scalar, taps = ("short", c.stored("int16", 2 * s.width)) if in_pairs else ("float", vector)
    stored, panel = c.stored(k.storage(weights), s.width), s.vectors * s.width
    is_chunked = s.chunk < p.k_per_tap
    # Between chunks the sums wait on the stack if it has room, and otherwise in the output.
    has_partials = is_chunked and s.has_room_for_sums
    places = [(i, j) for i in range(s.rows) for j in range(s.vectors)]
    # The next chunk's weights are prefetched in equal shares, one at each place.
    share = ceil_div(9 * s.chunk * panel * k.storage(weights).itemsize // 64, 6 * s.lines)
%>
## An expression for one of the nine taps of the filters' vector `j`.
<%def name="weight(tap)">\
% if in_pairs:
(as_${taps}(widened_pairs${s.width}(w[${tap * s.vectors} + j])) - (short)${weights_zero})\
% else:
w[${tap * s.vectors} + j]\
% endif
</%def>
## Transforms the chunk's filters for the six places of one `line`, and moves `w` past them.
<%def name="transform_filters()">
% for n in range(3):
const ${scalar} f${n} = factors[3 * line + ${n}];
% endfor
__global const ${stored} *w =
    (__global const ${stored} *)weights + (panel * K_PER_TAP + first) * ${9 * s.vectors};
for (int channel = 0; channel < count; ++channel, w += ${9 * s.vectors}) {
    #pragma unroll
    for (int j = 0; j < ${s.vectors}; ++j) {
        % for n in range(3):
        const ${taps} tap${n} = f0 * ${weight(n)} + f1 * ${weight(3 + n)} + f2 * ${weight(6 + n)};
        % endfor
        % for place, row in enumerate(matrix):
        <% transformed = winograd.dot(row, c.names("tap", 3), scalar) %>
        filters[${place}][channel][j] = as_${vector}(${transformed});
        % endfor
    }
}
</%def>
## Adds the chunk's products at one `place` to the sums of the patches from `first_row`.
<%def name="multiply()">
% for i in range(s.rows):
% if k.divides(s.rows, p.m):
const int row${i} = first_row + ${i};
% else:
const int row${i} = min(first_row + ${i}, M - 1);
% endif
__global const ${number} *patch${i} =
    (__global const ${number} *)patches + (row${i} * 36 + group) * K_PER_TAP + first;
% endfor
#pragma unroll 2
for (int channel = 0; channel < count; ++channel) {
    % for j in range(s.vectors):
    const ${vector} w${j} = filters[place][channel][${j}];
    % endfor
    % for i, j in places:
    % if in_pairs:
    sum${i}_${j} = add_pairs${s.width}(sum${i}_${j}, (${vector})(patch${i}[channel]), w${j});
    % else:
    sum${i}_${j} += patch${i}[channel] * w${j};
    % endif
    % endfor
}
</%def>
## Adds the sums that the earlier chunks have left in the output.
<%def name="add_earlier_chunks()">
<% vectors, tail = divmod(p.n, s.width) %>
% for i, j in places:
if (first_row + ${i} < M) {
    __global const ${number} *row = output + ((first_row + ${i}) * 36 + group) * ${k.size(p.n)};
    const int vector = first_vector + ${j};
    ${vector} earlier = 0;
    if (vector < ${k.size(vectors)}) earlier = vload${s.width}(vector, row);
    % for lane in range(tail):
    if (vector == ${k.size(vectors)}) earlier.s${"%x" % lane} = row[vector * ${s.width} + ${lane}];
    % endfor
    % if in_pairs:
    sum${i}_${j} = as_${vector}(as_u${vector}(sum${i}_${j}) + as_u${vector}(earlier));
    % else:
    sum${i}_${j} += earlier;
    % endif
}
% endfor
</%def>
// A work-item multiplies ${s.block} transformed patches by ${panel} filters, at ${s.lines} line(s)
// of the 6x6 places. It transforms the filters as it goes, ${s.chunk} channels at a time, so that
// they never leave the cache. Patches are [tile][6][6][channel], weights
// [panel][channel][3][3][filter], and the output is [tile][6][6][filter].
% if in_pairs:
// What counts as a channel here is a pair of them, in 16 bits each.
% endif
${k.signature}
{
    ${k.sizes(M=p.m, K_PER_TAP=p.k_per_tap)}
    const int block_row = ${k.global_id(1)} * ${s.block};
    const int panel = ${k.global_id(2)};
    const int first_vector = panel * ${s.vectors};
    const int first_line = ${k.global_id(0)} * ${s.lines};
    ${vector} filters[6][${s.chunk}][${s.vectors}];
    % if has_partials:
    ${vector} partial[${6 * s.lines}][${s.block}][${s.vectors}];
    % endif
    for (int first = 0; first < K_PER_TAP; first += ${s.chunk}) {
        for (int line = first_line; line < first_line + ${s.lines}; ++line) {
            % if k.divides(s.chunk, p.k_per_tap):
            const int count = ${s.chunk};
            % else:
            const int count = min(${s.chunk}, K_PER_TAP - first);
            % endif
            ${transform_filters()}
            for (int place = 0; place < 6; ++place) {
                const int group = 6 * line + place;
                const int slot = group - 6 * first_line;
                for (int i = 0; i < ${share}; ++i) fetch_ahead(w, (slot * ${share} + i) * 64);
                for (int at = 0; at < min(${s.block}, M - block_row); at += ${s.rows}) {
                    const int first_row = block_row + at;
                    ${windows.clear_sums()}
                    % if has_partials:
                    if (first > 0) {
                        % for i, j in places:
                        sum${i}_${j} = partial[slot][at + ${i}][${j}];
                        % endfor
                    }
                    % endif
                    ${multiply()}
                    % if has_partials:
                    if (first + count < K_PER_TAP) {
                        % for i, j in places:
                        partial[slot][at + ${i}][${j}] = sum${i}_${j};
                        % endfor
                        continue;
                    }
                    % elif is_chunked:
                    if (first > 0) {
                        ${add_earlier_chunks()}
                    }
                    % endif
                    ${tile.store(unroll=True)}
                }
            }
        }
    }
}
