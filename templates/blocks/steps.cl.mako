<%namespace name="cpu_tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu_tile" file="/convolution/gpu_tile.cl.mako"/>
## What the products with weights in blocks share. Words are [panel][word][column in panel], and
## hold a column's next weights from the low bits on. Scales and zero points are laid out alike.

<%def name="declare()">
<%
    weights, scales, *zeros = k.inputs[1 - operands:]
    k.buffer(weights, "weights"), k.buffer(scales, "scales"), [k.buffer(z, "zeros") for z in zeros]
%>
${k.sizes(N=p.n, PANEL=s.panel, STEPS=p.steps, STEP_WORDS=p.step * p.bits // 32, BLOCKS=p.k // p.block)}
</%def>

## Writes a step of the rounded input to `to`. The caller's body declares `x`, the 16 values of piece
## `piece`. What the rounding loses goes to the array `residue`, if one is named.
<%def name="round_step(to, pieces, residue=None)">
<%
    fields, body = 8 // p.bits, caller.body
    order = "".join(f"{word + byte * fields + field:x}" for word in range(0, 16, 4 * fields) for field in range(fields) for byte in range(4))
%>
{
    float peak = 0, total = 0;
    for (int piece = 0; piece < ${pieces}; ++piece) {
        ${body()}
        peak = largest_size(x, peak);
    }
    const float scale = peak * ${c.literal(1 / 127, np.float32)}, inverse = peak > 1e-30f ? 127 / peak : 0;
    for (int piece = 0; piece < ${pieces}; ++piece) {
        ${body()}
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        const float16 shifted = x * inverse + 12582912.0f, whole = shifted - 12582912.0f;
        vstore4(as_int4(convert_char16(as_int16(shifted)).s${order}), piece, ${to});
        total += lane_sum16(whole);
        ${f"vstore16(x - whole * scale, piece, {residue});" if residue else ""}
    }
    vstore2(as_int2((float2)(scale, scale * total)), 0, ${to} + ${p.step // 4});
}
</%def>

## Declares `sum{i}_{j}` for the columns from `column` of `panel`, over the steps that it is given.
## `inputs` has a pointer for each row, to floats of type `dtype` or to rounded steps.
<%def name="multiply(inputs, dtype, first=0, stride=1)">
<%
    _, scales, *zeros = k.inputs[1 - operands:]
    rows, vectors, w = range(len(inputs)), range(s.vectors), s.width
    fields, words = 8 // p.bits, p.step * p.bits // 32
    name = {"vnni": "add_quads", "pmaddubsw": "add_small_quads"}.get(s.dot, function)
    in_pairs = fields > 1 and not for_cpu
    flips = s.dot and is_signed and p.bits == 8
    def table(tensor, pointer, j):
        return c.convert(c.load(k.storage(tensor), pointer, f"entry + {j * w}", w, True), np.float32, w)
    def packed(word, j):
        return f"*(__global const uint{w} *)(words + {word} * PANEL + {j * w})"
    def added(total, quants, x):
        if for_cpu:
            return f"{total} = {name}{w}({total}, as_int{w}({quants}), (int{w})({x}));"
        return " ".join(f"{total}.s{n} = {name}({quants}.s{n}, {x}, {total}.s{n});" for n in range(w))
%>
% for i in rows:
float${w} ${", ".join(f"sum{i}_{j} = 0" for j in vectors)};
% endfor
${"#pragma unroll 1" * s.whole_steps}
for (int step = ${first}; step < STEPS; step += ${stride}) {
    __global const uint *words = weights + (panel * STEPS + step) * STEP_WORDS * PANEL + column;
    const int entry = (panel * BLOCKS + quotient(step, ${p.block // p.step})) * PANEL + column;
    % if for_cpu and s.splits:
    ## The processor's own fetching stops at the end of each page.
    ${" ".join(f"fetch_ahead(words, {AHEAD + at});" for at in range(0, 4 * words * s.panel, 64))}
    ${" ".join(f"fetch_ahead(scales + entry, {AHEAD // 4 + at});" for at in range(0, k.storage(scales).itemsize * s.panel, 64))}
    % endif
    % if s.dot:
    % for i in rows:
    int${w} ${", ".join(f"dot{i}_{j} = 0" for j in vectors)};
    % endfor
    ${"#pragma unroll" if for_cpu or s.whole_steps else "#pragma unroll 1"}
    for (int word = 0; word < ${words}; ++word) {
        % for j in vectors:
        const uint${w} packed${j} = ${packed("word", j)}${" ^ 0x80808080U" if flips else ""};
        % endfor
        % for field in range(fields):
        % for i in rows if in_pairs and field % 2 == 0 else ():
        const int2 pair${field}_${i} = *(__global const int2 *)(${inputs[i]} + step * ${p.rounded_words} + word * ${fields} + ${field});
        % endfor
        % for j in vectors:
        const uint${w} quants${field}_${j} = packed${j} >> ${field * p.bits} & ${hex((2**p.bits - 1) * 0x01010101)}U;
        % endfor
        % for i in rows:
        % if in_pairs:
        const int x${field}_${i} = pair${field & ~1}_${i}.s${field & 1};
        % else:
        const int x${field}_${i} = ${inputs[i]}[step * ${p.rounded_words} + word * ${fields} + ${field}];
        % endif
        % for j in vectors:
        ${added(f"dot{i}_{j}", f"quants{field}_{j}", f"x{field}_{i}")}
        % endfor
        % endfor
        % endfor
    }
    % endif
    % for j in vectors:
    const float${w} scale${j} = ${table(scales, "scales", j)};
    const ${f"float{w}" if zeros else "float"} zero${j} = ${table(zeros[0], "zeros", j) if zeros else 2 ** (p.bits - 1)}${" - 128" if flips else ""};
    % endfor
    % if s.dot:
    % for i in rows:
    <% at = f"{inputs[i]} + step * {p.rounded_words} + {p.step // 4}" %>
    % if for_cpu:
    const float unit${i} = as_float((${at})[0]), total${i} = as_float((${at})[1]);
    % else:
    const float2 both${i} = as_float2(*(__global const int2 *)(${at}));
    const float unit${i} = both${i}.s0, total${i} = both${i}.s1;
    % endif
    % for j in vectors:
    sum${i}_${j} += (convert_float${w}(dot${i}_${j}) * unit${i} - zero${j} * total${i}) * scale${j};
    % endfor
    % endfor
    % else:
    ## A GPU takes four terms at a time. As an argument, the bound keeps its compiler from unrolling
    ## a tile's loop until registers spill.
    ${"#pragma unroll 1" * for_cpu}
    for (int term = 0; term < ${p.step if for_cpu or s.rows == 1 or s.whole_steps else k.scalar("terms", np.int32(p.step))}; term += ${4 * fields if for_cpu else 4}) {
        % for j in vectors:
        const uint${w} packed${j} = ${packed(f"quotient(term, {4 * fields})", j)}${"" if for_cpu else f" >> modulo(term, {4 * fields}) * {p.bits}"};
        % endfor
        % for i in () if for_cpu else rows:
        const float4 four${i} = ${c.load(dtype, inputs[i], f"step * {p.step} + term", 4, not s.stages)};
        % endfor
        % for n in range(4 * fields if for_cpu else 4):
        % for j in vectors:
        <% value = f"convert_float{w}(as_int{w}(packed{j} >> {n * p.bits} & {2**p.bits - 1}))" %>
        ## A product with a power of two is exact, so the usual zero point costs no subtraction.
        const float${w} w${n}_${j} = ${f"({value} - zero{j}) * scale{j}" if zeros else f"{value} * scale{j} - zero{j} * scale{j}"};
        % endfor
        % for i in rows:
        const float x${n}_${i} = ${c.load(dtype, inputs[i], f"step * {p.step} + term + {n}") if for_cpu else f"four{i}.s{n}"};
        ${" ".join(f"sum{i}_{j} += x{n}_{i} * w{n}_{j};" for j in vectors)}
        % endfor
        % endfor
    }
    % endif
}
</%def>

## Stores the sums of the rows from `first_row`, and the vectors from `first_vector`.
<%def name="store()">
${cpu_tile.store(1, unroll=s.rows == 1) if for_cpu else gpu_tile.store(1)}
</%def>
