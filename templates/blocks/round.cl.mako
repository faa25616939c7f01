<%namespace name="grid" file="/common/grid.cl.mako"/>
<%namespace name="steps" file="/blocks/steps.cl.mako"/>
<% lanes = width %>
// A work-item rounds steps of ${p.step} values to signed bytes, each with its scale and its total.
${k.signature}
{
    <%grid:each_vector rows="${p.m}" columns="${p.steps}" args="row, column, width">
    __global int *rounded = output + (${(row * p.steps + column).render(k.size)}) * ${p.rounded_words};
    ## As an argument, the bound keeps a GPU from holding the whole step in registers.
    <%steps:round_step to="rounded" pieces="${k.scalar('pieces', np.int32(p.step // 16)) if s.group else p.step // 16}">
    % for i in range(0, 16, lanes):
    ${k.read(f"from{i}", k.inputs[0], row * p.k + column * p.step + ix.variable("piece", p.step // 16) * 16 + i + ix.lanes(lanes), lanes)}
    % endfor
    const float16 x = (float16)(${", ".join(f"from{i}" for i in range(0, 16, lanes))});
    </%steps:round_step>
    </%grid:each_vector>
}
