## The loader that brings a work-group's operands through local memory, a chunk of words at a time.
## A *piece* is the words of the input that one load brings. The kernel declares its `seat` in the
## work-group. Given: the names of windows.cl.mako.
<%! from gpuacc.backends.opencl.compiler.families.gemm.gpu import CHUNK %>
<%namespace name="windows" file="/convolution/windows.cl.mako"/>

## An expression for one staged `word` of the weights of one `vector` of columns.
<%def name="column(word, vector)">\
columns[quotient(${word}, 4)][modulo(${word}, 4) * ${s.panel // 4} + ${vector}]\
</%def>

## Runs the caller's body for each chunk, which it finds in `inputs[piece][row]` and by `column`.
<%def name="each_chunk(words)">
<%
    across, down, _ = s.work_group
    items, height, vectors = across * down, s.rows * down, s.panel // 4
    pieces, count = CHUNK // words.step, p.k // s.together
    # The rows and the words that a work-item loads, counted from its own.
    rows, lines = range(0, height, items // pieces), range(0, CHUNK, items // vectors)
%>
## Two more than are needed, so that the pieces start in different banks.
__local ${words.vector(words.step)} inputs[${pieces}][${height + 2}];
__local ${words.vector(4)} columns[${CHUNK // 4}][${4 * vectors + 2}];
const int own_piece = modulo(seat, ${pieces});
const int own_row = quotient(seat, ${pieces});
const int own_vector = modulo(seat, ${vectors});
const int own_word = quotient(seat, ${vectors});
__global const ${c.stored(k.storage(k.inputs[1]))} *w =
    weights + (group * PANELS + panel) * ${count * s.panel} + own_vector * 4;
% for n in rows:
const int row${n} = min((int)${k.group_id(1)} * ${height} + own_row + ${n}, M - 1);
${windows.start(n)}
${words.vector(words.step)} input${n};
% endfor
% for n in lines:
${words.vector(4)} column${n};
% endfor
${load(words, "0", rows, lines)}
for (int next = ${CHUNK}; next < ${count + CHUNK}; next += ${CHUNK}) {
    barrier(CLK_LOCAL_MEM_FENCE);
    % for n in rows:
    % if height * pieces < items:
    if (own_row < ${height})
    % endif
    inputs[own_piece][own_row + ${n}] = input${n};
    % endfor
    % for n in lines:
    ${column("own_word + %d" % n, "own_vector")} = column${n};
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    // The next chunk is on its way while this one is multiplied.
    if (next < ${count}) ${load(words, "next", rows, lines)}
    ${caller.body()}
}
</%def>

## Loads the work-item's share of the chunk that starts at word `first`. Past the end, it is zeros.
<%def name="load(words, first, rows, lines)">\
<%
    count, piece = p.k // s.together, words.vector(words.step)
    channels = words.step * s.together
    has_spare_words = count % CHUNK != 0
%>\
{
    const int piece = quotient(${first}, ${words.step}) + own_piece;
    % if is_pointwise:
    const int shift = piece * ${channels};
    % else:
    const int tap = quotient(piece, ${p.k_per_tap // channels});
    ${windows.tap_offsets()}
    const int shift =
        (dy * WIDTH + dx) * CHANNELS + modulo(piece, ${p.k_per_tap // channels}) * ${channels};
    % endif
    % for n in rows:
    input${n} =
    % if has_spare_words:
        !(piece < ${count // words.step}) ? (${piece})(0) :
    % endif
    % if is_padded:
        !${windows.inside(n)} ? (${piece})(${words.padding}) :
    % endif
        ${words.input("start%d + shift" % n, words.step)};
    % endfor
    % for n in lines:
    {
        const int word = ${first} + own_word + ${n};
        column${n} =
        % if has_spare_words:
            !(word < ${count}) ? (${words.vector(4)})(0) :
        % endif
            ${words.weights("w", "word * %d" % s.panel)};
    }
    % endfor
}
</%def>
