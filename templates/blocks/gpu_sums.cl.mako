## A GPU's inner loops over packed weights, for one vector of four columns. Given: the names of
## gpu_floats.cl.mako; the `dot_function`, and whether both of its operands must be `is_signed`; and
## whether the GPU `steps_pointers` and `has_few_registers`.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>
<%namespace name="floats" file="/blocks/gpu_floats.cl.mako"/>

## Declares the `panel` and the `column` in it of this `vector` of all the columns. One past the end
## repeats the last panel, so that its work-item reaches every barrier.
<%def name="locate(vector)">
const int panel = min(quotient(${vector}, ${s.panel // 4}), (N - 1) / PANEL);
const int column = modulo(${vector}, ${s.panel // 4}) * 4;
</%def>

## Returns the pointers that each slice needs for these `rows`: those that step on from the last
## slice's, those that are worked out anew, and those that are worked out for each step in it.
<%def name="sorted_pointers(rows)"><%
    # Mesa's compilers take a dozen instructions to work an address out from an index. But a pointer
    # holds two registers, which Mali has only for the codes and the quantized rows. With more
    # pointers, its compiler has also put one in the last register, and crashed.
    is_tight = has_few_registers and s.rows > 2
    stepping, anew, late = [], [], []
    for pointer in unpacking.pointers() + rows:
        is_table = pointer.name.startswith("entries")
        if pointer.step and steps_pointers and not (has_few_registers and is_table):
            stepping.append(pointer)
        else:
            (late if is_tight and pointer in rows and not p.roundings else anew).append(pointer)
    return stepping, anew, late
%></%def>

## Declares the `first` slice. `rows` is the result of `global_rows` or `local_rows`.
<%def name="begin(rows, first=0)">
int slice = ${first};
${unpacking.point(sorted_pointers(rows)[0])}
</%def>

## Adds one slice to `sum{i}_0`, and moves on by `stride` slices.
<%def name="add_slice(rows, stride=1)">
<%
    assert (s.vectors, s.width) == (1, 4) and bool(s.dot) == bool(p.roundings)
    stepping, anew, late = sorted_pointers(rows)
    space = "__local" if s.stages or s.chunk else "__global"
%>
{
    ${unpacking.point(anew)}
    ${add_quantized(space) if p.roundings else floats.add_floats(space, late)}
    % for pointer in stepping:
    ${pointer.name} += ${pointer.step * stride};
    % endfor
    slice += ${stride};
}
</%def>

## Adds every `stride`th slice from `first` on.
<%def name="multiply(rows, first=0, stride=1)">
${begin(rows, first)}
#pragma unroll 1
while (slice < SLICES)
${add_slice(rows, stride)}
</%def>

## Returns C for the levels of one `field` of each byte of `packed`, with an instruction's sign.
<%def name="levels(packed, word, field)"><%
    quad = "(%s)" % unpacking.quad(packed, field, 0, word)
    return unpacking.shifted(quad, unpacking.level_shift(is_signed), "look_up_by_masks")
%></%def>

## Each word of codes gives `fields` quads of levels, and each quad meets a word of each row.
<%def name="add_quantized(space)">
<% fields, quads = 8 // p.format.bits, p.slice // 4 %>
${unpacking.clear("int", "dot", s.rows)}
% for quad in range(quads):
<% word, field = divmod(quad, fields) %>
% if not field:
const uint4 packed${word} = ${unpacking.codes(word, 0)};
% endif
const uint4 levels${quad} = ${levels("packed%d" % word, word, field)};
% if p.band > 1:
${reading.word_of_rows("x%d_" % quad, quad, space)}
% else:
% if quad % 4 == 0:
const int4 words${quad // 4} = ${reading.four("row", quad, space)};
% endif
const int x${quad}_0 = words${quad // 4}.s${quad % 4};
% endif
% for i, dot in enumerate(c.names("dot", s.rows)):
% for n in range(4):
${dot}_0.s${n} = ${dot_function}(levels${quad}.s${n}, x${quad}_${i}, ${dot}_0.s${n});
% endfor
% endfor
% endfor
${add_dots(space)}
</%def>

## Adds the slice's integer sums to the real ones.
<%def name="add_dots(space)">
<% shift = unpacking.level_shift(is_signed) %>
${unpacking.factors(shift)}
% if p.band > 1:
${reading.word_of_rows("scale_bits", p.slice // 4, space)}
${reading.word_of_rows("total_bits", p.slice // 4 + 1, space)}
% else:
const int2 both = *(${space} const int2 *)(row + ${p.slice // 4});
const int scale_bits0 = both.s0;
const int total_bits0 = both.s1;
% endif
% for i in range(s.rows):
const float unit${i} = as_float(scale_bits${i});
const float total${i} = as_float(total_bits${i});
${unpacking.add_dots(i, shift)}
% endfor
</%def>
