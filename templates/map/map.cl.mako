## Given: `rows` and `columns` of the output, and a `Grid` schedule.
<%namespace name="grid" file="/common/grid.cl.mako"/>
// Each output is an expression of the inputs. Tensors are dense and row-major.
${k.signature}
{
    <%grid:each_vector rows="${rows}" columns="${columns}" args="row, column, width">
    ${k.store(None, row * columns + column, width)}
    </%grid:each_vector>
}
