<%namespace name="tile" file="/convolution/tile.cl.mako"/>
## A CPU's tile over `patches`: private copies of its rows' windows, each a flat list of steps.
## With 8-bit values, a step is an int that holds `s.together` of them.

<%def name="word_type()"><% return np.dtype({1: sum_dtype, 2: np.int16, 4: np.uint8}[s.together]) %></%def>

## Whether each row's total is needed, which is then summed a vector at a time.
<%def name="has_totals()"><% return bool(sign_shift and sign_shift.weights_zero) %></%def>

<%def name="steps()"><% return ceil_div(p.k, s.together) %></%def>

<%def name="total_width()"><% return c.widest(min(max(steps(), 4), s.width)) %></%def>

<%def name="declare()">
<% room = ceil_div(steps(), total_width()) * total_width() if has_totals() else steps() %>
union { ${c.stored(word_type())} words[${room * s.together}]; ${c.register(sum_dtype)} steps[${room}]; ${f"int{total_width()} vectors[{room // total_width()}]; " * has_totals()}} patches[${s.rows}];
% if room * s.together > p.k:
for (int i = 0; i < ${s.rows}; ++i) {
    for (int at = ${p.k}; at < ${room * s.together}; ++at) patches[i].words[at] = 0;
}
% endif
% if has_totals():
int corrections[${s.rows}];
% endif
</%def>

## An expression for lanes of the input, as the patch holds them.
<%def name="words(x, at, width)"><%
    value = c.load(k.storage(x), "input", at, width)
    if sign_shift:
        value += " + 128" * sign_shift.flips_input
    elif x.info.quantization:
        value += f" - {k.scalar('input_zero', zero)}"
    return c.convert(value, word_type(), width)
%></%def>

## Copies `count` neighbours of the input into `patch`.
<%def name="copy(x, source, target, count)">
<%
    width = c.widest(count)
    def move(at):
        value = words(x, f"{source} + {at}", width)
        return f"vstore{width}({value}, 0, patch + ({target} + {at}));" if width > 1 else f"patch[{target} + {at}] = {value};"
%>
for (int at = 0; at < ${count - count % width}; at += ${width}) ${move("at")}
${move(count - width) if count % width else ""}
</%def>

## Puts a pixel of padding into `patch`.
<%def name="fill(target)">
for (int at = 0; at < K_PER_TAP; ++at) patch[${target} + at] = ${k.scalar("padding", np.int32(sign_shift.input_zero)) if sign_shift else 0};
</%def>

## Copies the window of `row` into patch `i`.
<%def name="gather(x)">
<%
    # Without dilation or groups, the taps of one row of a window lie together in the image.
    run = window.size[1] if window.dilation[1] == 1 and p.groups == 1 else 1
%>
${c.stored(word_type())} *patch = patches[i].words;
${tile.window_start("")}
% if is_pointwise:
${copy(x, "start", 0, p.k_per_tap)}
% else:
if (top >= 0 && top + ${window.span[0]} <= HEIGHT && left >= 0 && left + ${window.span[1]} <= WIDTH) {
    for (int down = 0; down < ${window.size[0]}; ++down) {
        for (int across = 0; across < ${window.size[1]}; across += ${run}) {
            const int source = start + (down * ${window.dilation[0]} * WIDTH + across * ${window.dilation[1]}) * CHANNELS;
            ${copy(x, "source", f"(down * {window.size[1]} + across) * K_PER_TAP", run * p.k_per_tap)}
        }
    }
} else {
    #pragma unroll 1
    for (int tap = 0; tap < ${p.taps}; ++tap) {
        ${tile.tap_offsets()}
        if (${tile.inside("")}) {
            ${copy(x, "start + (dy * WIDTH + dx) * CHANNELS", "tap * K_PER_TAP", p.k_per_tap)}
        } else {
            ${fill("tap * K_PER_TAP")}
        }
    }
}
% endif
</%def>

## Whether the pixels of a 1x1 convolution are already what their patches would be.
<%def name="is_in_place()"><%
    is_plain = is_pointwise and s.together == 4 and p.k % 4 == 0
    return is_plain and not (sign_shift.flips_input or has_totals())
%></%def>

## Notes what the weights' zero point takes from the sums of each patch.
<%def name="correct()">
% if has_totals():
<% width = total_width() %>
for (int i = 0; i < ${s.rows}; ++i) {
    int${width} totals_${width} = 0;
    for (int step = 0; step < ${ceil_div(steps(), width)}; ++step) {
        totals_${width} = ${add(width)}(totals_${width}, patches[i].vectors[step], ${"0x01010101" if s.together == 4 else "0x00010001"});
    }
    % while width > 1:
    const int${c.suffix(width // 2)} totals_${width // 2} = totals_${width}.lo + totals_${width}.hi;
    <% width //= 2 %>
    % endwhile
    corrections[i] = -${k.scalar("weights_zero", np.int32(sign_shift.weights_zero))} * totals_1;
}
% endif
</%def>

<%def name="add(width)"><% return f"add_{'quads' if s.together == 4 else 'pairs'}{width}" %></%def>

## Declares the sums of the patches with the weights of `panel`. `read(i)` stands in for a patch's step.
<%def name="multiply(weights, panel, read=None)">
% for i in range(s.rows):
${c.register(sum_dtype, s.width)} ${", ".join(f"sum{i}_{j} = {f'corrections[{i}]' if has_totals() else 0}" for j in range(s.vectors))};
% endfor
__global const ${c.stored(k.storage(weights))} *w = weights + (${panel}) * ${steps() * s.panel};
${accumulate(weights, steps(), read or (lambda i: f"patches[{i}].steps[step]"))}
</%def>

## Adds `count` steps to the sums, and moves the weights `w` past them.
<%def name="accumulate(weights, count, read)">
<% vector, stored = c.register(sum_dtype, s.width), k.storage(weights) %>
#pragma unroll 1
for (int step = 0; step < ${count}; ++step, w += ${s.panel}) {
    % for j in range(s.vectors):
    <% words = f"*(__global const {c.stored(stored, s.width)} *)(w + {j * s.width})" %>
    const ${vector} w${j} = ${{1: c.load(stored, "w", str(j * s.width), s.width, True), 2: f"widened_pairs{s.width}({words})", 4: f"as_{vector}({words})"}[s.together]};
    % endfor
    % for i in range(s.rows):
    const ${vector} x${i} = (${vector})(${read(i)});
    ${" ".join(f"sum{i}_{j} = {add(s.width)}(sum{i}_{j}, x{i}, w{j});" if sign_shift else f"sum{i}_{j} += x{i} * w{j};" for j in range(s.vectors))}
    % endfor
}
</%def>
