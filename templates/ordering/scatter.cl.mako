<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    data, indices, updates = k.inputs
    depth = indices.shape[-1]
    count = indices.info.size // depth
%>
// The output is [slots][columns]. A work-item copies a band of slots for a vector of columns, then
// goes through all the updates and applies those that land in its band.
${k.signature}
{
    ${k.sizes(SLOTS=slots, BAND=band, COUNT=count)}
    <%grid:each_vector rows="${bands}" columns="${columns}" args="row, column, width">
    <% at, vector = ix.variable("slot", slots) * columns + column, c.register(data.info.dtype, width) %>
    for (int slot = row * BAND; slot < min((row + 1) * BAND, SLOTS); ++slot) ${k.store(k.load(data, at, width), at, width)}
    % if piece:
    for (int i = ${k.scalar("first_update", np.int32(piece[0]))}; i < ${k.scalar("end_update", np.int32(sum(piece)))}; ++i) {
    % else:
    for (int i = 0; i < COUNT; ++i) {
    % endif
        int slot = 0;
        % for axis, length in enumerate(data.shape[:depth]):
        const ${c.register(indices.info.dtype)} index${axis} = ${k.load(indices, ix.variable("i", count) * depth + axis)};
        if (index${axis} < -${k.size(length)} || index${axis} >= ${k.size(length)}) continue;
        slot = slot * ${k.size(length)} + (index${axis} < 0 ? index${axis} + ${k.size(length)} : index${axis});
        % endfor
        if (within(slot - row * BAND, BAND)) {
            const ${vector} old = ${k.stored(at, width)};
            const ${vector} update = ${k.load(updates, ix.variable("i", count) * columns + column, width)};
            ${k.store(updated(width), at, width)}
        }
    }
    </%grid:each_vector>
}
