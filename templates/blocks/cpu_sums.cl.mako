## A CPU's inner loops over packed weights. Given: the names of unpacking.cl.mako.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>

## Declares `sum{i}_{j}` for the columns of `panel`. `inputs` has a pointer for each row: to floats
## that are stored as `dtype`, or to quantized slices. A GEMV prefetches so many bytes `ahead`.
<%def name="multiply(inputs, dtype, ahead=0)">
${unpacking.clear("float", "sum", len(inputs))}
for (int slice = 0; slice < SLICES; ++slice) {
    ${unpacking.locate_slice()}
    % if ahead:
    <% name, table = next(iter(unpacking.tables().items())) %>
    __global const ${c.stored(k.storage(table))} *entries = table_${name} + entry_${name};
    ${tile.fetch_lines("words", ahead, p.slice * p.format.bits // 8 * s.panel)}
    ${tile.fetch_lines("entries", ahead // 4, k.storage(table).itemsize * s.panel)}
    % endif
    % if p.roundings:
    ${add_quantized(inputs)}
    % else:
    ${add_floats(inputs, dtype)}
    % endif
}
</%def>

## Each word of codes gives `fields` words of four bytes, which meet four bytes of each row.
<%def name="add_quantized(inputs)">
<%
    bits, w = p.format.bits, s.width
    fields = 8 // bits
    adders = {"vnni": "add_quads", "pmaddubsw": "add_small_quads", "parts": "add_quads_by_parts"}
    add = adders[s.dot]
%>
${unpacking.clear("int", "dot", len(inputs))}
#pragma unroll
for (int word = 0; word < ${p.slice * bits // 32}; ++word) {
    % for j in range(s.vectors):
    const uint${w} packed${j} = ${unpacking.codes("word", j)};
    % endfor
    % for field in range(fields):
    {
        % for j in range(s.vectors):
        const int${w} codes${j} = as_int${w}(${unpacking.quad("packed%d" % j, field, j)});
        % endfor
        % for i, row in enumerate(inputs):
        const int x${i} = ${row}[slice * ${p.quantized_words} + word * ${fields} + ${field}];
        % for j in range(s.vectors):
        dot${i}_${j} = ${add}${w}(dot${i}_${j}, codes${j}, (int${w})(x${i}));
        % endfor
        % endfor
    }
    % endfor
}
${unpacking.factors()}
% for i, row in enumerate(inputs):
const float unit${i} = as_float((${row} + slice * ${p.quantized_words} + ${p.slice // 4})[0]);
const float total${i} = as_float((${row} + slice * ${p.quantized_words} + ${p.slice // 4})[1]);
${unpacking.add_dots(i)}
% endfor
</%def>

## Takes one word of codes at a time, and makes floats of them.
<%def name="add_floats(inputs, dtype)">
<% count = 32 // p.format.bits %>
${unpacking.factors()}
#pragma unroll 1
for (int term = 0; term < ${p.slice}; term += ${count}) {
    const int word = quotient(term, ${count});
    % for j in range(s.vectors):
    const uint${s.width} packed${j} = ${unpacking.codes("word", j)};
    % endfor
    % for n in range(count):
    % for j in range(s.vectors):
    ${unpacking.dequantize(n, j)}
    % endfor
    const int at${n} = slice * ${p.slice} + term + ${n};
    % for i, row in enumerate(inputs):
    const float x${n}_${i} = ${c.load(dtype, row, "at%d" % n)};
    % for j in range(s.vectors):
    sum${i}_${j} += x${n}_${i} * w${n}_${j};
    % endfor
    % endfor
    % endfor
}
</%def>
