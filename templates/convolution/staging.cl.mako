<%namespace name="tile" file="/convolution/tile.cl.mako"/>
## Brings a work-group's operands through local memory, a chunk of the sums at a time. The caller's
## body finds them in `inputs[piece][row]` and `columns[word][vector]`. A piece is one load's words.
<%def name="each_chunk(words)">
<%
    across, down, _ = s.work_group
    items, height, vectors = across * down, s.rows * down, s.panel // 4
    pieces, piece = CHUNK // words.step, words.vector(words.step)
    per_tap = p.k_per_tap // (s.together * words.step)
    count = p.k // s.together
    row_loads, word_loads = ceil_div(height * pieces, items), ceil_div(CHUNK * vectors, items)
    is_padded = any(map(any, window.padding))
%>
## One more than is needed, so that the rows start in different banks.
__local ${piece} inputs[${pieces}][${height + 1}];
__local ${words.vector(4)} columns[${CHUNK}][${vectors + 1}];
const int own_piece = modulo(seat, ${pieces}), own_row = quotient(seat, ${pieces});
const int own_vector = modulo(seat, ${vectors}), own_word = quotient(seat, ${vectors});
__global const ${c.stored(k.storage(k.inputs[1]))} *w = weights + (group * PANELS + panel) * ${count * s.panel} + own_vector * 4;
% for n in range(row_loads):
const int row${n} = min((int)get_group_id(1) * ${height} + own_row + ${n * items // pieces}, M - 1);
${tile.window_start(n)}
% endfor
for (int first = 0; first < ${count}; first += ${CHUNK}) {
    const int piece = first / ${words.step} + own_piece;
    % if is_pointwise:
    const int shift = piece * ${words.step * s.together};
    % else:
    const int tap = quotient(piece, ${per_tap});
    ${tile.tap_offsets()}
    const int shift = (dy * WIDTH + dx) * CHANNELS + modulo(piece, ${per_tap}) * ${words.step * s.together};
    % endif
    % for n in range(row_loads):
    <%
        value = words.input(f"start{n} + shift", words.step)
        if is_padded:
            value = f"(({tile.inside(n)}) ? {value} : ({piece})({words.padding}))"
    %>
    const ${piece} input${n} = ${f"piece < {count // words.step} ? {value} : ({piece})(0)" if count % CHUNK else value};
    % endfor
    % for n in range(word_loads):
    <% word = f"first + own_word + {n * items // vectors}" %>
    <% value = words.weights("w", f"({word}) * {s.panel}") %>
    const ${words.vector(4)} column${n} = ${f"{word} < {count} ? {value} : ({words.vector(4)})(0)" if count % CHUNK else value};
    % endfor
    // The loads above are under way while slower work-items finish with the chunk before.
    barrier(CLK_LOCAL_MEM_FENCE);
    % for n in range(row_loads):
    ${f"if (own_row < {height}) " if height * pieces < items else ""}inputs[own_piece][own_row + ${n * items // pieces}] = input${n};
    % endfor
    % for n in range(word_loads):
    columns[own_word + ${n * items // vectors}][own_vector] = column${n};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    ${caller.body()}
}
</%def>
