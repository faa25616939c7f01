## The slices of a panel that a CPU's GEMM has unpacked onto its stack, as levels or as floats.
## Given: the names of unpacking.cl.mako. A kernel declares the `place` of its slice in the chunk.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="packed" file="/blocks/cpu_packed.cl.mako"/>

## Returns the names of the `factors` that differ from one slice to the next.
<%def name="varying()"><%
    zero = [] if unpacking.has_plain_zero() else ["zero"]
    return ["scale", *zero, *["minimum"] * p.format.subtracts_minimum]
%></%def>

<%def name="declare()">
% if p.roundings:
int${s.width} chunk_levels[${s.unpacked}][${p.slice_words}][${s.vectors}];
% for name in varying():
float${s.width} chunk_${name}[${s.unpacked}][${s.vectors}];
% endfor
% else:
float${s.width} chunk_weights[${s.unpacked}][${p.slice}][${s.vectors}];
% endif
</%def>

## Unpacks the located slice into its place.
<%def name="fill()">
% if p.roundings:
% for word in range(p.slice_words):
${packed.levels(word)}
% for j in range(s.vectors):
chunk_levels[place][${word}][${j}] = levels${word}_${j};
% endfor
% endfor
${packed.factors()}
% for name in varying():
% for j in range(s.vectors):
chunk_${name}[place][${j}] = ${name}${j};
% endfor
% endfor
% else:
<%packed:each_weight args="n">
% for j in range(s.vectors):
chunk_weights[place][term + ${n}][${j}] = w${n}_${j};
% endfor
</%packed:each_weight>
% endif
</%def>

## The rest declare for a filled place what those of cpu_packed.cl.mako do for a packed slice.

<%def name="levels(word)">
% for j in range(s.vectors):
const int${s.width} levels${word}_${j} = chunk_levels[place][${word}][${j}];
% endfor
</%def>

<%def name="factors()">
% for j in range(s.vectors):
% for name in varying():
const float${s.width} ${name}${j} = chunk_${name}[place][${j}];
% endfor
% if unpacking.has_plain_zero():
const float zero${j} = ${p.format.zero_source(unpacking.at(j)) + packed.level_shift()};
% endif
% endfor
</%def>

<%def name="each_weight()">
<% body = caller.body %>
#pragma unroll 1
for (int term = 0; term < ${p.slice}; term += 8) {
    % for n in range(8):
    % for j in range(s.vectors):
    const float${s.width} w${n}_${j} = chunk_weights[place][term + ${n}][${j}];
    % endfor
    ${body(n=n)}
    % endfor
}
</%def>
