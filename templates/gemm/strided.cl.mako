## Given: `p`, a `StridedGemm` of `batches` GEMMs; the `tiles` of all, each `height` rows by the
## first of `spans`, which are (vectors, lanes); the `depth` of terms that are loaded together; the
## `dtype` of sums; the `output_strides`; the operands' `zeros`; and a `Grid` schedule. With a
## `sign_shift`, the `dot_function` multiplies four 8-bit values at once.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    first, second = k.inputs
    *batch_shape, rows, columns = p.shape
    assert not sign_shift or depth == 4
    span = spans[0][0] * spans[0][1]
    k.name(first, "first")
    k.name(second, "second")
    first_zero, second_zero = (None, None) if sign_shift else zeros
    batch, term = ix.variable("batch", batches), ix.variable("pass", p.k // depth) * depth
    # Where a column's terms are neighbours in memory, they are what is loaded together.
    by_column = depth > 1 and not k.varies(p.second_strides[-2]) and p.second_strides[-2] == 1
    row_names = c.names("row", height)

    def place(strides, down, across):
        start = ix.strided(batch, batch_shape, strides[:-2])
        return start + down * strides[-2] + across * strides[-1]

    def from_first(i):
        if k.varies(rows):
            row = ix.variable(row_names[i], rows)
        else:
            row = ix.variable("top", rows - height + 1) + i
        value = k.load(first, place(p.first_strides, row, term + ix.lanes(depth)), depth)
        return k.centred(value, first_zero, "first_zero")

    def from_second(offset, column, width):
        value = k.load(second, place(p.second_strides, term + offset, column), width)
        return k.centred(value, second_zero, "second_zero")

    def column_at(j, vectors, lanes):
        if k.divides(span, columns):
            return (ix.variable("across", columns // span) * vectors + j) * lanes + ix.lanes(lanes)
        left = ix.variable("left", columns - vectors * lanes + 1)
        return left + (ix.Index() + j) * lanes + ix.lanes(lanes)
%>
## Declares `b{n}_{j}` as term `n` of this pass, for the columns of vector `j`.
<%def name="load_second(vectors, lanes)">
<%
    vector, loaded = c.register(dtype, lanes), c.names("column", vectors, lanes)
    places = [column_at(j, vectors, lanes) for j in range(vectors)]
%>
% if by_column:
% for j in range(vectors):
% for n, name in enumerate(loaded[j]):
const ${c.register(dtype, depth)} ${name} =
    ${from_second(ix.lanes(depth), places[j].at_lane(n), depth)};
% endfor
% endfor
% endif
% for n in range(depth):
% for j in range(vectors):
% if by_column:
const ${vector} b${n}_${j} = ${c.vector(vector, (c.lane(name, n, depth) for name in loaded[j]))};
% else:
const ${vector} b${n}_${j} = ${from_second(n, places[j], lanes)};
% endif
% endfor
% endfor
</%def>
<%def name="add_products(vectors)">
% for i, a in enumerate(c.names("a", height)):
const ${c.register(dtype, depth)} ${a} = ${from_first(i)};
% for n in range(depth):
% for j in range(vectors):
sum${i}_${j} += ${c.lane(a, n, depth)} * b${n}_${j};
% endfor
% endfor
% endfor
</%def>
## Declares `name` as four 8-bit values in one word, moved to the other sign's range if `flips`.
<%def name="pack(name, values, flips)">
% if flips:
const uint ${name} = as_uint(convert_uchar4(${values})) ^ 0x80808080U;
% else:
const uint ${name} = as_uint(convert_uchar4(${values}));
% endif
</%def>
## Also adds up each row and each column, for the zero points.
<%def name="add_dots(vectors, lanes)">
<%
    b, words = c.names("b", 4, vectors), c.names("word", vectors, lanes)
    sums, totals = c.names("sum", height, vectors), c.names("column_total", vectors)
    places = [(j, n) for j in range(vectors) for n in range(lanes)]
%>
% for j, n in places:
<% total, terms = c.lane(totals[j], n, lanes), (c.lane(each[j], n, lanes) for each in b) %>
${pack(words[j][n], c.vector("int4", terms), second.info.dtype == np.uint8)}
${total} = ${dot_function}(0x01010101U, ${words[j][n]}, ${total});
% endfor
% for i, a in enumerate(c.names("a", height)):
${pack(a, from_first(i), sign_shift.flips_input)}
row_total${i} = ${dot_function}(${a}, 0x01010101U, row_total${i});
% for j, n in places:
<% total = c.lane(sums[i][j], n, lanes) %>
${total} = ${dot_function}(${a}, ${words[j][n]}, ${total});
% endfor
% endfor
</%def>
<%def name="tile(vectors, lanes)">
<%
    vector, passes = c.register(dtype, lanes), "K / " + str(depth)
    if s.group and not k.varies(p.k):  # A GPU's compiler would unroll until registers spill.
        passes = k.argument("passes", p.k // depth)
    places = [(i, j) for i in range(height) for j in range(vectors)]
%>
const int left = min(first_column, N - ${vectors * lanes});
% for i, j in places:
${vector} sum${i}_${j} = 0;
% endfor
% if sign_shift:
% for i in range(height):
int row_total${i} = 0;
% endfor
% for j in range(vectors):
${vector} column_total${j} = 0;
% endfor
% endif
for (int pass = 0; pass < ${passes}; ++pass) {
    ${load_second(vectors, lanes)}
    % if sign_shift:
    ${add_dots(vectors, lanes)}
    % else:
    ${add_products(vectors)}
    % endif
}
% if sign_shift:
const int a_zero = ${k.argument("first_zero", sign_shift.input_zero)};
const int b_zero = ${k.argument("second_zero", sign_shift.weights_zero)};
% for i, j in places:
sum${i}_${j} = sum${i}_${j} - b_zero * row_total${i} - a_zero * (column_total${j} - K * b_zero);
% endfor
% endif
<%
    column = column_at(ix.variable("j", vectors), vectors, lanes)
    store = k.store("sum", place(output_strides, ix.variable("line", rows), column), lanes)
%>
% for i, j in places:
{
    % if k.varies(rows):
    const int line = row${i};
    % else:
    const int line = top + ${i};
    % endif
    const int j = ${j};
    const ${vector} sum = sum${i}_${j};
    ${store}
}
% endfor
</%def>
// A work-item holds ${height} row(s) by ${span} column(s) of one GEMM in registers. A tile that
// would cross an edge moves back inside, and stores again what its neighbour stores.
${k.signature}
{
    ${k.sizes(M=rows, N=columns, K=p.k)}
    ${k.sizes(DOWN=ceil_div(rows, height), ACROSS=ceil_div(columns, span))}
    <%grid:each_vector rows="${tiles}" columns="${1}" args="row, column, width">
    const int across = modulo(row, ACROSS);
    const int batch = quotient(row, DOWN * ACROSS);
    % if k.varies(rows):
    const int top = modulo(quotient(row, ACROSS), DOWN) * ${height};
    % for i in range(height):
    const int row${i} = min(top + ${i}, M - 1);
    % endfor
    % else:
    const int top = min(modulo(quotient(row, ACROSS), DOWN) * ${height}, M - ${height});
    % endif
    ## The narrower tiles serve runs that have too few columns for the first.
    % for vectors, lanes in spans:
    % if not loop.first:
    else
    % endif
    % if not loop.last:
    if (N >= ${vectors * lanes})
    % endif
    {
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
