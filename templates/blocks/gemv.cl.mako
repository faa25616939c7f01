<%namespace name="steps" file="/blocks/steps.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    x, across = k.inputs[0], s.panel // s.tile
    s.stages or k.buffer(x, "input")
    # Memory is what a GEMV waits for, so with VNNI it has time to add what the rounding lost.
    terms = range(2 if s.dot == "vnni" else 1)
%>
// A work-group multiplies one row by ${s.block} panel(s) of ${s.panel} columns of ${p.bits}-bit weights.
// ${s.splits} work-item(s) share each sum.
${k.signature}
{
    ${steps.declare()}
    const int M = 1, first_row = 0, first_panel = ${k.group_id(0)} * ${s.block};
    const int column = modulo(${k.local_id(0)}, ${across}) * ${s.tile}, split = quotient(${k.local_id(0)}, ${across});
    ${staging.stage(p.k, norm) if s.stages else ""}
    % if s.dot:
    int ${", ".join(f"rounded{n}[{p.steps * p.rounded_words}]" for n in terms)};
    for (int step = 0; step < STEPS; ++step) {
        float *values = staged + step * ${p.step};
        % for n in terms:
        <%steps:round_step to="${f'rounded{n} + step * {p.rounded_words}'}" pieces="${p.step // 16}" residue="${None if n == terms[-1] else 'values'}">
        const float16 x = vload16(piece, values);
        </%steps:round_step>
        % endfor
    }
    % endif
    % if s.splits > 1:
    __local float4 shares[${s.splits}][${across}];
    const int panel = first_panel;
    ${steps.multiply(["staged" if s.stages else "input"], np.float32 if s.stages else k.storage(x), "split", s.splits)}
    shares[split][column / 4] = sum0_0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (split == 0) {
        for (int other = 1; other < ${s.splits}; ++other) sum0_0 += shares[other][column / 4];
    % else:
    for (int panel = first_panel; panel < min(first_panel + ${s.block}, ${ceil_div(p.n, s.panel)}); ++panel) {
        ${steps.multiply([f"rounded{n}" for n in terms] if s.dot else ["staged"], np.float32)}
        % for n in terms[1:]:
        ${" ".join(f"sum0_{j} += sum{n}_{j};" for j in range(s.vectors))}
        % endfor
    % endif
        const int first_vector = (panel * PANEL + column) / ${s.width};
        ${steps.store()}
    }
}
