## Given: the output's `slots` and `columns`; its `rows`, each a band of `band` slots; the `piece`
## of the updates to apply, if not all; `updated(width)`, C for a new value; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    data, indices, updates = k.inputs
    depth = indices.shape[-1]
    count = indices.info.size // depth
    update, index_type = ix.variable("i", count), c.register(indices.info.dtype)
    first, end = 0, "COUNT"
    if piece:
        first, end = k.argument("first_update", piece[0]), k.argument("end_update", sum(piece))
%>
// The output is [slots][columns]. A work-item copies a band of slots for a vector of columns, then
// goes through all the updates and applies those that land in its band.
${k.signature}
{
    ${k.sizes(SLOTS=slots, BAND=band, COUNT=count)}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    <%
        at = ix.variable("slot", slots) * columns + column
        vector = c.register(data.info.dtype, width)
    %>
    for (int slot = row * BAND; slot < min((row + 1) * BAND, SLOTS); ++slot) {
        ${k.store(k.load(data, at, width), at, width)}
    }
    for (int i = ${first}; i < ${end}; ++i) {
        int slot = 0;
        % for axis, length in enumerate(map(k.size, data.shape[:depth])):
        {
            const ${index_type} index = ${k.load(indices, update * depth + axis)};
            if (index < -${length} || index >= ${length}) continue;
            slot = slot * ${length} + (index < 0 ? index + ${length} : index);
        }
        % endfor
        if (within(slot - row * BAND, BAND)) {
            const ${vector} old = ${k.stored(at, width)};
            const ${vector} update = ${k.load(updates, update * columns + column, width)};
            ${k.store(updated(width), at, width)}
        }
    }
    </%grid:each_vector>
}
