## Given: the names of gpu_sums.cl.mako, and a GPU's `BlockTiles` schedule with a `chunk`.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>
<%namespace name="staging" file="/blocks/gpu_staging.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<% across, down = s.work_group %>
// A work-group takes ${s.rows * down} rows through local memory, and each work-item holds
// ${s.rows} of them by four columns. It unpacks the ${p.format.bits}-bit weights as it goes.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    const int seat = ${k.local_id(1)} * ${across} + ${k.local_id(0)};
    const int first_vector = ${k.global_id(0)};
    const int tile_row = ${k.local_id(1)} * ${s.rows};
    ${sums.locate("first_vector")}
    ${unpacking.clear("float", "sum", s.rows)}
    ${sums.begin([])}
    <%staging:each_chunk kind="${reading.element()}">
    % for n in range(s.chunk):
    ${sums.add_slice(reading.local_rows(capture(staging.rows_from, "tile_row", n)))}
    % endfor
    </%staging:each_chunk>
    const int first_row = ${k.global_id(1)} * ${s.rows};
    ${tile.store(1)}
}
