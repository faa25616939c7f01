## A GPU's inner loops over packed weights, for one vector of four columns. Given: the names of
## unpacking.cl.mako; the `dot_function`, and whether both of its operands must be `is_signed`; and
## the GPU's `half_multiply_add` and `steps_pointers`.
<%! from gpuacc.backends.opencl.compiler.families.blocks.problem import Pointer %>
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>

## Declares the `panel` and the `column` in it of this `vector` of all the columns. One past the end
## repeats the last panel, so that its work-item reaches every barrier.
<%def name="locate(vector)">
const int panel = min(quotient(${vector}, ${s.panel // 4}), (N - 1) / PANEL);
const int column = modulo(${vector}, ${s.panel // 4}) * 4;
</%def>

## Returns the type of the input's elements in the loops, and in local memory.
<%def name="element()"><%
    return "int" if p.roundings else "half" if p.halves else "float"
%></%def>

## Returns C for four elements of the input, from `place` of a `pointer` to `space`.
<%def name="four(pointer, place, space='__global', kind=None)"><%
    dtype = k.storage(k.inputs[0])
    if space == "__global" and (kind or element()) == "float":
        return c.load(dtype, pointer, place, 4, True)
    return "*(%s const %s4 *)(%s + %s)" % (space, kind or element(), pointer, place)
%></%def>

## Returns the pointers to a slice of the rows from `first_row` in `input`. Quantized rows have one,
## `row`. Floats have an index `row{i}` for each, since the tile's last rows may be past the end.
<%def name="global_rows(first_row)"><%
    if p.roundings:
        band, row = ("%s(%s, %d)" % (name, first_row, p.band) for name in ("quotient", "modulo"))
        start = "input + (%s * SLICES + slice) * %d + %s" % (band, p.line, row)
        return [Pointer("__global const int *", "row", start, p.line)]
    start = "(min(%s + %d, M - 1) * SLICES + slice) * %d"
    return [Pointer("int ", "row%d" % i, start % (first_row, i, p.line), 0) for i in range(s.rows)]
%></%def>

## Returns C for a pointer to `term` of the slice of row `i` of floats.
<%def name="row_at_term(i, space)"><%
    place, dtype = "row%d + term" % i, k.storage(k.inputs[0])
    if space == "__local":
        return place
    return unpacking.moved("__global const %s *" % c.stored(dtype), "input", place, dtype.itemsize)
%></%def>

## The same for rows in local memory, the first of which has its slice at `start`, and its next
## slice a `step` later.
<%def name="local_rows(start, step=0)"><%
    kind, names = "__local const %s *" % element(), c.names("row", s.rows)
    return [
        Pointer(kind, name, "%s + %d" % (start, i * p.line), step * bool(p.roundings))
        for i, name in enumerate(["row"] if p.roundings else names)
    ]
%></%def>

## Returns the pointers that each slice needs for these `rows`: those that step on from the last
## slice's, those that are worked out anew, and those that are worked out for each step in it.
<%def name="sorted_pointers(rows)"><%
    # Mesa's compilers take a dozen instructions to work an address out from an index. But a pointer
    # holds two registers, which a tile on Mali has only for its codes and its quantized rows.
    is_tight = has_few_registers and s.rows > 2
    stepping, anew, late = [], [], []
    for pointer in unpacking.pointers() + rows:
        is_table = pointer.name.startswith("entries")
        if pointer.step and steps_pointers and not (is_tight and is_table):
            stepping.append(pointer)
        else:
            (late if is_tight and pointer in rows and not p.roundings else anew).append(pointer)
    return stepping, anew, late
%></%def>

## Declares the `first` slice. `rows` is what one of the two definitions for rows returns.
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
    ${add_quantized(space) if p.roundings else add_floats(space, late)}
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

## Declares `name{i}` as that `word` of each quantized row of the tile.
<%def name="word_of_rows(name, word, space)">
<% count = min(s.rows, 4) %>
% for i in range(s.rows):
<% vector, kind = "%srows%d" % (name, i // 4), c.stored(np.int32, count) %>
% if i % 4 == 0:
const ${kind} ${vector} = *(${space} const ${kind} *)(row + ${word} * ${p.band} + ${i});
% endif
const int ${name}${i} = ${c.lane(vector, i % 4, count)};
% endfor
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
${word_of_rows("x%d_" % quad, quad, space)}
% else:
% if quad % 4 == 0:
const int4 words${quad // 4} = ${four("row", quad, space)};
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
${word_of_rows("scale_bits", p.slice // 4, space)}
${word_of_rows("total_bits", p.slice // 4 + 1, space)}
% for i in range(s.rows):
const float unit${i} = as_float(scale_bits${i});
const float total${i} = as_float(total_bits${i});
${unpacking.add_dots(i, shift)}
% endfor
</%def>

## Returns C for the level, less its zero point, of code `n` of `packed`, which is weight `term`.
## In float16, levels are scaled down to at most 1, so that their products with the input fit.
<%def name="centred(packed, n, term, kind='float')"><%
    form, at, vector = p.format, unpacking.at(0, term), kind + "4"
    unit, zero = level_unit() if kind == "half" else 1, form.zero_source(at)
    plain_zero, mask = zero * unpacking.has_plain_zero() or 0, 2**form.bits - 1

    def number(value):
        return "(%s)(%s)" % (kind, c.literal(value, np.float32))

    if form.level_bits > form.bits or not form.has_quads:
        level = form.level_source("as_int4(%s >> %d & %d)" % (packed, n * form.bits, mask), at)
        level = "convert_%s(%s - %d) * %s" % (vector, level, plain_zero, number(unit))
    else:
        # A code that is put into the mantissa of a power of two needs no conversion.
        info = np.finfo(np.float16 if kind == "half" else np.float32)
        span = info.bits // 2
        shift, place = n * form.bits // span * span, n * form.bits % span
        power = info.dtype.type(2.0 ** (info.nmant - place) * unit)
        bits = c.stored("u%d" % info.dtype.itemsize, 4)
        source = "convert_%s(%s >> %d)" % (bits, packed, shift)
        pattern = "(%s)(%#x)" % (bits, int(power.view("u%d" % info.dtype.itemsize)))
        level = "as_%s((%s & (%s)(%#x)) | %s)" % (vector, source, bits, mask << place, pattern)
        level = "%s - %s" % (level, number(float(power) + plain_zero * unit))
    if unpacking.has_plain_zero():
        return level
    return "(%s) - convert_%s(zero0 * %s)" % (level, vector, c.literal(unit, np.float32))
%></%def>

<%def name="level_unit()"><% return 2.0**-p.format.level_bits %></%def>

## Multiplies the input by levels, and scales their sums: those of the slice, or in float16 those of
## eight terms. A tile of float32 sums has no registers for that, so it scales the levels instead.
## The `late` pointers are worked out for each step, so that they hold no register between steps.
<%def name="add_floats(space, late)">
<%
    kind, rows, count = element(), range(s.rows), 32 // p.format.bits
    step, scales_levels = 8 if p.halves else 4, s.rows > 1 and not p.halves
    has_totals = p.format.subtracts_minimum and not scales_levels
    # As an argument, the bound keeps a compiler from unrolling a tile's loop until registers spill.
    terms = p.slice if s.rows == 1 or s.whole_steps else k.argument("terms", p.slice)
%>
${unpacking.factors()}
% if not (p.halves or scales_levels):
float4 part0 = 0;
% endif
% for i in rows if has_totals else ():
float total${i} = 0;
% endfor
for (int term = 0; term < ${terms}; term += ${step}) {
    ${unpacking.point(late)}
    % for n in range(step):
    % if n % count == 0:
    const uint4 packed${n // count} =
        ${unpacking.codes("quotient(term + %d, %d)" % (n, count), 0)}
        >> modulo(term, ${count}) * ${p.format.bits};
    % endif
    ${kind}4 w${n} = ${centred("packed%d" % (n // count), n % count, "term + %d" % n, kind)};
    % if scales_levels and p.format.subtracts_minimum:
    w${n} = w${n} * scale0 - minimum0;
    % elif scales_levels:
    w${n} *= scale0;
    % endif
    % for i in rows:
    <% x, part = "x%d_%d" % (i, n // 4), "sum%d_0" % i if scales_levels else "part%d" % i %>
    % if n % 4 == 0:
    const ${kind}4 ${x} = ${four(row_at_term(i, space), n, space)};
    % if has_totals:
    total${i} += lane_sum4(convert_float4(${x}));
    % endif
    % endif
    % if not p.halves:
    ${part} += ${x}.s${n % 4} * w${n};
    % elif n:
    ${part} = ${half_multiply_add}((half4)(${x}.s${n % 4}), w${n}, ${part});
    % else:
    half4 ${part} = ${x}.s0 * w0;
    % endif
    % endfor
    % endfor
    % for i in rows if p.halves else ():
    sum${i}_0 += convert_float4(part${i}) * (scale0 * ${c.literal(1 / level_unit(), np.float32)});
    % endfor
}
% if not (p.halves or scales_levels):
sum0_0 += part0 * scale0;
% endif
% for i in rows if has_totals else ():
sum${i}_0 -= minimum0 * total${i};
% endfor
</%def>
