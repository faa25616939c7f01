<%namespace name="steps" file="/blocks/steps.cl.mako"/>
<%namespace name="gpu_tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    x, (_, _, *shared) = k.inputs[0], s.work_group
    k.buffer(x, "input")
%>
<%def name="multiply(*share)">
% for i in range(s.rows):
__global const ${c.stored(k.storage(x))} *row${i} = input + min(first_row + ${i}, M - 1) * ${x.shape[1]};
% endfor
${steps.multiply([f"row{i}" for i in range(s.rows)], k.storage(x), *share)}
</%def>
// A work-item computes ${s.block} tile(s), each of ${s.rows} row(s) by ${s.tile} columns held in registers. It unpacks
// the ${p.bits}-bit weights ${"to bytes, for the rounded input" if s.dot else "to floats"} as it goes.
${k.signature}
{
    ${steps.declare()}
    ${k.sizes(M=p.m)}
    const int first_vector = ${k.global_id(0)} * ${s.vectors}, block_row = ${k.global_id(1)} * ${s.rows * s.block};
    const int column = modulo(first_vector, ${s.panel // s.width}) * ${s.width};
    % if shared:
    // ${shared[0]} work-items share each sum. Those past the end repeat the last panel, to reach the barrier.
    const int panel = min(quotient(first_vector, ${s.panel // s.width}), (N - 1) / PANEL);
    const int first_row = block_row, split = ${k.local_id(2)};
    ${multiply("split", *shared)}
    ${gpu_tile.merge_and_store(1, k.scalar("splits", np.int32(*shared)))}
    % else:
    const int panel = quotient(first_vector, ${s.panel // s.width});
    if (panel * PANEL >= N) return;
    for (int first_row = block_row; first_row < min(block_row + ${s.rows * s.block}, M); first_row += ${s.rows}) {
        ${multiply()}
        ${steps.store()}
    }
    % endif
}
