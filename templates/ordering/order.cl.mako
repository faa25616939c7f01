## The order of a top-k's result. `values` points to a row, and ties go to the lower index.

## Declares `name` as whether element `a` of the row comes after element `b` in the result.
<%def name="is_worse(name, a, b)">
<% x = k.inputs[0]; scalar = c.register(x.info.dtype) %>
<% high, low = (b, a) if largest else (a, b) %>
const ${scalar} ${name}_high = ${c.load(k.storage(x), "values", high)}, ${name}_low = ${c.load(k.storage(x), "values", low)};
% if x.info.is_float:
const bool ${name}_ties = ${name}_high == ${name}_low || (isnan(${name}_high) && isnan(${name}_low));
const bool ${name} = ${name}_ties ? ${a} > ${b} : ${name}_high > ${name}_low || isnan(${name}_high);
% else:
const bool ${name} = ${name}_high == ${name}_low ? ${a} > ${b} : ${name}_high > ${name}_low;
% endif
</%def>

## Points `values` to row `line`, and `entries` to its candidates if an earlier kernel chose some.
<%def name="open_row(line)">
<% x = k.inputs[0] %>
${k.sizes(LENGTH=x.shape[-1], CANDIDATES=k.inputs[-1].shape[-1])}
__global const ${c.stored(k.storage(x))} *values = ${k.buffer(x, "input")} + ${line} * LENGTH;
% if len(k.inputs) > 1:
__global const int *entries = ${k.buffer(k.inputs[1], "candidates")} + ${line} * CANDIDATES;
% endif
</%def>

## The index in the row of the candidate at `place`.
<%def name="candidate(place)">${f"entries[{place}]" if len(k.inputs) > 1 else place}</%def>
