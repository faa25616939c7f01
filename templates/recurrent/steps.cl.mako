## Given: the recurrent `layer`, and its `cell` as a `CellGraph`; its time `steps` and its `batch`;
## the `lengths_held` of the cell's arrays; `new_block`, which makes a `CellBlock`; and a `Steps`.
<%
    count, is_shared = len(cell.states), s.group > 1
    fed, operands = k.inputs[0], iter(k.inputs[1:])
    first_states = [next(operands) for _ in cell.states]
    vectors = [next(operands) for _ in cell.vectors]
    matrices = [k.buffer(next(operands), "weights") for _ in cell.gemvs]
    lengths = next(operands, None)
    widths = [state.info.size for state in cell.states]
    shape = (steps + count, batch, max(widths))
    row, t = ix.variable("row", batch), ix.variable("t", steps)
    position = t * batch + row if layer.time_major else row * steps + t

    arrays = dict(zip(cell.held, c.names("held", len(cell.held))))
    of_row = {tensor: name + "[r]" for tensor, name in arrays.items()}
    buffers = {own: (given, ix.Index()) for own, given in zip(cell.vectors, vectors)}
    buffers[cell.feed.output] = fed, position * fed.shape[2]
    vector, space = c.register("float32", s.width), "__local" if is_shared else ""

    def held(tensor, column, width):
        return c.load("float32", of_row[tensor], k.first(column), width)

    def hold(tensor, value, column, width):
        return c.store("float32", value, of_row[tensor], k.first(column), width, False)

    def computed(tensors, column, width):
        """Returns statements that compute these tensors of the cell, and then hold them."""
        block = new_block(k.arguments, arrays=of_row, buffers=buffers)
        values = [block.value(tensor, column, width) for tensor in tensors]
        stores = (hold(*pair, column, width) for pair in zip(tensors, values))
        return "\n".join([*block.lines, *stores])
%>
<%def name="barrier()">
% if s.group > 1:
barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>
## Runs the caller's body over `length` columns of the group's rows.
<%def name="each_column(length)">
<%
    whole, tail = divmod(length, s.width)
    in_vectors = ix.variable("vector", whole) * s.width + ix.lanes(s.width)
%>
for (int r = 0; r < rows; ++r) {
    const int row = first_row + r;
    % if whole:
    for (int vector = item; vector < ${whole}; vector += ${s.group}) {
        ${caller.body(column=in_vectors, width=s.width)}
    }
    % endif
    % if tail:
    for (int extra = item; extra < ${tail}; extra += ${s.group}) {
        ${caller.body(column=ix.variable("extra", tail) + whole * s.width, width=1)}
    }
    % endif
}
</%def>
## Multiplies the array `source` by a `matrix` of [columns][depth], into the array `target`.
<%def name="multiply(source, matrix, columns, depth, target)">
<%
    panels, vector = ceil_div(columns, s.panel), c.register("float32", s.width)
    sums = c.names("sum", s.rows, s.vectors)
%>
for (int turn = 0; turn < ${panels}; ++turn) {
    // Going to and fro, a step starts with the weights that the last one left in the cache.
    const int panel = step & 1 ? ${panels - 1} - turn : turn;
    const int first = panel * ${s.panel} + item * ${s.vectors * s.width};
    if (first < ${columns}) {
        __global const ${vector} *w = (__global const ${vector} *)${matrix};
        w += (panel * ${depth * s.group} + item) * ${s.vectors};
        % for line in sums:
        % for sum in line:
        ${vector} ${sum} = 0;
        % endfor
        % endfor
        for (int at = 0; at < ${depth}; ++at, w += ${s.group * s.vectors}) {
            % for i, line in enumerate(sums):
            % if i:
            const float x${i} = ${source}[min(${i}, rows - 1)][at];
            % else:
            const float x0 = ${source}[0][at];
            % endif
            % for j, sum in enumerate(line):
            ${sum} += x${i} * w[${j}];
            % endfor
            % endfor
        }
        % for i, line in enumerate(sums):
        % for j, sum in enumerate(line):
        vstore${s.width}(${sum}, ${j}, ${target}[${i}] + first);
        % endfor
        % endfor
    }
}
</%def>
// A work-group takes ${s.rows} row(s) of the batch through every time step of a recurrent layer.
// The input's GEMM is given for all steps, and weights are [panel][K][${s.panel} columns].
// The output is [states + steps][batch][column]: the last states, and then each step's output.
${k.signature}
{
    ${k.sizes(STEPS=steps, BATCH=batch)}
    const int item = ${k.local_id(0)};
    const int first_row = ${k.group_id(0)} * ${s.rows};
    % if s.rows > 1:
    const int rows = min(${s.rows}, BATCH - first_row);
    % else:
    const int rows = 1;
    % endif
    % for tensor, name in arrays.items():
    <% length, alignment = lengths_held[tensor], 4 * s.width %>
    ${space} float ${name}[${s.rows}][${length}] __attribute__((aligned(${alignment})));
    % endfor
    % for state, first in zip(cell.states, first_states):
    <%self:each_column length="${state.info.size}" args="column, width">
    ${hold(state, k.load(first, row * state.info.size + column, width), column, width)}
    </%self:each_column>
    % endfor
    ${barrier()}
    for (int step = 0; step < STEPS; ++step) {
        const int t = ${"STEPS - 1 - step" if layer.reverse else "step"};
        // The GEMVs of the cell.
        % for gemv, matrix in zip(cell.gemvs, matrices):
        <% source, (columns, depth) = gemv.inputs[0], gemv.inputs[1].shape %>
        % if source not in cell.states:
        <%self:each_column length="${depth}" args="column, width">
        ${computed([source], column, width)}
        </%self:each_column>
        ${barrier()}
        % endif
        ${multiply(arrays[source], matrix, columns, depth, arrays[gemv.output])}
        ${barrier()}
        % endfor
        // The next states.
        % for length in dict.fromkeys(widths):
        <% states = [state for state in cell.next_states if state.info.size == length] %>
        <%self:each_column length="${length}" args="column, width">
        ${computed(states, column, width)}
        </%self:each_column>
        % endfor
        ${barrier()}
        // They replace the old ones, unless the row's sequence has ended.
        % for state, following in zip(cell.states, cell.next_states):
        <%self:each_column length="${state.info.size}" args="column, width">
        const ${c.register("float32", width)} value = ${held(following, column, width)};
        % if lengths:
        const bool is_active = t < ${k.load(lengths, row)};
        % else:
        const bool is_active = true;
        % endif
        if (is_active) ${hold(state, "value", column, width)}
        % if state is cell.states[0]:
        const ${c.register("float32", width)} nothing = 0;
        ${k.store("is_active ? value : nothing", ix.ravel([t + count, row, column], shape), width)}
        % endif
        </%self:each_column>
        % endfor
        ${barrier()}
    }
    % for number, state in enumerate(cell.states):
    <%self:each_column length="${state.info.size}" args="column, width">
    <% place = ix.ravel([ix.Index() + number, row, column], shape) %>
    ${k.store(held(state, column, width), place, width)}
    </%self:each_column>
    % endfor
}
