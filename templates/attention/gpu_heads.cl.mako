## Given: the names of common.cl.mako, for one query; whether the GPU `has_few_registers`; and a
## `HeadTiles` schedule. A `float4` holds one number for each of a work-item's heads.
<%namespace name="common" file="/attention/common.cl.mako"/>
<%
    items, down, _ = s.work_group
    assert items == CHUNK and s.rows <= 4
    q, keys, values, *_ = k.inputs
    caches = common.updated_caches()
    w, rows, tile, teams = s.width, range(s.rows), s.rows * down, items // s.team
    vector, key_vectors, value_vectors = c.register(np.float32, w), p.depth // w, p.width // w
    sums = c.names("sum", s.rows, ceil_div(value_vectors, s.team))
    assert len(sums[0]) == 1 or value_vectors % s.team == 0
    in_key, in_value = common.channels("d", p.depth), common.channels("d", p.width)

    # A cache is aligned to any vector, so a step of the loop may load two at once.
    step = 2 if appends and key_vectors % 2 == 0 else 1
    pitch = p.batch * p.groups * p.width

    def by_head(stem):
        return c.vector("float4", (stem + str(min(i, s.rows - 1)) for i in range(4)))
%>
## Declares `name` as a pointer to the group's `count` channels in row `key` of a `cache`.
## Mesa's compilers take a dozen instructions to work an address out from an index.
<%def name="point(name, cache, key, count)">
<% at = (ix.variable(key, p.keys) * p.batch * p.groups + common.own_group()) * count %>
__global const ${c.stored(k.storage(cache[0]))} *${name} = ${cache[1]} + ${k.first(at)};
</%def>
## Adds the value at place `t` of the chunk to the sums, and moves on to the next.
<%def name="add_value()">
{
    const float4 weight = weights[part][t];
    % for j in range(len(sums[0])):
    {
        % if appends:
        const ${vector} channels =
            ${c.load(k.storage(caches[1][0]), "value_row", j * s.team * w, w, True)};
        % else:
        const int key = start + t;
        const int d = min(modulo(lane, ${s.team}) + ${j * s.team}, ${value_vectors - 1});
        ${k.read("channels", values, common.in_keys("key", p.width) + in_value, w)}
        % endif
        % for i in rows:
        ${sums[i][j]} += weight.s${i} * channels;
        % endfor
    }
    % endfor
    % if appends:
    value_row += ${k.size(pitch)};
    % endif
    ++t;
}
</%def>
// A work-group takes ${tile} heads of one query through their keys, ${CHUNK} at a time. A work-item
// loads one key and scores ${s.rows} head(s) against it. Then each *team* of ${s.team} work-items
// loads the values of its own keys, a share of the channels each, and adds them to every head's
// sums. Each team has its own peak score, until the teams are joined at the end.
% if s.splits > 1:
// ${s.splits} work-groups share the keys, and each leaves its sums, its peak and its total.
% endif
${k.signature}
{
    ${common.sizes()}
    const int lane = ${k.local_id(0)};
    const int team = quotient(lane, ${s.team});
    const int part = ${k.local_id(1)};
    const int line = part * ${s.rows};
    const int group = ${k.group_id(0)};
    const int first_row = 0;
    ${common.split_keys(tile)}
    __local ${vector} queries[${down}][${key_vectors}][${s.rows}];
    __local float4 scores[${down}][${items}];
    __local float4 weights[${down}][${items}];
    __local ${vector} shares[${tile}][${teams}][${value_vectors}];
    if (low < high) {
        for (int at = lane; at < ${s.rows * key_vectors}; at += ${items}) {
            const int i = quotient(at, ${key_vectors});
            const int d = modulo(at, ${key_vectors});
            ${common.locate("line + i")}
            ${k.read("channels", q, common.in_queries() + in_key, w)}
            queries[part][d][i] = channels;
        }
        ${common.append(caches, items, "part == 0")}
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    float4 peak = -FLT_MAX;
    // The weights of the work-item's own keys.
    float4 total = 0;
    % for name in sum(sums, []):
    ${vector} ${name} = 0;
    % endfor
    for (int start = low; start < high; start += ${common.hidden("chunk", CHUNK)}) {
        // The scores of one key.
        const int own_key = min(start + lane, high - 1);
        % for i in rows:
        float dot${i} = 0;
        % endfor
        % if appends:
        ${point("key_row", caches[0], "own_key", p.depth)}
        % endif
        #pragma unroll ${s.unroll}
        for (int d = 0; d < ${common.hidden("key_vectors", key_vectors)}; d += ${step}) {
            % if appends:
            const float${step * w} channels =
                ${c.load(k.storage(caches[0][0]), "key_row", 0, step * w, True)};
            key_row += ${step * w};
            % else:
            ${k.read("channels", keys, common.in_keys("own_key", p.depth) + in_key, w)}
            % endif
            % for i in rows:
            % for j, query in enumerate(c.names("q%d_" % i, step)):
            const ${vector} ${query} = queries[part][d + ${j}][${i}];
            % for n in range(w):
            dot${i} += ${query}.s${n} * ${c.lane("channels", j * w + n, step * w)};
            % endfor
            % endfor
            % endfor
        }
        float4 score = ${by_head("dot")};
        % if has_bias:
        % for i in rows:
        float bias${i};
        {
            ${common.locate("line + %d" % i)}
            ${common.read_bias("own_bias", "own_key")}
            bias${i} = own_bias;
        }
        % endfor
        const float4 bias = ${by_head("bias")};
        % endif
        % if layer.first_position is not None:
        const int4 age = FIRST_POSITION - own_key;
        % endif
        ${common.finish("score", 4)}
        score = start + lane < high ? score : (float4)(-INFINITY);
        scores[part][lane] = score;
        barrier(CLK_LOCAL_MEM_FENCE);
        // The scores become weights.
        float4 highest = peak;
        for (int t = 0; t < ${common.hidden("team_size", s.team)}; ++t) {
            highest = fmax(highest, scores[part][team * ${s.team} + t]);
        }
        const float4 fading = exponential4(peak - highest);
        const float4 own_weight = exponential4(score - highest);
        weights[part][lane] = own_weight;
        peak = highest;
        total = total * fading + own_weight;
        % for i in rows:
        % for name in sums[i]:
        ${name} *= fading.s${i};
        % endfor
        % endfor
        barrier(CLK_LOCAL_MEM_FENCE);
        // The weighted values of the team's keys.
        const int team_end = min((team + 1) * ${s.team}, high - start);
        % if appends:
        const int first_key = min(start + team * ${s.team}, high - 1);
        ${point("value_row", caches[1], "first_key", p.width)}
        value_row += min(modulo(lane, ${s.team}), ${value_vectors - 1}) * ${w};
        % endif
        int t = team * ${s.team};
        #pragma unroll ${s.unroll}
        while (t + 1 < team_end) {
            ${add_value()}
            ${add_value()}
        }
        if (t < team_end) ${add_value()}
    }
    // The teams' sums are scaled to the highest of their peaks.
    scores[part][lane] = peak;
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 highest = peak;
    for (int other = 0; other < ${common.hidden("teams", teams)}; ++other) {
        highest = fmax(highest, scores[part][other * ${s.team}]);
    }
    const float4 fading = exponential4(peak - highest);
    weights[part][lane] = total * fading;
    % for j in range(len(sums[0])):
    if (modulo(lane, ${s.team}) + ${j * s.team} < ${value_vectors}) {
        const int d = modulo(lane, ${s.team}) + ${j * s.team};
        % for i in rows:
        shares[line + ${i}][team][d] = ${sums[i][j]} * fading.s${i};
        % endfor
    }
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    // A work-item adds up one vector of one head.
    for (int at = lane; at < ${s.rows * value_vectors}; at += ${items}) {
        const int i = quotient(at, ${value_vectors});
        const int d = modulo(at, ${value_vectors});
        ${vector} sum = 0;
        for (int other = 0; other < ${common.hidden("teams", teams)}; ++other) {
            sum += shares[line + i][other][d];
        }
        float whole = 0;
        for (int other = 0; other < ${common.hidden("chunk", items)}; ++other) {
            whole += ((__local const float *)weights[part])[4 * other + i];
        }
        if (line + i < ROWS) {
            ${common.locate("line + i")}
            ${common.store_sum("sum", "whole")}
            % if s.splits > 1:
            if (d == 0) {
                const float2 pair = i < 2 ? highest.lo : highest.hi;
                const float own_peak = i & 1 ? pair.s1 : pair.s0;
                ${common.store_peak_and_total("own_peak", "whole")}
            }
            % endif
        }
    }
}
