## What the attention kernels share. They declare `batch`, `group`, and a tile's `first_row`.

<%def name="sizes()">
${k.sizes(ROWS=p.rows, SHARING=p.sharing, KEYS=p.keys)}
% if layer.first_position is not None:
${k.sizes(FIRST_POSITION=layer.first_position)}
% endif
</%def>

## Declares the keys, from `begin` to `end`, that some row of the tile sees.
<%def name="seen(tile)">
% if layer.first_position is None:
const int begin = 0, end = KEYS;
% else:
const int first_position = FIRST_POSITION + quotient(first_row, SHARING);
const int last_position = FIRST_POSITION + quotient(min(first_row + ${tile}, ROWS) - 1, SHARING);
const int begin = ${f"max(first_position - {layer.window - 1}, 0)" if layer.window else 0}, end = min(last_position + 1, KEYS);
% endif
</%def>

## Declares the `query` and the `member` of the group for a row. One past the end repeats the last.
<%def name="locate(row)">
const int query = quotient(min(${row}, ROWS - 1), SHARING), member = modulo(min(${row}, ROWS - 1), SHARING);
</%def>

## Turns the products in `score` into what the softmax takes. `age` is a query's position less a key's.
<%def name="finish(score, width, bias, age)">
${score} *= ${c.literal(layer.scale / (layer.softcap or 1), np.float32)};
% if layer.softcap:
${score} = tanh(${score}) * ${c.literal(layer.softcap, np.float32)};
% endif
% if has_bias:
${score} = ${f"{bias} <= {c.literal(HIDING, np.float32)} ? {bias} : " * layer.bias_hides}${score} + ${bias};
% endif
% if layer.first_position is not None:
${score} = as_uint${width}(${age}) < ${layer.window or "INT_MAX"} ? ${score} : (float${width})(-INFINITY);
% endif
</%def>

## Flat indices into the queries, the keys or values, and the result.
<%def name="in_queries()"><%
    head = ix.variable("group", p.groups) * p.sharing + ix.variable("member", p.sharing)
    return ((ix.variable("batch", p.batch) * p.heads + head) * p.queries + ix.variable("query", p.queries)) * p.depth
%></%def>

<%def name="in_keys(key, channels)"><%
    return ((ix.variable("batch", p.batch) * p.groups + ix.variable("group", p.groups)) * p.keys + ix.variable(key, p.keys)) * channels
%></%def>

<%def name="in_result(length)"><%
    head = ix.variable("group", p.groups) * p.sharing + ix.variable("member", p.sharing)
    return ((ix.variable("batch", p.batch) * p.queries + ix.variable("query", p.queries)) * p.heads + head) * length
%></%def>
