## What the attention kernels share. Each declares `batch`, `group`, and its tile's `first_row`.
## Given: the `layer`; its `Sizes` as `p`; whether it `has_bias`; whether it `appends` a key and a
## value to their caches; the `CHUNK` of keys; and `averaged(sums, total, width)`, C for a result.
<%! from gpuacc.layers.attention import HIDING %>

<%def name="sizes()">
${k.sizes(ROWS=p.rows, SHARING=p.sharing, KEYS=p.keys)}
% if layer.first_position is not None:
${k.sizes(FIRST_POSITION=layer.first_position)}
% endif
</%def>

## Declares the keys, from `begin` to `end`, that some row of the tile sees.
<%def name="seen(tile)">
% if layer.first_position is None:
const int begin = 0;
const int end = KEYS;
% else:
const int first_position = FIRST_POSITION + quotient(first_row, SHARING);
const int last_position = FIRST_POSITION + quotient(min(first_row + ${tile}, ROWS) - 1, SHARING);
% if layer.window:
const int begin = max(first_position - ${layer.window - 1}, 0);
% else:
const int begin = 0;
% endif
const int end = min(last_position + 1, KEYS);
% endif
</%def>

## Declares the `batch` and the `split` of work-groups that share keys, and its keys from `low` to
## `high`.
<%def name="split_keys(tile)">
const int batch = quotient(${k.group_id(2)}, ${s.splits});
const int split = modulo(${k.group_id(2)}, ${s.splits});
${seen(tile)}
const int sixteens = quotient(end - begin + ${16 * s.splits - 1}, ${16 * s.splits});
const int share = max(sixteens * 16, ${CHUNK});
const int low = begin + split * share;
const int high = min(low + share, end);
</%def>

## Declares the `query` and the `member` of the group for a row. One past the end repeats the last.
<%def name="locate(row)">
const int query = quotient(min(${row}, ROWS - 1), SHARING);
const int member = modulo(min(${row}, ROWS - 1), SHARING);
</%def>

## Turns the dot products in `score` into what the softmax takes. It reads `bias`, and `age`, which
## is a query's position less a key's.
<%def name="finish(score, width)">
${score} *= ${c.literal(layer.scale / (layer.softcap or 1), np.float32)};
% if layer.softcap:
${score} = tanh(${score}) * ${c.literal(layer.softcap, np.float32)};
% endif
% if has_bias and layer.bias_hides:
${score} = bias <= ${c.literal(HIDING, np.float32)} ? bias : ${score} + bias;
% elif has_bias:
${score} = ${score} + bias;
% endif
% if layer.first_position is not None:
<% oldest = layer.window or "INT_MAX" %>
${score} = as_uint${width}(age) < ${oldest} ? ${score} : (float${width})(-INFINITY);
% endif
</%def>

## Declares `name` as the bias of the located row and that `key`.
<%def name="read_bias(name, key)">
<% place = [ix.variable("batch", p.batch), head(), ix.variable("query", p.queries)] %>
${k.read(name, k.inputs[3], broadcast([*place, ix.variable(key, p.keys)], k.inputs[3].shape), 1)}
</%def>

## As `finish`, for a row's scores of the keys `key0` to `key3`, which lie at `places`.
<%def name="finish_four(score)">
% if has_bias:
% for name, key in zip(c.names("bias", 4), c.names("key", 4)):
${read_bias(name, key)}
% endfor
const float4 bias = (float4)(bias0, bias1, bias2, bias3);
% endif
% if layer.first_position is not None:
const int4 age = FIRST_POSITION + query - places;
% endif
${finish(score, 4)}
${score} = places < high ? ${score} : (float4)(-INFINITY);
</%def>

## Writes the new key and value to the last row of their caches, if this split has that row.
## The work-item takes every `across`th vector from `lane` on, if `is_writer` holds.
<%def name="append(caches, across, is_writer)">
% for (cache, name), new in zip(caches, k.inputs[-2:]):
<%
    count, w = new.shape[3], s.width
    at = own_group() * count + channels("d", count)
    last_row = (p.keys - 1) * p.batch * p.groups * count
%>
for (int d = lane; d < ${count // w} && high == end && ${is_writer}; d += ${across}) {
    ${k.read("channels", new, at, w)}
    ${c.store(k.storage(cache), "channels", name, k.first(at + last_row), w, True)}
}
% endfor
</%def>

## Stores vector `d` of a row's `sum`. With splits, it is left for `MergeSplits` to divide.
<%def name="store_sum(sum, total)">
<%
    result = sum if s.splits > 1 else averaged(sum, total, s.width)
    at = in_result() + ix.variable("split", s.splits) * p.width + channels("d", p.width)
%>
${k.store(result, at, s.width)}
</%def>

<%def name="store_peak_and_total(peak, total)">
<% at = in_result() + ix.variable("split", s.splits) + s.splits * p.width %>
${k.store(peak, at, 1)}
${k.store(total, at + s.splits, 1)}
</%def>

## The rest return indices, and write nothing.

## Returns a loop's bound. Mesa unrolls a short loop whatever a pragma says, and a GPU that
## `has_few_registers` then spills. It sees no argument.
<%def name="hidden(name, number)"><%
    return k.argument(name, number) if has_few_registers else number
%></%def>

## Returns each cache that the kernel appends to, with its name. Call it before any read of them.
<%def name="updated_caches()"><%
    caches = [k.source(x) for x in k.inputs[1:3]] if appends else []
    return [(cache, k.arguments.updated(cache, "cache")) for cache in caches]
%></%def>

<%def name="channels(name, count)"><%
    return ix.variable(name, count // s.width) * s.width + ix.lanes(s.width)
%></%def>

<%def name="broadcast(place, shape)"><%
    kept = [at if k.varies(n) or n > 1 else ix.Index() for at, n in zip(place, shape)]
    return ix.ravel(kept, shape)
%></%def>

<%def name="head()"><%
    return ix.variable("group", p.groups) * p.sharing + ix.variable("member", p.sharing)
%></%def>

<%def name="own_group()"><%
    return ix.variable("batch", p.batch) * p.groups + ix.variable("group", p.groups)
%></%def>

<%def name="in_queries()"><%
    own_head = ix.variable("batch", p.batch) * p.heads + head()
    return (own_head * p.queries + ix.variable("query", p.queries)) * p.depth
%></%def>

<%def name="in_keys(key, channels)"><%
    return (own_group() * p.keys + ix.variable(key, p.keys)) * channels
%></%def>

<%def name="in_result()"><%
    query = ix.variable("batch", p.batch) * p.queries + ix.variable("query", p.queries)
    return (query * p.heads + head()) * (p.width if s.splits == 1 else s.splits * (p.width + 2))
%></%def>
