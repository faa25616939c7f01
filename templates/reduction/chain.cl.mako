## Given: the `stages`, of which the first may be a pooling and the rest are GEMMs; the `weights` of
## each; `combine`; the terms by which to `unroll` a sum; and a `Chain` schedule.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<% x, row, dtype = k.inputs[0], ix.variable("row", stages[0].rows), np.dtype(np.float32) %>
## Declares `term`, which is term `i` of the sums of a vector of stage `n`.
<%def name="term(n, stage, column)">
<%
    at = ix.variable("i", stage.length) * stage.columns + column
    vector = c.register(dtype, stage.width)
%>
% if not stage.gemm:
${k.read("term", x, row * (stage.length * stage.columns) + at, stage.width)}
% elif stage.halves:
<% halves, pointer = "half" + c.suffix(stage.width), k.buffer(weights[n], "weights") %>
const ${halves} weight = *(__global const ${halves} *)(${pointer} + (${k.first(at)}));
const ${vector} term = convert_${vector}((half)inputs${n}[i] * weight);
% else:
const ${vector} term = inputs${n}[i] * ${k.load(weights[n], at, stage.width)};
% endif
</%def>
<%def name="add_term(n, stage, column, splits)">
{
    ${term(n, stage, column)}
    sum = ${combine(stage.operation, dtype, stage.width, "sum", "term")};
    i += ${splits};
}
</%def>
## Makes `sum` the input of the stage after `n`, rounded as memory would have held it.
<%def name="hand_on(n, stage, column)">
${k.feed("fed", "sum", row * stage.columns + column, stage.width, n)}
% if k.storage(stage.group.output) == np.float16:
fed = round_to_half${c.suffix(stage.width)}(fed);
% endif
${reduction.put("fed", "inputs%d" % (n + 1), column, stage.width)}
</%def>
// A work-group of ${s.size} takes one row through ${len(stages)} stages, whose inputs lie in
// local memory. Neighbouring work-items take neighbouring vectors, and the others share the terms
// of each sum. Weights are [term][column].
${k.signature}
{
    __local float shares[${4 * s.size}] __attribute__((aligned(16)));
    % for n, stage in enumerate(stages):
    % if stage.gemm:
    __local float inputs${n}[${stage.length}] __attribute__((aligned(16)));
    % endif
    % endfor
    const int row = ${k.group_id(0)};
    const int item = ${k.local_id(0)};
    % if stages[0].gemm:
    for (int i = item; i < ${stages[0].length}; i += ${s.size}) {
        inputs0[i] = ${k.load(x, row * stages[0].length + ix.variable("i", stages[0].length))};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    % endif
    % for n, stage in enumerate(stages):
<%
    (across, splits), width = stage.layout(s.size), stage.width
    column = ix.variable("vector", stage.vectors) * width + ix.lanes(width)
    vector, start = c.register(dtype, width), "0" if stage.operation == "add" else "-INFINITY"
%>
    // Stage ${n} has ${stage.columns} results of ${stage.length} terms.
    for (int first = 0; first < ${stage.vectors}; first += ${across}) {
        const int vector = first + modulo(item, ${across});
        const int split = quotient(item, ${across});
        ${vector} sum = ${start};
        if (vector < ${stage.vectors} && split < ${splits}) {
            const int terms = ${k.argument("terms%d" % n, stage.length)};
            int i = split;
            % if stage.length >= unroll * splits:
            // Several loads are under way at once, since few work-items hide their waiting.
            while (i + ${(unroll - 1) * splits} < terms) {
                % for _ in range(unroll):
                ${add_term(n, stage, column, splits)}
                % endfor
            }
            % endif
            while (i < terms) ${add_term(n, stage, column, splits)}
        }
        ((__local ${vector} *)shares)[item] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (vector < ${stage.vectors} && split == 0) {
            for (int other = 1; other < ${k.argument("splits%d" % n, splits)}; ++other) {
                const ${vector} share = ((__local ${vector} *)shares)[other * ${across} + item];
                sum = ${combine(stage.operation, dtype, width, "sum", "share")};
            }
            % if stage is stages[-1]:
            ${k.store("sum", row * stage.columns + column, width)}
            % else:
            ${hand_on(n, stage, column)}
            % endif
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    % endfor
}
