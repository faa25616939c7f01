## Given: the names of common.cl.mako; whether the GPU `has_few_registers`; and a `RowTiles`
## schedule. Its work-group is either one work-item, or a quarter of a chunk across.
<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    across, down, _ = s.work_group
    assert across in (1, CHUNK // 4) and (across > 1 or not s.stages)
    q, keys, values, *_ = k.inputs
    caches = common.updated_caches()
    w, rows, tile, is_shared = s.width, range(s.rows), s.rows * down, across > 1
    vector, space = c.register(np.float32, w), "__local" if is_shared else ""
    key_vectors, parts = p.depth // w, range(ceil_div(p.width // w, across))
    dots, sums = c.names("dot", s.rows, 4), c.names("sum", s.rows, len(parts))
    scores, peaks, totals = (c.names(name, s.rows) for name in ("score", "peak", "total"))
    in_key, in_value = common.channels("d", p.depth), common.channels("d", p.width)
%>
<%def name="barrier()">
% if is_shared:
barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>
## The work-group loads the chunk's keys into local memory, each once.
<%def name="stage_keys()">
#pragma unroll ${4 * s.unroll}
for (int pass = 0; pass < ${ceil_div(CHUNK * key_vectors, across * down)}; ++pass) {
    const int at = min((int)(pass * ${down} + ${k.local_id(1)}) * ${across} + lane,
        ${CHUNK * key_vectors - 1});
    const int t = quotient(at, ${key_vectors});
    const int d = modulo(at, ${key_vectors});
    const int key = min(start + t, high - 1);
    ${k.read("channels", keys, common.in_keys("key", p.depth) + in_key, w)}
    if ((pass * ${down} + ${k.local_id(1)}) * ${across} + lane == at) {
        staged[t & 3][t >> 2][d] = channels;
    }
}
barrier(CLK_LOCAL_MEM_FENCE);
</%def>
## Scores each row against the four keys from place `t` of the chunk.
<%def name="score_four_keys()">
% for n in range(4):
const int key${n} = min(start + t + ${n}, high - 1);
% endfor
% for i in rows:
% for dot in dots[i]:
float ${dot} = 0;
% endfor
% endfor
#pragma unroll ${s.unroll}
for (int d = 0; d < ${common.hidden("key_vectors", key_vectors)}; ++d) {
    % for n, (name, key) in enumerate(zip(c.names("k", 4), c.names("key", 4))):
    % if s.stages:
    const ${vector} ${name} = staged[${n}][lane][d];
    % else:
    ${k.read(name, keys, common.in_keys(key, p.depth) + in_key, w)}
    % endif
    % endfor
    % for i, query in enumerate(c.names("q", s.rows)):
    const ${vector} ${query} = queries[line + ${i}][d];
    % for dot, key in zip(dots[i], c.names("k", 4)):
    % for n in range(w):
    ${dot} += ${c.lane(query, n, w)} * ${c.lane(key, n, w)};
    % endfor
    % endfor
    % endfor
}
const int4 places = start + t + (int4)(0, 1, 2, 3);
% for i, score in enumerate(scores):
{
    const int row = first_row + line + ${i};
    ${common.locate("row")}
    ${score} = ${c.vector("float4", dots[i])};
    ${common.finish_four(score)}
    highest${i} = ${score} > highest${i} ? ${score} : highest${i};
    % if not is_shared:
    vstore4(${score}, 0, scores[${i}] + t);
    % endif
}
% endfor
</%def>
// A work-group takes ${tile} row(s) through their keys, ${CHUNK} at a time. A work-item scores
// ${s.rows} row(s) against four keys, and then sums its share of their channels. A row's sums are
// scaled down whenever its peak score grows.
% if s.splits > 1:
// ${s.splits} work-groups share the keys, and each leaves its sums, its peak and its total.
% endif
${k.signature}
{
    ${common.sizes()}
    const int lane = ${k.local_id(0)};
    const int line = ${k.local_id(1)} * ${s.rows};
    const int group = ${k.group_id(0)};
    const int first_row = ${k.group_id(1)} * ${tile};
    ${common.split_keys(tile)}
    ${space} ${vector} queries[${tile}][${key_vectors}];
    ${space} float scores[${tile}][${CHUNK}] __attribute__((aligned(64)));
    % if is_shared:
    __local float peaks[${tile}][${across}] __attribute__((aligned(16)));
    % endif
    % if s.stages:
    // The work-items' keys lie in neighbouring lines, which the spare vector puts in other banks.
    __local ${vector} staged[4][${across}][${key_vectors + 1}];
    % endif
    if (low < high) {
        for (int i = line; i < line + ${s.rows}; ++i) {
            ${common.locate("first_row + i")}
            for (int d = lane; d < ${key_vectors}; d += ${across}) {
                ${k.read("channels", q, common.in_queries() + in_key, w)}
                queries[i][d] = channels;
            }
        }
        ${common.append(caches, across, "line == 0")}
    }
    % if appends and is_shared:
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    % else:
    ${barrier()}
    % endif
    % for i in rows:
    float peak${i} = -FLT_MAX;
    float total${i} = 0;
    % for sum in sums[i]:
    ${vector} ${sum} = 0;
    % endfor
    % endfor
    for (int start = low; start < high; start += ${common.hidden("chunk", CHUNK)}) {
        const int count = min(high - start, ${CHUNK});
        % for i in rows:
        float4 highest${i} = peak${i};
        float4 score${i};
        % endfor
        % if s.stages:
        ${stage_keys()}
        % endif
        // The scores of the chunk.
        % if is_shared:
        {
            const int t = lane * 4;
            ${score_four_keys()}
        }
        % for i in rows:
        peaks[line + ${i}][lane] = lane_maximum4(highest${i});
        % endfor
        ${barrier()}
        % else:
        for (int t = 0; t < (count + 3 & -4); t += 4) {
            ${score_four_keys()}
        }
        % endif
        // The scores become weights.
        % for i in rows:
        {
            % if is_shared:
            ## Mesa makes four loads of a vload4, and keeps each one's address in two registers.
            for (int other = 0; other < ${across // 4}; ++other) {
                highest${i} = fmax(highest${i}, ((__local float4 *)peaks[line + ${i}])[other]);
            }
            % endif
            const float peak = lane_maximum4(highest${i});
            const float fading = exponential(peak${i} - peak);
            % if is_shared:
            ((__local float4 *)scores[line + ${i}])[lane] = exponential4(score${i} - peak);
            % else:
            for (int t = 0; t < count; t += 4) {
                vstore4(exponential4(vload4(0, scores[${i}] + t) - peak), 0, scores[${i}] + t);
            }
            % endif
            peak${i} = peak;
            total${i} *= fading;
            % for sum in sums[i]:
            ${sum} *= fading;
            % endfor
        }
        % endfor
        ${barrier()}
        // The weighted values.
        #pragma unroll ${4 * s.unroll if s.unroll > 1 else 2}
        for (int t = 0; t < count; ++t) {
            const int key = start + t;
            % for i in rows:
            const float weight${i} = scores[line + ${i}][t];
            total${i} += weight${i};
            % endfor
            % for j in parts:
            {
                const int d = min(lane + ${j * across}, ${p.width // w - 1});
                ${k.read("channels", values, common.in_keys("key", p.width) + in_value, w)}
                % for i in rows:
                ${sums[i][j]} += weight${i} * channels;
                % endfor
            }
            % endfor
        }
    }
    % for i in rows:
    if (first_row + line + ${i} < ROWS) {
        const int row = first_row + line + ${i};
        ${common.locate("row")}
        % for j in parts:
        {
            const int d = lane + ${j * across};
            if (d < ${p.width // w}) ${common.store_sum(sums[i][j], totals[i])}
        }
        % endfor
        % if s.splits > 1:
        if (lane == 0) {
            ${common.store_peak_and_total(peaks[i], totals[i])}
        }
        % endif
    }
    % endfor
}
