## The order of a top-k's result, in which ties go to the lower index.
## Given: whether the `largest` come first. A second input, if any, lists each row's candidates.

## Declares `name` as whether element `a` of the row comes after element `b` in the result.
<%def name="is_worse(name, a, b)">
<%
    x = k.inputs[0]
    high, low = (b, a) if largest else (a, b)
%>
bool ${name};
{
    const ${c.register(x.info.dtype)} high = ${c.load(k.storage(x), "values", high)};
    const ${c.register(x.info.dtype)} low = ${c.load(k.storage(x), "values", low)};
    % if x.info.is_float:
    const bool ties = high == low || (isnan(high) && isnan(low));
    ${name} = ties ? ${a} > ${b} : high > low || isnan(high);
    % else:
    ${name} = high == low ? ${a} > ${b} : high > low;
    % endif
}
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

## Declares `name` as the index in the row of the candidate at `place`.
<%def name="candidate(name, place)">
% if len(k.inputs) > 1:
const int ${name} = entries[${place}];
% else:
const int ${name} = ${place};
% endif
</%def>
