<%namespace name="grid" file="/common/sweep.cl.mako"/>
// Each output is an expression of the inputs. Tensors are dense and row-major.
${k.signature}
{
    <%grid:sweep rows="${rows}" columns="${columns}" args="row, column, width">
    ${k.store(None, row * columns + column, width)}
    </%grid:sweep>
}
