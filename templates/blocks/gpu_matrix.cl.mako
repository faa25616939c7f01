## Given: the names of gpu_sums.cl.mako, and a `BlockTiles` schedule for the `matrix` units.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="sums" file="/blocks/gpu_sums.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>
<%namespace name="floats" file="/blocks/gpu_floats.cl.mako"/>
<%namespace name="staging" file="/blocks/gpu_staging.cl.mako"/>
<%namespace name="fragments" file="/convolution/gpu_fragments.cl.mako"/>
<%namespace name="tile" file="/convolution/gpu_tile.cl.mako"/>
<%
    across, down = s.work_group
    pairs, fields = range(0, s.rows, 2), 8 // p.format.bits
    kind, vector = ("int", "int4") if p.roundings else ("ushort", "float4")
    product = "warp_level_dots" if p.roundings else "warp_product"
    has_totals = p.format.subtracts_minimum and not p.roundings
%>
## The lane takes a quarter of the slice's quads. A short slice's rows are followed by zeros.
<%def name="multiply_bytes()">
% for n in range(p.slice // 16):
const int quad${n} = t * ${p.slice // 16} + ${n};
const int word${n} = quotient(quad${n}, ${fields});
const int field${n} = modulo(quad${n}, ${fields});
const uint4 packed${n} = ${unpacking.codes("word%d" % n, 0)};
const uint4 levels${n} = ${sums.levels("packed%d" % n, "word%d" % n, "field%d" % n)};
${reading.word_of_rows("x%d_" % n, "quad%d" % n, "__local")}
% endfor
% for i in pairs:
<%
    is_short = p.slice == 16
    upper, lower = (["x0_%d" % row, 0 if is_short else "x1_%d" % row] for row in (i, i + 1))
%>
${fragments.multiply(product, i, upper, lower, "levels0", "levels0" if is_short else "levels1")}
% endfor
</%def>
## The lane takes eight terms of the slice. float16 holds their levels exactly.
<%def name="multiply_halves()">
<% count = 32 // p.format.bits %>
${unpacking.factors(vectors=1)}
const int term = 8 * t;
% for n in range(8):
% if n % count == 0:
const uint4 packed${n // count} = ${unpacking.codes("quotient(term + %d, %d)" % (n, count), 0)};
% endif
const float4 w${n} = ${floats.centred("packed%d" % (n // count), n % count, "term + %d" % n)};
% if n % 2:
const uint4 levels${n // 2} = pairs_of_halves(w${n - 1}, w${n});
% endif
% endfor
% for i in range(s.rows):
const uint4 x${i} = *(__local const uint4 *)(row + ${i * p.slice} + term);
% endfor
% for i in pairs:
% for n in (0, 2):
<%
    upper, lower = ([c.lane("x%d" % row, n + m, 4) for m in (0, 1)] for row in (i, i + 1))
    ones = has_totals and "0x3C003C00"
%>
${fragments.multiply(product, i, upper, lower, "levels%d" % n, "levels%d" % (n + 1), ones)}
% endfor
% endfor
</%def>
// A work-group takes ${s.rows * down} rows through local memory, and each warp multiplies
// ${8 * s.rows} of them by 32 columns of ${p.format.bits}-bit weights in its matrix unit.
// A lane unpacks its share of four columns, and ends with ${s.rows} rows of eight other columns.
${k.signature}
{
    ${unpacking.declare()}
    ${k.sizes(M=p.m)}
    ${fragments.seats()}
    const int tile_row = (warp_row * 8 + g) * ${s.rows};
    const int group_vector = ${k.group_id(0)} * ${2 * across};
    const int first_vector = group_vector + warp_vector + 2 * t;
    ${unpacking.clear("float", "sum", s.rows)}
    <%staging:each_chunk kind="${kind}">
    for (int slice = first; slice < first + ${s.chunk}; ++slice) {
        __local const ${kind} *row = ${staging.rows_from("tile_row", "slice - first")};
        ${fragments.clear(vector, has_totals)}
        {
            ${sums.locate("group_vector + warp_vector + g")}
            ${unpacking.locate_slice()}
            ${multiply_bytes() if p.roundings else multiply_halves()}
        }
        // The slice's sums are scaled.
        ${fragments.as_tile("dot", vector, has_totals)}
        ${sums.locate("first_vector")}
        ${unpacking.locate_slice()}
        % if p.roundings:
        ${sums.add_dots("__local")}
        % else:
        ${unpacking.factors()}
        % for i in range(s.rows):
        % for j in range(s.vectors):
        sum${i}_${j} += dot${i}_${j} * scale${j};
        % if has_totals:
        sum${i}_${j} -= minimum${j} * total${i};
        % endif
        % endfor
        % endfor
        % endif
    }
    </%staging:each_chunk>
    const int first_row = ${k.group_id(1)} * ${s.rows * down} + tile_row;
    ${tile.store(1)}
}
