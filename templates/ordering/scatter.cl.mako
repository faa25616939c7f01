## Given: the `batch`, each of whose parts has `count` updates and `slots` of these `lengths`; the
## `columns`; the `rows`, of which a part has `bands`, each of `band` slots; the `piece` of the
## updates to apply, if not all; `updated(width)`, C for a new value; and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    data, indices, updates = k.inputs
    part, index_type = ix.variable("part", batch), c.register(indices.info.dtype)
    update = part * count + ix.variable("i", count)
    first, end = 0, "COUNT"
    if piece:
        first, end = k.argument("first_update", piece[0]), k.argument("end_update", sum(piece))
%>
// The output is [batch][slots][columns]. A work-item copies a band of slots for a vector of
// columns, then goes through its part's updates and applies those that land in its band.
${k.signature}
{
    ${k.sizes(SLOTS=slots, BAND=band, BANDS=bands, COUNT=count)}
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    <%
        at = (part * slots + ix.variable("slot", slots)) * columns + column
        vector = c.register(data.info.dtype, width)
    %>
    const int part = row / BANDS;
    const int first_slot = row % BANDS * BAND;
    for (int slot = first_slot; slot < min(first_slot + BAND, SLOTS); ++slot) {
        ${k.store(k.load(data, at, width), at, width)}
    }
    for (int i = ${first}; i < ${end}; ++i) {
        int slot = 0;
        % for axis, length in enumerate(map(k.size, lengths)):
        {
            const ${index_type} index = ${k.load(indices, update * len(lengths) + axis)};
            if (index < -${length} || index >= ${length}) continue;
            slot = slot * ${length} + (index < 0 ? index + ${length} : index);
        }
        % endfor
        if (within(slot - first_slot, BAND)) {
            const ${vector} old = ${k.stored(at, width)};
            const ${vector} update = ${k.load(updates, update * columns + column, width)};
            ${k.store(updated(width), at, width)}
        }
    }
    </%grid:each_vector>
}
