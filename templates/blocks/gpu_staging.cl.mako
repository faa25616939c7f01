## The loader that brings a GEMM's input through local memory, a chunk of slices at a time. The
## weights are too small to gain from that. A *line* is a slice of a row, or of a band of quantized
## rows. Given: the names of gpu_sums.cl.mako.
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>

## An expression for the staged rows from `row` on, in that `slice` of the chunk.
<%def name="rows_from(row, slice)">\
staged[${slice}][quotient(${row}, ${p.band})] + modulo(${row}, ${p.band})\
</%def>

## Runs the caller's body for each chunk, which has the slices from `first` to `end` as elements of
## type `kind`. The kernel declares its `seat` in the work-group.
<%def name="each_chunk(kind)">
<%
    across, down = s.work_group
    (lines, rest), vectors = divmod(s.rows * down, p.band), p.line // 4
    count, items = s.chunk * lines * vectors, across * down
    assert not rest
    k.buffer(k.inputs[0], "input")
%>
__local ${kind} staged[${s.chunk}][${lines}][${p.line}] __attribute__((aligned(16)));
for (int first = 0; first < SLICES; first += ${s.chunk}) {
    barrier(CLK_LOCAL_MEM_FENCE);
    // Past the end, the last line and the last slice are repeated.
    % for start in range(0, count, items):
    % if start + items > count:
    if (seat < ${count - start})
    % endif
    {
        const int place = ${start} + seat;
        const int line = quotient(place, ${vectors});
        const int own = ${k.group_id(1)} * ${lines} + modulo(line, ${lines});
        const int band = min(own, quotient(M - 1, ${p.band}));
        const int slice = min(first + quotient(line, ${lines}), SLICES - 1);
        const uint at = (band * SLICES + slice) * ${p.line} + modulo(place, ${vectors}) * 4;
        ((__local ${kind}4 *)staged)[place] = ${sums.four("input", "at", kind=kind)};
    }
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    const int end = min(first + ${s.chunk}, SLICES);
    ${caller.body()}
}
</%def>
