## How every GEMM over packed weights reads them, in any `WeightFormat`. Codes lie in 32-bit words
## as [panel][word][column in panel], and fill a word from its low bits on. Each table is laid out
## alike, with entries in place of words. A kernel declares its `panel`, its `column` and a `slice`.
## Given: the `BlockProduct` as `p`, and the count of the GEMM's own `operands`.
<%!
    from gpuacc.backends.opencl.compiler.families.blocks.problem import Pointer
    from gpuacc.quant.formats import Unpacking
%>

## Returns the format's tables by name, as the kernel's inputs.
<%def name="tables()"><% return dict(zip(p.format.tables, k.inputs[2 - operands:])) %></%def>

<%def name="declare()">
<%
    k.buffer(k.inputs[1 - operands], "weights")
    for name, table in tables().items():
        k.buffer(table, "table_" + name)
%>
${k.sizes(N=p.n, PANEL=s.panel, SLICES=p.slices, SLICE_WORDS=p.slice * p.format.bits // 32)}
% for name, table in tables().items():
const int ENTRIES_${name} = ${k.size(table.shape[2])};
% endfor
</%def>

## Returns C for a `pointer` of that `kind`, moved by `count` elements of `size` bytes. Mali's loads
## scale no index, and its compiler would scale this one in 64 bits.
<%def name="moved(kind, pointer, count, size)"><%
    return "(%s)((__global const char *)%s + (uint)(%s) * %d)" % (kind, pointer, count, size)
%></%def>

## Returns the pointers to the `words` of a `slice`, and to its first `entries_NAME` in each table.
<%def name="pointers()"><%
    step = p.slice * p.format.bits // 32 * s.panel
    start = "weights + (panel * SLICES + slice) * SLICE_WORDS * PANEL + column"
    found = [Pointer("__global const uint *", "words", start, step)]
    for name, table in tables().items():
        each, along = table.shape[2] // p.slices, "slice * %d"
        along = along % each if each else "quotient(slice, %d)" % (p.slices // table.shape[2])
        place = "(panel * ENTRIES_%s + %s) * PANEL + column" % (name, along)
        kind, size = "__global const %s *" % c.stored(k.storage(table)), k.storage(table).itemsize
        start = moved(kind, "table_" + name, place, size)
        found.append(Pointer(kind, "entries_" + name, start, each * s.panel))
    return found
%></%def>

<%def name="point(pointers)">
% for pointer in pointers:
${pointer.kind}${pointer.name} = ${pointer.start};
% endfor
</%def>

<%def name="locate_slice()">${point(pointers())}</%def>

## An expression for one `word` of the slice, for the columns of vector `j`.
<%def name="codes(word, j)">\
*(__global const uint${s.width} *)(words + ${word} * PANEL + ${j * s.width})\
</%def>

## Returns what the format is told of weight `term` of the slice, for the columns of vector `j`.
<%def name="at(j, term='0')"><%
    entries = {}
    for name, table in tables().items():
        span, place = p.k // table.shape[2], str(j * s.width)
        if span < p.slice:
            place += " + quotient(%s, %d) * PANEL" % (term, span)
        loaded = c.load(k.storage(table), "entries_" + name, place, s.width, True)
        is_bits = table.info.dtype == np.uint32
        entries[name] = "(%s)" % loaded if is_bits else c.convert(loaded, np.float32, s.width)
    position = "(slice * %d + %s)" % (p.slice, term)
    return Unpacking(entries, position, c.suffix(s.width), p.slice, "(%s)" % term)
%></%def>

## Returns C for the four levels that one `field` of each byte of `packed`, the slice's `word`, has.
## A processor that `shifts_bytes` in vectors needs no mask for the top field.
<%def name="quad(packed, field, j, word='word', shifts_bytes=False)"><%
    bits = p.format.bits
    if shifts_bytes and field == 8 // bits - 1:
        codes = "as_uint4(as_uchar16(%s) >> %d)" % (packed, field * bits)
    else:
        codes = "%s >> %s * %d & %#xU" % (packed, field, bits, (2**bits - 1) * 0x01010101)
    return p.format.quad_source(codes, at(j, "%s * %d + %s" % (word, 32 // bits, field)))
%></%def>

## Returns what is added to each level, to give it the sign that an instruction takes.
<%def name="level_shift(is_signed)"><%
    if p.format.lookup:
        return 0 if is_signed else 128
    return -128 if is_signed and p.format.level_bits == 8 else 0
%></%def>

## Returns C for a `quad` whose levels are moved by `shift`. A list of levels is read by `look_up`.
<%def name="shifted(quad, shift, look_up)"><%
    if not p.format.lookup:
        return quad + " ^ 0x80808080U" * bool(shift)
    table = (np.array(p.format.lookup) + shift).astype(np.uint8).view("<u4")
    return "%s%d(%s, %s)" % (look_up, s.width, quad, c.vector("uint4", map(hex, table)))
%></%def>

<%def name="has_plain_zero()"><% return isinstance(p.format.zero_source(at(0)), int) %></%def>

## Declares the `scale{j}`, `zero{j}` and `minimum{j}` of the slice. Levels that are moved by
## `shift`, to the sign that an instruction takes, have their zero point moved alike.
<%def name="factors(shift=0, vectors=None)">
% for j in range(vectors or s.vectors):
const float${s.width} scale${j} = ${p.format.scale_source(at(j))};
const float${"" if has_plain_zero() else s.width} zero${j} =
    ${p.format.zero_source(at(j))}${" %+d" % shift if shift else ""};
% if p.format.subtracts_minimum:
const float${s.width} minimum${j} = ${p.format.minimum_source(at(j))};
% endif
% endfor
</%def>

## Declares `w{n}_{j}` as the real weights of code `n` of `packed{j}`, which is weight `term + n`.
<%def name="dequantize(n, j)">
<%
    bits, w = p.format.bits, s.width
    code = "as_int%d(packed%d >> %d & %d)" % (w, j, n * bits, 2**bits - 1)
    level = c.convert(p.format.level_source(code, at(j, "term + %d" % n)), np.float32, w)
%>
% if has_plain_zero():
## A product with a power of two is exact, so the usual zero point costs no subtraction.
float${w} w${n}_${j} = ${level} * scale${j} - zero${j} * scale${j};
% else:
float${w} w${n}_${j} = (${level} - zero${j}) * scale${j};
% endif
% if p.format.subtracts_minimum:
w${n}_${j} -= minimum${j};
% endif
</%def>

## Adds row `i`'s integer sums of the slice, `dot{i}_{j}`, to its real ones. It needs the scale
## `unit{i}` and the `total{i}` of the quantized input, and the `factors` for that `shift`.
<%def name="add_dots(i, shift=0)">
% for j in range(s.vectors):
% if p.format.zero_source(at(j)) == -shift:
sum${i}_${j} += convert_float${s.width}(dot${i}_${j}) * unit${i} * scale${j};
% else:
sum${i}_${j} +=
    (convert_float${s.width}(dot${i}_${j}) * unit${i} - zero${j} * total${i}) * scale${j};
% endif
% if p.format.subtracts_minimum:
sum${i}_${j} -= minimum${j} * total${i};
% endif
% endfor
</%def>

## Declares `name{i}_{j}` of `kind` for each of so many rows, as zeros.
<%def name="clear(kind, name, rows)">
% for i in range(rows):
% for j in range(s.vectors):
${kind}${s.width} ${name}${i}_${j} = 0;
% endfor
% endfor
</%def>

## Writes one slice of the quantized input to the pointer `to`. The caller's body declares `x`, the
## 16 values of each `piece`. What the rounding loses goes to the array `residue`, if one is named.
<%def name="quantize_slice(to, pieces, residue=None)">
<%
    # Masking a word leaves every nth code in its four bytes, so the input is put in that order.
    fields, body = 8 // p.format.bits, caller.body
    order = np.arange(16).reshape(-1, 4, fields).transpose(0, 2, 1).ravel()
    swizzle = "".join(format(lane, "x") for lane in order)
%>
{
    float peak = 0;
    float total = 0;
    for (int piece = 0; piece < ${pieces}; ++piece) {
        ${body()}
        peak = largest_size(x, peak);
    }
    const float scale = peak * ${c.literal(1 / 127, np.float32)};
    const float inverse = peak > 1e-30f ? 127 / peak : 0;
    for (int piece = 0; piece < ${pieces}; ++piece) {
        ${body()}
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        const float16 shifted = x * inverse + 12582912.0f;
        const float16 whole = shifted - 12582912.0f;
        const int4 words = as_int4(convert_char16(as_int16(shifted)).s${swizzle});
        % if p.widens:
        vstore8((int8)(even_bytes4(words), odd_bytes4(words)).s04152637, piece, ${to});
        % elif p.band == 1:
        vstore4(words, piece, ${to});
        % else:
        % for n in range(4):
        ${to}[(4 * piece + ${n}) * ${p.band}] = words.s${n};
        % endfor
        % endif
        total += lane_sum16(whole);
        % if residue:
        vstore16(x - whole * scale, piece, ${residue});
        % endif
    }
    ${to}[${p.slice_words * p.band}] = as_int(scale);
    ${to}[${(p.slice_words + 1) * p.band}] = as_int(scale * total);
}
</%def>
