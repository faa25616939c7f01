<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="gpu" file="/convolution/gpu_tile.cl.mako"/>
<%
    words = Words(k, s)
    count = p.k_per_tap // s.together
    tail = count % CHUNK
%>
## Each lane loads one of `length` words from `first`, for each row. All then multiply them all.
<%def name="share(words, length, inside)">
% for i in range(s.rows):
<% value = words.input(f"start{i} + shift + (first + {'lane' if length == CHUNK else f'min(lane, {length - 1})'}) * {s.together}", 1) %>
const ${words.type} own${i} = ${f"inside{i} ? {value} : ({words.type})({words.padding})" if inside else value};
% endfor
% for offset in range(0, length, words.step):
{
    % for i in range(s.rows):
    const ${words.vector(words.step)} x${i} = (${words.vector(words.step)})(${", ".join(f"sub_group_broadcast(own{i}, {offset + n})" for n in range(words.step))});
    % endfor
    ${gpu.multiply(words, words.step, lambda n, j: words.weights("w", f"first * {s.panel} + {(offset + n) * s.panel + j * CHUNK * 4}"))}
}
% endfor
</%def>
// A sub-group of ${CHUNK} computes ${s.rows} pixel(s) by ${s.panel} filters, and loads each of their inputs once.
// Images are NHWC. Weights are [group][panel][tap][word][${s.panel} filters], and a word is ${s.together} channel(s).
__attribute__((intel_reqd_sub_group_size(${CHUNK})))
${k.signature}
{
    ${tile.sizes()}
    const int panel = get_group_id(0), group = get_group_id(2), lane = get_sub_group_local_id();
    const int first_row = min((int)(get_group_id(1) * ${s.work_group[1]} + get_sub_group_id()) * ${s.rows}, M);
    ${tile.start(may_overshoot=True)}
    ${gpu.clear_totals(words)}
    <%tile:each_tap args="inside">
    __global const ${c.stored(k.storage(k.inputs[1]))} *w = weights + ((group * PANELS + panel) * ${p.taps} + tap) * ${count * s.panel} + lane * 4;
    % for i in range(s.rows) if inside else ():
    const bool inside${i} = ${inside[i]};
    % endfor
    for (int first = 0; first < ${count - tail}; first += ${CHUNK}) {
        ${share(words, CHUNK, inside)}
    }
    % if tail:
    const int first = ${count - tail};
    ${share(words, tail, inside)}
    % endif
    </%tile:each_tap>
    ${gpu.subtract_totals(words)}
    const int first_vector = panel * ${CHUNK * s.vectors} + lane;
    ${tile.store(CHUNK, unroll=True)}
}
