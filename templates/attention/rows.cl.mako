<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    q, keys, values, *others = k.inputs
    across, down, _ = s.work_group
    w, rows, tile = s.width, range(s.rows), s.rows * down
    vector, space = c.register(np.float32, w), "__local " * (across > 1)
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);" * (across > 1)
    parts = range(ceil_div(p.width // w, across))
    # A CPU multiplies whole vectors and adds up their lanes. A GPU has only scalars.
    in_vectors = for_cpu and w >= 4
    exp_width = w if in_vectors else 4
    caches = [k.source(x) for x in (keys, values)] if appends else []
    names = [k.arguments.updated(cache, "cache") for cache in caches]
    def channels(name, count):
        return ix.variable(name, count // w) * w + ix.lanes(w)
    # Mesa unrolls a short loop whatever a pragma says, and then spills. It cannot see an argument.
    def hidden(name, number):
        return k.scalar(name, np.int32(number)) if has_few_registers else number
    def bias_at(key):
        head = ix.variable("group", p.groups) * p.sharing + ix.variable("member", p.sharing)
        places = [ix.variable("batch", p.batch), head, ix.variable("query", p.queries), ix.variable(key, p.keys)]
        kept = [at if k.varies(n) or n > 1 else ix.Index() for at, n in zip(places, others[0].shape)]
        return ix.ravel(kept, others[0].shape)
    length = p.width if s.splits == 1 else s.splits * (p.width + 2)
    split = ix.variable("split", s.splits)
%>
## A head's rows may lie apart, where a CPU does not find them by itself. So it fetches values while
## it scores, and the next keys while it sums.
<%def name="fetch(tensor, first, count)">
% if for_cpu:
for (int wanted = ${first}; wanted < min(${first} + ${count}, high); ++wanted) {
    % for d in range(0, tensor.shape[3], 16):
    ${k.fetch(tensor, common.in_keys("wanted", tensor.shape[3]) + d)}
    % endfor
}
% endif
</%def>
// A work-group takes ${tile} row(s) through their keys, ${CHUNK} at a time. A work-item scores ${s.rows} row(s) against
// four keys, and then sums its share of their channels, scaled down whenever a row's peak score grows.
% if s.splits > 1:
// ${s.splits} work-groups share the keys, and each leaves its sums, its peak and its total.
% endif
${k.signature}
{
    ${common.sizes()}
    const int lane = ${k.local_id(0)}, line = ${k.local_id(1)} * ${s.rows};
    const int group = ${k.group_id(0)}, first_row = ${k.group_id(1)} * ${tile};
    const int batch = quotient(${k.group_id(2)}, ${s.splits}), split = modulo(${k.group_id(2)}, ${s.splits});
    ${common.seen(tile)}
    const int share = max(quotient(end - begin + ${16 * s.splits - 1}, ${16 * s.splits}) * 16, ${CHUNK});
    const int low = begin + split * share, high = min(low + share, end);
    ${space}${vector} queries[${tile}][${p.depth // w}];
    ${space}float scores[${tile}][${CHUNK}] __attribute__((aligned(64)));
    % if across > 1:
    __local float peaks[${tile}][${across}] __attribute__((aligned(16)));
    % endif
    % if s.stages:
    // The work-items' keys lie in neighbouring lines, which the spare vector puts in other banks.
    __local ${vector} staged[4][${across}][${p.depth // w + 1}];
    % endif
    if (low < high) {
        ${fetch(keys, "low", CHUNK)}
        for (int i = line; i < line + ${s.rows}; ++i) {
            ${common.locate("first_row + i")}
            for (int d = lane; d < ${p.depth // w}; d += ${across}) {
                ${k.read("channels", q, common.in_queries() + channels("d", p.depth), w)}
                queries[i][d] = channels;
            }
        }
        % for cache, name, new in zip(caches, names, others[-2:]):
        <% count = new.shape[3]; at = (ix.variable("batch", p.batch) * p.groups + ix.variable("group", p.groups)) * count + channels("d", count) %>
        for (int d = lane; d < ${count // w} && high == end && line == 0; d += ${across}) {
            ${k.read("channels", new, at, w)}
            ${c.store(k.storage(cache), "channels", name, (at.at_lane(0) + (p.keys - 1) * p.batch * p.groups * count).render(k.size), w, True)}
        }
        % endfor
    }
    ${"barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);" if appends and across > 1 else barrier}
    % for i in rows:
    float peak${i} = -FLT_MAX, total${i} = 0;
    ${vector} ${", ".join(f"sum{i}_{j} = 0" for j in parts)};
    % endfor
    for (int start = low; start < high; start += ${hidden("chunk", CHUNK)}) {
        const int count = min(high - start, ${CHUNK});
        float4 ${", ".join(f"highest{i} = peak{i}" for i in rows)};
        ${"float4 " + ", ".join(f"score{i}" for i in rows) + ";"}
        % if s.stages:
        #pragma unroll ${4 * s.unroll}
        for (int pass = 0; pass < ${ceil_div(CHUNK * p.depth // w, across * down)}; ++pass) {
            const int at = min((int)(pass * ${down} + ${k.local_id(1)}) * ${across} + lane, ${CHUNK * p.depth // w - 1});
            const int t = quotient(at, ${p.depth // w}), d = modulo(at, ${p.depth // w}), key = min(start + t, high - 1);
            ${k.read("channels", keys, common.in_keys("key", p.depth) + channels("d", p.depth), w)}
            if ((pass * ${down} + ${k.local_id(1)}) * ${across} + lane == at) staged[t & 3][t >> 2][d] = channels;
        }
        ${barrier}
        % endif
        % if across > 1:
        const int t = lane * 4;
        {
        % else:
        for (int t = 0; t < (count + ${exp_width - 1} & -${exp_width}); t += 4) {
        % endif
            const int ${", ".join(f"key{n} = min(start + t + {n}, high - 1)" for n in range(4))};
            ${fetch(values, "start + t", 4)}
            % for i in rows:
            ${vector if in_vectors else "float"} ${", ".join(f"dot{i}_{n} = 0" for n in range(4))};
            % endfor
            ${f"#pragma unroll {s.unroll}" * (not for_cpu)}
            for (int d = 0; d < ${hidden("steps", p.depth // w)}; ++d) {
                % for n in range(4):
                % if s.stages:
                const ${vector} k${n} = staged[${n}][lane][d];
                % else:
                ${k.read(f"k{n}", keys, common.in_keys(f"key{n}", p.depth) + channels("d", p.depth), w)}
                % endif
                % endfor
                % for i in rows:
                const ${vector} q${i} = queries[line + ${i}][d];
                % for n in range(4):
                ${f"dot{i}_{n} += q{i} * k{n};" if in_vectors else " ".join(f"dot{i}_{n} += {c.lane(f'q{i}', at, w)} * {c.lane(f'k{n}', at, w)};" for at in range(w))}
                % endfor
                % endfor
            }
            const int4 places = start + t + (int4)(0, 1, 2, 3);
            % for i in rows:
            {
                ${common.locate(f"first_row + line + {i}")}
                score${i} = ${f"lane_sums{w}" if in_vectors else "(float4)"}(${", ".join(f"dot{i}_{n}" for n in range(4))});
                % for n in range(4 * has_bias):
                ${k.read(f"bias{n}", others[0], bias_at(f"key{n}"), 1)}
                % endfor
                ${common.finish(f"score{i}", 4, "(float4)(bias0, bias1, bias2, bias3)", "FIRST_POSITION + query - places")}
                score${i} = places < high ? score${i} : (float4)(-INFINITY);
                highest${i} = score${i} > highest${i} ? score${i} : highest${i};
                ${f"vstore4(score{i}, 0, scores[{i}] + t);" * (across == 1)}
            }
            % endfor
        }
        % if across > 1:
        ${" ".join(f"peaks[line + {i}][lane] = lane_maximum4(highest{i});" for i in rows)}
        ${barrier}
        % endif
        % for i in rows:
        {
            % if across > 1:
            ## Mesa makes four loads of a vload4, and keeps each one's address in two registers.
            for (int other = 0; other < ${across // 4}; ++other) highest${i} = fmax(highest${i}, ((__local float4 *)peaks[line + ${i}])[other]);
            % endif
            const float peak = lane_maximum4(highest${i}), fading = exponential(peak${i} - peak);
            % if across > 1:
            ((__local float4 *)scores[line + ${i}])[lane] = exponential4(score${i} - peak);
            % else:
            for (int t = 0; t < count; t += ${exp_width}) {
                vstore${exp_width}(exponential${exp_width}(vload${exp_width}(0, scores[${i}] + t) - peak), 0, scores[${i}] + t);
            }
            % endif
            peak${i} = peak;
            total${i} *= fading;
            ${" ".join(f"sum{i}_{j} *= fading;" for j in parts)}
        }
        % endfor
        ${barrier}
        ${f"#pragma unroll {4 * s.unroll if s.unroll > 1 else 2}" * (not for_cpu)}
        for (int t = 0; t < count; ++t) {
            const int key = start + t;
            ${fetch(keys, f"key + {CHUNK}", 1)}
            % for i in rows:
            const float weight${i} = scores[line + ${i}][t];
            total${i} += weight${i};
            % endfor
            % for j in parts:
            {
                const int d = min(lane + ${j * across}, ${p.width // w - 1});
                ${k.read("channels", values, common.in_keys("key", p.width) + channels("d", p.width), w)}
                ${" ".join(f"sum{i}_{j} += weight{i} * channels;" for i in rows)}
            }
            % endfor
        }
    }
    % for i in rows:
    if (first_row + line + ${i} < ROWS) {
        ${common.locate(f"first_row + line + {i}")}
        % for j in parts:
        <% result = f"sum{i}_{j}" if s.splits > 1 else averaged(f"sum{i}_{j}", f"total{i}", w) %>
        {
            const int d = lane + ${j * across};
            if (d < ${p.width // w}) ${k.store(result, common.in_result(length) + split * p.width + channels("d", p.width), w)}
        }
        % endfor
        % if s.splits > 1:
        if (lane == 0) {
            ${k.store(f"peak{i}", common.in_result(length) + s.splits * p.width + split, 1)}
            ${k.store(f"total{i}", common.in_result(length) + s.splits * (p.width + 1) + split, 1)}
        }
        % endif
    }
    % endfor
}
