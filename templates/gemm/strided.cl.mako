<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    first, second = k.inputs
    *batch_shape, rows, columns = p.shape
    height, vectors, lanes = tile
    vector = c.register(dtype, lanes)
    k.buffer(first, "first"), k.buffer(second, "second")
    centres = ["" if z is None else f" - {k.scalar(f'{n}_zero', z)}" for n, z in zip(("first", "second"), zeros)]
    batch, step = ix.variable("batch", int(np.prod(batch_shape))), ix.variable("step", p.k)
    def start(strides):
        return ix.strided(batch, batch_shape, strides[:-2])
    def row_at(i):
        return ix.variable("top", rows - height + 1) + i
    def column_at(j):
        if k.divides(vectors * lanes, columns):
            return (ix.variable("across", columns // (vectors * lanes)) * vectors + j) * lanes + ix.lanes(lanes)
        return ix.variable("left", columns - vectors * lanes + 1) + (ix.Index() + j) * lanes + ix.lanes(lanes)
%>
// A work-item holds ${height} row(s) by ${vectors * lanes} column(s) of one product in registers. A tile that would
// cross an edge moves back inside, and stores again what its neighbour stores.
${k.signature}
{
    ${k.sizes(M=rows, N=columns, K=p.k, DOWN=ceil_div(rows, height), ACROSS=ceil_div(columns, vectors * lanes))}
    <%grid:each_vector rows="${tiles}" columns="${1}" args="row, column, width">
    const int across = modulo(row, ACROSS), batch = quotient(row, DOWN * ACROSS);
    const int top = min(modulo(quotient(row, ACROSS), DOWN) * ${height}, M - ${height});
    const int left = min(across * ${vectors * lanes}, N - ${vectors * lanes});
    % for i in range(height):
    ${vector} ${", ".join(f"sum{i}_{j} = 0" for j in range(vectors))};
    % endfor
    for (int step = 0; step < K; ++step) {
        % for j in range(vectors):
        const ${vector} b${j} = ${k.load(second, start(p.second_strides) + step * p.second_strides[-2] + column_at(j) * p.second_strides[-1], lanes)}${centres[1]};
        % endfor
        % for i in range(height):
        const ${c.register(dtype)} a${i} = ${k.load(first, start(p.first_strides) + row_at(i) * p.first_strides[-2] + step * p.first_strides[-1])}${centres[0]};
        ${" ".join(f"sum{i}_{j} += a{i} * b{j};" for j in range(vectors))}
        % endfor
    }
    const ${vector} sums[${height}][${vectors}] = {
        % for i in range(height):
        {${", ".join(f"sum{i}_{j}" for j in range(vectors))}},
        % endfor
    };
    #pragma unroll
    for (int i = 0; i < ${height}; ++i) {
        #pragma unroll
        for (int j = 0; j < ${vectors}; ++j) {
            const int line = top + i;
            ${k.store("sums[i][j]", start(output_strides) + ix.variable("line", rows) * output_strides[-2] + column_at(ix.variable("j", vectors)), lanes)}
        }
    }
    </%grid:each_vector>
}
