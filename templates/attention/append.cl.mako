<%namespace name="grid" file="/common/grid.cl.mako"/>
// Writes the new rows of a cache after those that it has.
${k.signature}
{
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    ${k.read("channels", k.inputs[1], row * columns + column, width)}
    ${k.store("channels", row * columns + column + start, width)}
    </%grid:each_vector>
}
