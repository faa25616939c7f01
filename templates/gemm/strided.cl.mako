<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    first, second = k.inputs
    *batch_shape, rows, columns = p.shape
    span = spans[0][0] * spans[0][1]
    k.name(first, "first"), k.name(second, "second")
    centres = ["" if z is None or sign_shift else f" - {k.scalar(f'{n}_zero', z)}" for n, z in zip(("first", "second"), zeros)]
    batch, step = ix.variable("batch", batches), ix.variable("step", p.k // depth) * depth
    def start(strides):
        return ix.strided(batch, batch_shape, strides[:-2])
    def row_at(i):
        return ix.variable(f"row{i}", rows) if k.varies(rows) else ix.variable("top", rows - height + 1) + i
    def terms(i):
        at = start(p.first_strides) + row_at(i) * p.first_strides[-2] + (step + ix.lanes(depth)) * p.first_strides[-1]
        return k.load(first, at, depth) + centres[0]
    def others(term, column, width):
        at = start(p.second_strides) + (step + term) * p.second_strides[-2] + column * p.second_strides[-1]
        return k.load(second, at, width) + centres[1]
    def word(values, is_flipped):
        return f"as_uint(convert_uchar4({values})){' ^ 0x80808080U' * is_flipped}"
    # Where a column's terms are neighbours in memory, they are what is loaded together.
    by_column = depth > 1 and not k.varies(p.second_strides[-2]) and p.second_strides[-2] == 1
    function = sign_shift and sign_shift.function(dot)
%>
<%def name="tile(vectors, lanes)">
<%
    vector = c.register(dtype, lanes)
    places = [(j, n) for j in range(vectors) for n in range(lanes)]
    def column_at(j):
        if k.divides(span, columns):
            return (ix.variable("across", columns // span) * vectors + j) * lanes + ix.lanes(lanes)
        return ix.variable("left", columns - vectors * lanes + 1) + (ix.Index() + j) * lanes + ix.lanes(lanes)
%>
    const int left = min(first_column, N - ${vectors * lanes});
    % for i in range(height):
    ${vector} ${", ".join(f"sum{i}_{j} = 0" for j in range(vectors))};
    % endfor
    % if sign_shift:
    int ${", ".join(f"row_total{i} = 0" for i in range(height))};
    ${vector} ${", ".join(f"column_total{j} = 0" for j in range(vectors))};
    % endif
    ## As an argument, the bound keeps a GPU's compiler from unrolling until registers spill.
    for (int step = 0; step < ${k.scalar("steps", np.int32(p.k // depth)) if s.group and not k.varies(p.k) else f"K / {depth}"}; ++step) {
        % if by_column:
        % for j, n in places:
        const ${c.register(dtype, depth)} column${j}_${n} = ${others(ix.lanes(depth), column_at(j).at_lane(n), depth)};
        % endfor
        % endif
        % for term in range(depth):
        % for j in range(vectors):
        const ${vector} b${term}_${j} = ${f"({vector})({', '.join(f'column{j}_{n}.s{term}' for n in range(lanes))})" if by_column else others(term, column_at(j), lanes)};
        % endfor
        % endfor
        % for j, n in places if sign_shift else ():
        <% total = c.lane(f"column_total{j}", n, lanes) %>
        const uint word${j}_${n} = ${word(f"(int4)({', '.join(c.lane(f'b{term}_{j}', n, lanes) for term in range(4))})", second.info.dtype == np.uint8)};
        ${total} = ${function}(0x01010101U, word${j}_${n}, ${total});
        % endfor
        % for i in range(height):
        % if sign_shift:
        const uint a${i} = ${word(terms(i), sign_shift.flips_input)};
        row_total${i} = ${function}(a${i}, 0x01010101U, row_total${i});
        % for j, n in places:
        <% total = c.lane(f"sum{i}_{j}", n, lanes) %>
        ${total} = ${function}(a${i}, word${j}_${n}, ${total});
        % endfor
        % else:
        const ${c.register(dtype, depth)} a${i} = ${terms(i)};
        % for term in range(depth):
        ${" ".join(f"sum{i}_{j} += {c.lane(f'a{i}', term, depth)} * b{term}_{j};" for j in range(vectors))}
        % endfor
        % endif
        % endfor
    }
    % if sign_shift:
    <% first_zero, second_zero = k.scalar("first_zero", np.int32(sign_shift.input_zero)), k.scalar("second_zero", np.int32(sign_shift.weights_zero)) %>
    % for i in range(height):
    % for j in range(vectors):
    sum${i}_${j} = sum${i}_${j} - ${second_zero} * row_total${i} - ${first_zero} * (column_total${j} - K * ${second_zero});
    % endfor
    % endfor
    % endif
    <% store = k.store("sum", start(output_strides) + ix.variable("line", rows) * output_strides[-2] + column_at(ix.variable("j", vectors)), lanes) %>
    % for i in range(height):
    % for j in range(vectors):
    {
        const int line = ${f"row{i}" if k.varies(rows) else f"top + {i}"}, j = ${j};
        const ${vector} sum = sum${i}_${j};
        ${store}
    }
    % endfor
    % endfor
</%def>
// A work-item holds ${height} row(s) by ${span} column(s) of one product in registers. A tile that would
// cross an edge moves back inside, and stores again what its neighbour stores.
${k.signature}
{
    ${k.sizes(M=rows, N=columns, K=p.k, DOWN=ceil_div(rows, height), ACROSS=ceil_div(columns, span))}
    <%grid:each_vector rows="${tiles}" columns="${1}" args="row, column, width">
    const int across = modulo(row, ACROSS), batch = quotient(row, DOWN * ACROSS);
    % if k.varies(rows):
    const int top = modulo(quotient(row, ACROSS), DOWN) * ${height};
    const int ${", ".join(f"row{i} = min(top + {i}, M - 1)" for i in range(height))};
    % else:
    const int top = min(modulo(quotient(row, ACROSS), DOWN) * ${height}, M - ${height});
    % endif
    % for vectors, lanes in spans:
    ${"else " * (not loop.first)}${f"if (N >= {vectors * lanes}) " * (not loop.last)}{
        % if loop.first:
        const int first_column = across * ${span};
        ${tile(vectors, lanes)}
        % else:
        for (int first_column = 0; first_column < N; first_column += ${vectors * lanes}) {
            ${tile(vectors, lanes)}
        }
        % endif
    }
    % endfor
    </%grid:each_vector>
}
