<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="steps" file="/blocks/steps.cl.mako"/>
<% lanes = width %>
// A work-item rounds steps of ${p.step} values to signed bytes, each with its scale and its total.
${k.signature}
{
    <%grid:each_vector rows="${p.m}" columns="${p.steps}" args="row, column, width">
    % for i in range(0, p.step, lanes):
    ${k.read(f"from{i}", k.inputs[0], row * p.k + column * p.step + i + ix.lanes(lanes), lanes)}
    % endfor
    % for n in range(p.step // 16):
    const float16 x${n} = (float16)(${", ".join(f"from{16 * n + at}" for at in range(0, 16, lanes))});
    % endfor
    __global int *rounded = output + (${(row * p.steps + column).render(k.size)}) * ${p.rounded_words};
    ${steps.round_step("rounded")}
    </%grid:each_vector>
}
