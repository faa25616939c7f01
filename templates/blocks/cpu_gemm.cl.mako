## Given: the names of unpacking.cl.mako, and a CPU's `BlockTiles` schedule.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/cpu_sums.cl.mako"/>
<%namespace name="chunk" file="/blocks/cpu_chunk.cl.mako"/>
<%namespace name="packed" file="/blocks/cpu_packed.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%
    assert s.unpacked and s.tile == s.panel and bool(s.dot) == bool(p.roundings)
    x = k.inputs[0]
    k.buffer(x, "input")
    rows, dtype = c.names("row", s.rows), k.storage(x)
    places = [(i, j) for i in range(s.rows) for j in range(s.vectors)]
%>
<%def name="load_sums()">
% for i, j in places:
float${s.width} sum${i}_${j} = block_sums[tile][${i}][${j}];
% endfor
</%def>
// A work-item computes ${s.block} tile(s), each ${s.rows} row(s) by ${s.tile} columns in registers.
// It unpacks ${s.unpacked} slice(s) of the ${p.format.bits}-bit weights at a time, for all tiles.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    const int first_vector = ${k.global_id(0)} * ${s.vectors};
    const int block_row = ${k.global_id(1)} * ${s.rows * s.block};
    const int panel = ${k.global_id(0)};
    const int column = 0;
    const int tiles = min(quotient(M - block_row + ${s.rows - 1}, ${s.rows}), ${s.block});
    float${s.width} block_sums[${s.block}][${s.rows}][${s.vectors}];
    ${chunk.declare()}
    for (int tile = 0; tile < tiles; ++tile) {
        % for i, j in places:
        block_sums[tile][${i}][${j}] = 0;
        % endfor
    }
    for (int first_slice = 0; first_slice < SLICES; first_slice += ${s.unpacked}) {
        const int count = min(SLICES - first_slice, ${s.unpacked});
        for (int place = 0; place < count; ++place) {
            const int slice = first_slice + place;
            ${unpacking.locate_slice()}
            ${chunk.fill()}
        }
        for (int tile = 0; tile < tiles; ++tile) {
            const int first_row = block_row + tile * ${s.rows};
            % for i, row in enumerate(rows):
            __global const ${c.stored(dtype)} *${row} =
                input + min(first_row + ${i}, M - 1) * ${x.shape[1]};
            % endfor
            ${load_sums()}
            #pragma unroll 1
            for (int place = 0; place < count; ++place) {
                const int slice = first_slice + place;
                if (tile == 0) {
                    // The next chunk comes from memory while this one is multiplied.
                    ${unpacking.locate_slice()}
                    ${packed.fetch(s.unpacked)}
                }
                % if p.roundings:
                ${sums.add_quantized(rows, chunk)}
                % else:
                ${sums.add_floats(rows, dtype, chunk)}
                % endif
            }
            % for i, j in places:
            block_sums[tile][${i}][${j}] = sum${i}_${j};
            % endfor
        }
    }
    for (int tile = 0; tile < tiles; ++tile) {
        const int first_row = block_row + tile * ${s.rows};
        ${load_sums()}
        ${tile.store(unroll=s.rows == 1)}
    }
}
