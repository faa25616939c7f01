<%
    count, is_shared = len(cell.states), s.group > 1
    fed, operands = k.inputs[0], iter(k.inputs[1:])
    first_states, vectors = ([next(operands) for _ in some] for some in (cell.states, cell.vectors))
    matrices = [k.buffer(next(operands), "weights") for _ in cell.gemvs]
    lengths = next(operands, None)
    widths = [state.info.size for state in cell.states]
    shape = (steps + count, batch, max(widths))
    row, t = ix.variable("row", batch), ix.variable("t", steps)
    position = t * batch + row if layer.time_major else row * steps + t

    arrays = {tensor: f"held{number}" for number, tensor in enumerate(cell.held)}
    of_row = {tensor: f"{name}[r]" for tensor, name in arrays.items()}
    buffers = {own: (given, ix.Index()) for own, given in zip(cell.vectors, vectors)}
    buffers[cell.feed.output] = fed, position * fed.shape[2]
    vector = c.register("float32", s.width)
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);" * is_shared

    def held(tensor, column, width):
        return c.load("float32", of_row[tensor], column.at_lane(0).render(k.size), width)

    def hold(tensor, value, column, width):
        return c.store("float32", value, of_row[tensor], column.at_lane(0).render(k.size), width, False)

    def computed(tensors, column, width):
        block = new_block(k.arguments, arrays=of_row, buffers=buffers)
        values = [block.value(tensor, column, width) for tensor in tensors]
        return "\n".join([*block.lines, *(hold(*pair, column, width) for pair in zip(tensors, values))])
%>
## Runs the caller's body over `length` columns of the group's rows.
<%def name="each_column(length)">
<% whole, tail = divmod(length, s.width) %>
for (int r = 0; r < rows; ++r) {
    const int row = first_row + r;
    % if whole:
    for (int vector = item; vector < ${whole}; vector += ${s.group}) {
        ${caller.body(column=ix.variable("vector", whole) * s.width + ix.lanes(s.width), width=s.width)}
    }
    % endif
    % if tail:
    for (int extra = item; extra < ${tail}; extra += ${s.group}) {
        ${caller.body(column=ix.variable("extra", tail) + whole * s.width, width=1)}
    }
    % endif
}
</%def>
// A work-group takes ${s.rows} row(s) of the batch through every step of a recurrent layer.
// The input's products are given for all steps, and weights are [panel][K][${s.panel} columns].
// The output is [states + steps][batch][column]: the last states, and then each step's output.
${k.signature}
{
    ${k.sizes(STEPS=steps, BATCH=batch)}
    const int item = ${k.local_id(0)}, first_row = ${k.group_id(0)} * ${s.rows};
    const int rows = ${f"min({s.rows}, BATCH - first_row)" if s.rows > 1 else 1};
    % for tensor, name in arrays.items():
    ${"__local " * is_shared}float ${name}[${s.rows}][${lengths_held[tensor]}] __attribute__((aligned(${4 * s.width})));
    % endfor
    % for state, first in zip(cell.states, first_states):
    <%self:each_column length="${state.info.size}" args="column, width">
    ${hold(state, k.load(first, row * state.info.size + column, width), column, width)}
    </%self:each_column>
    % endfor
    ${barrier}
    for (int step = 0; step < STEPS; ++step) {
        const int t = ${"STEPS - 1 - step" if layer.reverse else "step"};
        % for gemv, matrix in zip(cell.gemvs, matrices):
        <%
            source, (columns, depth) = gemv.inputs[0], gemv.inputs[1].shape
            panels = ceil_div(columns, s.panel)
        %>
        % if source not in cell.states:
        <%self:each_column length="${depth}" args="column, width">
        ${computed([source], column, width)}
        </%self:each_column>
        ${barrier}
        % endif
        for (int turn = 0; turn < ${panels}; ++turn) {
            // Going to and fro, a step starts with the weights that the last one left in the cache.
            const int panel = step & 1 ? ${panels - 1} - turn : turn;
            const int first = panel * ${s.panel} + item * ${s.vectors * s.width};
            if (first < ${columns}) {
                __global const ${vector} *w = (__global const ${vector} *)${matrix} + (panel * ${depth * s.group} + item) * ${s.vectors};
                % for i in range(s.rows):
                ${vector} ${", ".join(f"sum{i}_{j} = 0" for j in range(s.vectors))};
                % endfor
                for (int at = 0; at < ${depth}; ++at, w += ${s.group * s.vectors}) {
                    % for i in range(s.rows):
                    const float x${i} = ${arrays[source]}[${f"min({i}, rows - 1)" if i else 0}][at];
                    ${" ".join(f"sum{i}_{j} += x{i} * w[{j}];" for j in range(s.vectors))}
                    % endfor
                }
                % for i in range(s.rows):
                ${" ".join(f"vstore{s.width}(sum{i}_{j}, {j}, {arrays[gemv.output]}[{i}] + first);" for j in range(s.vectors))}
                % endfor
            }
        }
        ${barrier}
        % endfor
        % for length in dict.fromkeys(widths):
        <%self:each_column length="${length}" args="column, width">
        ${computed([state for state in cell.next_states if state.info.size == length], column, width)}
        </%self:each_column>
        % endfor
        ${barrier}
        % for state, following in zip(cell.states, cell.next_states):
        <%self:each_column length="${state.info.size}" args="column, width">
        const ${c.register("float32", width)} value = ${held(following, column, width)};
        const bool is_active = ${f"t < {k.load(lengths, row)}" if lengths else "true"};
        if (is_active) ${hold(state, "value", column, width)}
        % if state is cell.states[0]:
        ${k.store(f"is_active ? value : ({c.register('float32', width)})(0)", ix.ravel([t + count, row, column], shape), width)}
        % endif
        </%self:each_column>
        % endfor
        ${barrier}
    }
    % for number, state in enumerate(cell.states):
    <%self:each_column length="${state.info.size}" args="column, width">
    ${k.store(held(state, column, width), ix.ravel([ix.Index() + number, row, column], shape), width)}
    </%self:each_column>
    % endfor
}
