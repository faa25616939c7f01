## How a GPU multiplies a slice of packed weights by an input of float32 or float16. Given: the
## names of unpacking.cl.mako, and the GPU's `half_multiply_add`.
<%namespace name="unpacking" file="/blocks/unpacking.cl.mako"/>
<%namespace name="reading" file="/blocks/gpu_input.cl.mako"/>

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
    kind, rows, count = reading.element(), range(s.rows), 32 // p.format.bits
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
    const ${kind}4 ${x} = ${reading.four(reading.row_at_term(i, space), n, space)};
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
