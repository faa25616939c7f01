## How a warp's tile meets NVIDIA's matrix instructions, which `warp_product` describes. Each pair
## of a lane's rows is one fragment, and four instructions give it 8 neighbouring columns.

## Declares the work-item's `seat` in its work-group, its `warp`, and its place `g` and `t` in the
## fragments. The warp's rows are those of `warp_row`, and its 32 columns start at `warp_vector`.
<%def name="seats()">
<%
    across, down, *_ = s.work_group
    assert (s.vectors, s.rows % 2, across % 4, down % 8) == (2, 0, 0, 0)
%>
const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
const int warp = quotient(seat, 32);
const int g = quotient(modulo(seat, 32), 4);
const int t = modulo(seat, 4);
const int warp_row = quotient(warp, ${across // 4});
const int warp_vector = modulo(warp, ${across // 4}) * 8;
</%def>

## Declares the fragments of sums as `vector`s, and those of the rows' totals if it `has_totals`.
<%def name="clear(vector, has_totals)">
% for i in range(0, s.rows, 2):
% for part in c.names("part%d_" % i, 4):
${vector} ${part} = 0;
% endfor
% if has_totals:
${vector} totals${i} = 0;
% endif
% endfor
</%def>

## Has the function `product` multiply two words of rows `i` and `i + 1`, which `upper` and `lower`
## list, by the `first` and `second` word of four columns. A word of `ones` also totals the rows.
<%def name="multiply(product, i, upper, lower, first, second, ones=None)">
{
    const uint4 rows = (uint4)(${upper[0]}, ${lower[0]}, ${upper[1]}, ${lower[1]});
    % for n, part in enumerate(c.names("part%d_" % i, 4)):
    ${part} = ${product}(rows, (uint2)(${first}.s${n}, ${second}.s${n}), ${part});
    % endfor
    % if ones:
    totals${i} = ${product}(rows, (uint2)(${ones}), totals${i});
    % endif
}
</%def>

## Declares `name{i}_{j}`, and each `total{i}` if it `has_totals`, as an ordinary tile has them.
<%def name="as_tile(name, vector, has_totals)">
% for i in range(s.rows):
<% pair, second = i - i % 2, i % 2 %>
% for j in range(2):
<% lanes = (c.lane(part, 2 * second + j, 4) for part in c.names("part%d_" % pair, 4)) %>
${vector} ${name}${i}_${j} = ${c.vector(vector, lanes)};
% endfor
% if has_totals:
const ${vector.removesuffix("4")} total${i} = totals${pair}.s${2 * second};
% endif
% endfor
</%def>
