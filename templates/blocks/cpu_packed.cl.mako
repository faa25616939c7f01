## Unpacks a located slice into a CPU's registers. Given: the names of unpacking.cl.mako.
<%!
    from gpuacc.backends.opencl.compiler.families.gemm.instructions import BLOCK_DOTS

    AHEAD = 8192  # The bytes of codes by which a GEMV's prefetches lead its loads.
%>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>

<%def name="slice_bytes()"><% return p.slice * p.format.bits // 8 * s.panel %></%def>

## Prefetches the tables' entries that lie so many `slices` ahead. A GEMV takes the default.
<%def name="fetch_entries(slices=None)">
% for name, table in unpacking.tables().items():
<%
    entry, count = k.storage(table).itemsize * s.panel, table.shape[2]
    ahead = ceil_div(count * (slices or AHEAD // slice_bytes()), p.slices) * entry
%>
${tile.fetch_lines("entries_" + name, ahead, ceil_div(count, p.slices) * entry)}
% endfor
</%def>

## Prefetches all of the slice that lies so many `slices` ahead.
<%def name="fetch(slices)">
${tile.fetch_lines("words", slices * slice_bytes(), slice_bytes())}
${fetch_entries(slices)}
</%def>

## Declares `name` as one `word` of the codes of vector `j`. A GEMV prefetches a line with each line
## that it loads. A whole slice's prefetches at once would stall the arithmetic behind them.
<%def name="load_codes(name, word, j)">
<% offset = (word * s.panel if isinstance(word, int) else 0) + j * s.width %>
% if s.splits and offset % 16 == 0:
fetch_ahead(words + ${word} * PANEL + ${j * s.width}, ${AHEAD});
% endif
const uint${s.width} ${name} = ${unpacking.codes(word, j)};
</%def>

<%def name="level_shift()"><% return unpacking.level_shift(BLOCK_DOTS[s.dot].is_signed) %></%def>

## Declares `bytes{quad}_{j}` as four levels of each column. A word of codes may hold several quads.
<%def name="unpack(quad)">
<%
    w, shift = s.width, level_shift()
    word, field = divmod(quad, 8 // p.format.bits)
    look_up = "look_up" if s.shuffles else "look_up_by_parts"
%>
% for j, packed in enumerate(c.names("packed%d_" % word, s.vectors)):
% if not field:
${load_codes(packed, word, j)}
% endif
const uint${w} quad${quad}_${j} = ${unpacking.quad(packed, field, j, word, shifts_bytes=w == 4)};
const int${w} bytes${quad}_${j} =
    as_int${w}(${unpacking.shifted("quad%d_%d" % (quad, j), shift, look_up)});
% endfor
</%def>

## Declares `levels{word}_{j}`: the levels of each column that meet this `word` of each row's slice.
## They are four bytes, or two shorts. Call it for each word in order.
<%def name="levels(word)">
<%
    quad, half = divmod(word, 2) if p.widens else (word, 0)
    widen = ("even_bytes%d", "odd_bytes%d")[half] % s.width if p.widens else ""
%>
% if not half:
${unpack(quad)}
% endif
% for j in range(s.vectors):
const int${s.width} levels${word}_${j} = ${widen}(bytes${quad}_${j});
% endfor
</%def>

## Declares the scale, the zero point and the minimum that go with those levels.
<%def name="factors()">${unpacking.factors(level_shift())}</%def>

## Runs the caller's body with `w{n}_{j}` as the real weights of each `term + n` of the slice.
<%def name="each_weight()">
<% count, body = 32 // p.format.bits, caller.body %>
${unpacking.factors()}
#pragma unroll 1
for (int term = 0; term < ${p.slice}; term += ${count}) {
    const int word = quotient(term, ${count});
    % for j in range(s.vectors):
    ${load_codes("packed%d" % j, "word", j)}
    % endfor
    % for n in range(count):
    % for j in range(s.vectors):
    ${unpacking.dequantize(n, j)}
    % endfor
    ${body(n=n)}
    % endfor
}
</%def>
