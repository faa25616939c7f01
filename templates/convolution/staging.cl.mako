<%namespace name="tile" file="/convolution/tile.cl.mako"/>
## Brings a work-group's operands through local memory, a chunk of the sums at a time. The caller's
## body finds them in `inputs[piece][row]` and `column(word, vector)`. A piece is one load's words.
<%def name="each_chunk(words)">
<%
    across, down, _ = s.work_group
    items, height, vectors = across * down, s.rows * down, s.panel // 4
    pieces, count = CHUNK // words.step, p.k // s.together
    rows = range(0, height, items // pieces)
    lines = range(0, CHUNK, items // vectors)
    def column(word, vector):
        return f"columns[quotient({word}, 4)][modulo({word}, 4) * {vectors} + {vector}]"
%>
## Two more than are needed, so that the pieces start in different banks.
__local ${words.vector(words.step)} inputs[${pieces}][${height + 2}];
__local ${words.vector(4)} columns[${CHUNK // 4}][${4 * vectors + 2}];
const int own_piece = modulo(seat, ${pieces}), own_row = quotient(seat, ${pieces});
const int own_vector = modulo(seat, ${vectors}), own_word = quotient(seat, ${vectors});
__global const ${c.stored(k.storage(k.inputs[1]))} *w = weights + (group * PANELS + panel) * ${count * s.panel} + own_vector * 4;
% for n in rows:
const int row${n} = min((int)${k.group_id(1)} * ${height} + own_row + ${n}, M - 1);
${tile.window_start(n)}
% endfor
${words.vector(words.step)} ${", ".join(f"input{n}" for n in rows)};
${words.vector(4)} ${", ".join(f"column{n}" for n in lines)};
${load(words, "0", rows, lines)}
for (int next = ${CHUNK}; next < ${count + CHUNK}; next += ${CHUNK}) {
    barrier(CLK_LOCAL_MEM_FENCE);
    % for n in rows:
    ${f"if (own_row < {height}) " * (height * pieces < items)}inputs[own_piece][own_row + ${n}] = input${n};
    % endfor
    % for n in lines:
    ${column(f"own_word + {n}", "own_vector")} = column${n};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    // The next chunk is on its way while this one is multiplied.
    if (next < ${count}) ${load(words, "next", rows, lines)}
    ${caller.body(column=column)}
}
</%def>

## Loads the work-item's share of the chunk that starts at word `first`. Past the end, it is zeros.
<%def name="load(words, first, rows, lines)">
<%
    count, piece = p.k // s.together, words.vector(words.step)
    per_tap = p.k_per_tap // (s.together * words.step)
%>
{
    const int piece = quotient(${first}, ${words.step}) + own_piece;
    % if is_pointwise:
    const int shift = piece * ${words.step * s.together};
    % else:
    const int tap = quotient(piece, ${per_tap});
    ${tile.tap_offsets()}
    const int shift = (dy * WIDTH + dx) * CHANNELS + modulo(piece, ${per_tap}) * ${words.step * s.together};
    % endif
    % for n in rows:
    <%
        value = words.input(f"start{n} + shift", words.step)
        if any(map(any, window.padding)):
            value = f"(({tile.inside(n)}) ? {value} : ({piece})({words.padding}))"
    %>
    input${n} = ${f"piece < {count // words.step} ? {value} : ({piece})(0)" if count % CHUNK else value};
    % endfor
    % for n in lines:
    <% word = f"{first} + own_word + {n}" %>
    <% value = words.weights("w", f"({word}) * {s.panel}") %>
    column${n} = ${f"{word} < {count} ? {value} : ({words.vector(4)})(0)" if count % CHUNK else value};
    % endfor
}
</%def>
