## A GPU's inner loops over packed weights, for one vector of four columns. Given: the names of
## unpacking.cl.mako, the `dot_function`, and whether both of its operands must be `is_signed`.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>

## Declares `sum{i}_0` for the columns from `column` of `panel`, over every `stride`th slice from
## `first`. `inputs` has a pointer for each row: to floats stored as `dtype`, or to quantized
## slices.
<%def name="multiply(inputs, dtype, first=0, stride=1)">
<% assert (s.vectors, s.width) == (1, 4) and bool(s.dot) == bool(p.roundings) %>
${unpacking.clear("float", "sum", len(inputs))}
% if s.whole_steps:
#pragma unroll 1
% endif
for (int slice = ${first}; slice < SLICES; slice += ${stride}) {
    ${unpacking.locate_slice()}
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
    bits = p.format.bits
    fields = 8 // bits
    flips = is_signed and bits == 8
%>
${unpacking.clear("int", "dot", len(inputs))}
#pragma unroll ${"" if s.whole_steps else 1}
for (int word = 0; word < ${p.slice * bits // 32}; ++word) {
    % if flips:
    const uint4 packed = ${unpacking.codes("word", 0)} ^ 0x80808080U;
    % else:
    const uint4 packed = ${unpacking.codes("word", 0)};
    % endif
    % for field in range(fields):
    % for i, row in enumerate(inputs):
    % if fields > 1 and field % 2 == 0:
    const int2 pair${field}_${i} = *(__global const int2 *)
        (${row} + slice * ${p.quantized_words} + word * ${fields} + ${field});
    % endif
    % endfor
    const uint4 codes${field} = ${unpacking.quad("packed", field, 0)};
    % for i, row in enumerate(inputs):
    % if fields > 1:
    const int x${field}_${i} = pair${field - field % 2}_${i}.s${field % 2};
    % else:
    const int x${field}_${i} = ${row}[slice * ${p.quantized_words} + word];
    % endif
    % for n in range(4):
    dot${i}_0.s${n} = ${dot_function}(codes${field}.s${n}, x${field}_${i}, dot${i}_0.s${n});
    % endfor
    % endfor
    % endfor
}
${unpacking.factors(-128 * flips)}
% for i, row in enumerate(inputs):
const float2 both${i} =
    as_float2(*(__global const int2 *)(${row} + slice * ${p.quantized_words} + ${p.slice // 4}));
const float unit${i} = both${i}.s0;
const float total${i} = both${i}.s1;
${unpacking.add_dots(i, -128 * flips)}
% endfor
</%def>

## Takes four codes at a time, and makes floats of them.
<%def name="add_floats(inputs, dtype)">
<%
    count = 32 // p.format.bits
    # As an argument, the bound keeps a compiler from unrolling a tile's loop until registers spill.
    terms = p.slice if s.rows == 1 or s.whole_steps else k.argument("terms", p.slice)
%>
${unpacking.factors()}
for (int term = 0; term < ${terms}; term += 4) {
    const int word = quotient(term, ${count});
    const int shift = modulo(term, ${count}) * ${p.format.bits};
    const uint4 packed0 = ${unpacking.codes("word", 0)} >> shift;
    const int at = slice * ${p.slice} + term;
    % for i, row in enumerate(inputs):
    const float4 x${i} = ${c.load(dtype, row, "at", 4, not s.stages)};
    % endfor
    % for n in range(4):
    ${unpacking.dequantize(n, 0)}
    % for i in range(len(inputs)):
    sum${i}_0 += x${i}.s${n} * w${n}_0;
    % endfor
    % endfor
}
</%def>
