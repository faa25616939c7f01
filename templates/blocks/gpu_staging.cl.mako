## The loader that brings a GEMM's input through local memory, a chunk of slices at a time. The
## weights are too small to gain from that. A *line* is a slice of a row, or of a band of quantized
## rows. Given: the names of gpu_sums.cl.mako.
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>

## An expression for the staged rows from `row` on, in that `slice` of the chunk.
<%def name="rows_from(row, slice)">\
staged[${slice}][quotient(${row}, ${p.band})] + modulo(${row}, ${p.band})\
</%def>

## Runs the caller's body for each chunk, which has the slices from `first` on, as elements of
## type `kind`. The kernel declares its `seat` in the work-group.
<%def name="each_chunk(kind)">
<%
    across, down = s.work_group
    (lines, rest), vectors = divmod(s.rows * down, p.band), p.line // 4
    count, items = s.chunk * lines * vectors, across * down
    starts = range(0, count, items)
    assert rest == p.slices % s.chunk == 0
    k.buffer(k.inputs[0], "input")
%>
__local ${kind} staged[${s.chunk}][${lines}][${p.line}] __attribute__((aligned(16)));
// Where the work-item's vectors of the first chunk are. Past the end, the last line is repeated.
% for n, start in enumerate(starts):
uint at${n};
{
    const int line = quotient(${start} + seat, ${vectors});
    const int own = ${k.group_id(1)} * ${lines} + modulo(line, ${lines});
    const int band = min(own, quotient(M - 1, ${p.band}));
    at${n} = (band * SLICES + quotient(line, ${lines})) * ${p.line};
    at${n} += modulo(${start} + seat, ${vectors}) * 4;
}
% endfor
#pragma unroll 1
for (int first = 0; first < SLICES; first += ${s.chunk}) {
    barrier(CLK_LOCAL_MEM_FENCE);
    % for n, start in enumerate(starts):
    % if start + items > count:
    if (seat < ${count - start})
    % endif
    ((__local ${kind}4 *)staged)[${start} + seat] = ${reading.four("input", "at%d" % n, kind=kind)};
    at${n} += ${s.chunk * p.line};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    ${caller.body()}
}
</%def>
