## What the GPU's tiled GEMMs share. `words` is their `Words`.

<%def name="clear_totals(words)">
% if words.weights_zero:
int ${", ".join(f"total{i} = 0" for i in range(s.rows))};
% endif
</%def>

## Adds `count` words to each sum. Row `i` has them in `x{i}`, and `weights(n, j)` is an expression
## for word `n` of the columns of vector `j`.
<%def name="multiply(words, count, weights)">
<% inputs = [[c.lane(f"x{i}", n, count) for n in range(count)] for i in range(s.rows)] %>
% for j in range(s.vectors):
% for n in range(count):
const ${words.vector(4)} w${n}_${j} = ${weights(n, j)};
% endfor
% for i in range(s.rows):
${words.accumulate(f"sum{i}_{j}", inputs[i], [f"w{n}_{j}" for n in range(count)])}
% endfor
% endfor
% for i in range(s.rows) if words.weights_zero else ():
${words.count(f"total{i}", inputs[i])}
% endfor
</%def>

<%def name="subtract_totals(words)">
% for i in range(s.rows) if words.weights_zero else ():
${" ".join(f"sum{i}_{j} -= {words.weights_zero} * total{i};" for j in range(s.vectors))}
% endfor
</%def>
