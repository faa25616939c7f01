## Given: the names of common.cl.mako, and a `RowTiles` schedule of one work-item in each group.
<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    assert s.work_group == (1, 1, 1) and not s.stages
    q, keys, values, *_ = k.inputs
    caches = common.updated_caches()
    w, rows, parts = s.width, range(s.rows), range(p.width // s.width)
    vector = c.register(np.float32, w)
    # Whole vectors are multiplied, and their lanes are added up at the end.
    in_vectors = w >= 4
    exp_width = max(w, 4)
    dots, sums = c.names("dot", s.rows, 4), c.names("sum", s.rows, len(parts))
    scores, peaks, totals = (c.names(name, s.rows) for name in ("score", "peak", "total"))
    in_key, in_value = common.channels("d", p.depth), common.channels("d", p.width)
%>
## A head's rows may lie apart, where a CPU does not find them by itself. So it prefetches values
## while it scores, and the next keys while it sums.
<%def name="fetch(tensor, first, count)">
for (int wanted = ${first}; wanted < min(${first} + ${count}, high); ++wanted) {
    % for d in range(0, tensor.shape[3], 16):
    ${k.fetch(tensor, common.in_keys("wanted", tensor.shape[3]) + d)}
    % endfor
}
</%def>
// A work-item takes ${s.rows} row(s) through their keys, ${CHUNK} at a time. Vectors lie along the
// channels. A row's sums are scaled down whenever its peak score grows.
% if s.splits > 1:
// ${s.splits} work-items share the keys, and each leaves its sums, its peak and its total.
% endif
${k.signature}
{
    ${common.sizes()}
    const int lane = 0;
    const int group = ${k.group_id(0)};
    const int first_row = ${k.group_id(1)} * ${s.rows};
    ${common.split_keys(s.rows)}
    ${vector} queries[${s.rows}][${p.depth // w}];
    float scores[${s.rows}][${CHUNK}] __attribute__((aligned(64)));
    if (low < high) {
        ${fetch(keys, "low", CHUNK)}
        for (int i = 0; i < ${s.rows}; ++i) {
            ${common.locate("first_row + i")}
            for (int d = 0; d < ${p.depth // w}; ++d) {
                ${k.read("channels", q, common.in_queries() + in_key, w)}
                queries[i][d] = channels;
            }
        }
        ${common.append(caches, 1, "true")}
    }
    % for i in rows:
    float peak${i} = -FLT_MAX;
    float total${i} = 0;
    % for sum in sums[i]:
    ${vector} ${sum} = 0;
    % endfor
    % endfor
    for (int start = low; start < high; start += ${CHUNK}) {
        const int count = min(high - start, ${CHUNK});
        % for i in rows:
        float4 highest${i} = peak${i};
        % endfor
        // The scores of the chunk, four keys at a time.
        for (int t = 0; t < (count + ${exp_width - 1} & -${exp_width}); t += 4) {
            % for n in range(4):
            const int key${n} = min(start + t + ${n}, high - 1);
            % endfor
            ${fetch(values, "start + t", 4)}
            % for i in rows:
            % for dot in dots[i]:
            ${vector if in_vectors else "float"} ${dot} = 0;
            % endfor
            % endfor
            for (int d = 0; d < ${p.depth // w}; ++d) {
                % for name, key in zip(c.names("k", 4), c.names("key", 4)):
                ${k.read(name, keys, common.in_keys(key, p.depth) + in_key, w)}
                % endfor
                % for i, query in enumerate(c.names("q", s.rows)):
                const ${vector} ${query} = queries[${i}][d];
                % for dot, key in zip(dots[i], c.names("k", 4)):
                % if in_vectors:
                ${dot} += ${query} * ${key};
                % else:
                % for n in range(w):
                ${dot} += ${c.lane(query, n, w)} * ${c.lane(key, n, w)};
                % endfor
                % endif
                % endfor
                % endfor
            }
            const int4 places = start + t + (int4)(0, 1, 2, 3);
            % for i, score in enumerate(scores):
            {
                const int row = first_row + ${i};
                ${common.locate("row")}
                % if in_vectors:
                float4 ${score} = lane_sums${w}(${", ".join(dots[i])});
                % else:
                float4 ${score} = ${c.vector("float4", dots[i])};
                % endif
                ${common.finish_four(score)}
                highest${i} = ${score} > highest${i} ? ${score} : highest${i};
                vstore4(${score}, 0, scores[${i}] + t);
            }
            % endfor
        }
        // The scores become weights.
        % for i in rows:
        {
            const float peak = lane_maximum4(highest${i});
            const float fading = exponential(peak${i} - peak);
            for (int t = 0; t < count; t += ${exp_width}) {
                const float${exp_width} some = vload${exp_width}(0, scores[${i}] + t);
                vstore${exp_width}(exponential${exp_width}(some - peak), 0, scores[${i}] + t);
            }
            peak${i} = peak;
            total${i} *= fading;
            % for sum in sums[i]:
            ${sum} *= fading;
            % endfor
        }
        % endfor
        // The weighted values.
        for (int t = 0; t < count; ++t) {
            const int key = start + t;
            const int next = key + ${CHUNK};
            ${fetch(keys, "next", 1)}
            % for i in rows:
            const float weight${i} = scores[${i}][t];
            total${i} += weight${i};
            % endfor
            % for j in parts:
            {
                const int d = ${j};
                ${k.read("channels", values, common.in_keys("key", p.width) + in_value, w)}
                % for i in rows:
                ${sums[i][j]} += weight${i} * channels;
                % endfor
            }
            % endfor
        }
    }
    % for i in rows:
    if (first_row + ${i} < ROWS) {
        const int row = first_row + ${i};
        ${common.locate("row")}
        % for j in parts:
        {
            const int d = ${j};
            ${common.store_sum(sums[i][j], totals[i])}
        }
        % endfor
        % if s.splits > 1:
        ${common.store_peak_and_total(peaks[i], totals[i])}
        % endif
    }
    % endfor
}
