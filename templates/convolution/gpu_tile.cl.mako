## What the GPU's tiled products share. `cells` is their `Cells`.

<%def name="clear_totals(cells)">
% if cells.weights_zero:
int ${", ".join(f"total{i} = 0" for i in range(s.rows))};
% endif
</%def>

## Adds `count` cells to each sum. Row `i` has them in `x{i}`, and `weights(n, j)` is an expression
## for cell `n` of the columns of vector `j`.
<%def name="multiply(cells, count, weights)">
<% inputs = [[c.lane(f"x{i}", n, count) for n in range(count)] for i in range(s.rows)] %>
% for j in range(s.vectors):
% for n in range(count):
const ${cells.vector(4)} w${n}_${j} = ${weights(n, j)};
% endfor
% for i in range(s.rows):
${cells.accumulate(f"sum{i}_{j}", inputs[i], [f"w{n}_{j}" for n in range(count)])}
% endfor
% endfor
% for i in range(s.rows) if cells.weights_zero else ():
${cells.count(f"total{i}", inputs[i])}
% endfor
</%def>

<%def name="subtract_totals(cells)">
% for i in range(s.rows) if cells.weights_zero else ():
${" ".join(f"sum{i}_{j} -= {cells.weights_zero} * total{i};" for j in range(s.vectors))}
% endfor
</%def>
