## Given: the names of windows.cl.mako; a `CpuTiles` schedule; and for a GEMV the `norm` before it,
## if that is fused.
<%namespace name="windows" file="/convolution/windows.cl.mako"/>
<%namespace name="tile" file="/convolution/cpu_tile.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    assert s.together == 1 and not s.gathers
    x, weights = k.inputs[-2:]
    is_staged = k.is_fused(x)
    if not is_staged:
        k.buffer(x, "input")
    k.buffer(weights, "weights")
    if is_padded:
        windows.declare_zeros()
    vector, stored = c.register(sum_dtype, s.width), k.storage(weights)
    down, across = s.block
    is_gemv = not k.varies(p.m) and p.m == 1
%>
## Adds one tap to the sums. It lies `shift` elements after each window's start.
<%def name="add_tap()">
% for i in range(0 if is_staged else s.rows):
__global const ${c.stored(k.storage(x))} *pixel${i} =
% if is_padded:
    ${windows.inside(i)} ? input + (start${i} + shift) : zeros;
% else:
    input + (start${i} + shift);
% endif
% endfor
for (int channel = 0; channel < K_PER_TAP; ++channel, w += ${s.panel}) {
    % if s.fetches_ahead:
    fetch_ahead(w + ${p.taps * s.panel} * K_PER_TAP, share);
    % elif is_gemv:
    ${tile.fetch_lines("w", 4096, s.panel * stored.itemsize)}
    % endif
    % for j in range(s.vectors):
    const ${vector} w${j} = ${c.load(stored, "w", str(j * s.width), s.width, True)};
    % endfor
    % for i, pixel in enumerate(c.names("pixel", s.rows)):
    % if is_staged:
    const ${vector} x${i} = (${vector})(staged[channel]);
    % else:
    const ${vector} x${i} = (${vector})(${k.centred(c.load(k.storage(x), pixel, "channel"), zero)});
    % endif
    % for j in range(s.vectors):
    sum${i}_${j} += x${i} * w${j};
    % endfor
    % endfor
}
</%def>
// A work-item computes a block of tiles, each ${s.rows} pixel(s) by ${s.panel} filters in
// registers. Images are NHWC. Weights are [group][panel][tap][channel][${s.panel} filters], read
// front to back.
${k.signature}
{
    ${windows.sizes()}
    % if is_staged:
    ${staging.stage(p.k, norm)}
    % endif
    ${k.sizes(BLOCK_PANELS=across, BLOCK_ROWS=down * s.rows)}
    const int group = ${k.global_id(2)};
    const int first_panel = ${k.global_id(1)} * BLOCK_PANELS;
    const int block_row = ${k.global_id(0)} * BLOCK_ROWS;
    const int end_row = min(block_row + BLOCK_ROWS, M);
    for (int first_row = block_row; first_row < end_row; first_row += ${s.rows}) {
        for (int panel = first_panel; panel < min(first_panel + BLOCK_PANELS, PANELS); ++panel) {
            ${windows.clear_sums()}
            % for i in range(s.rows):
            % if k.divides(s.rows, p.m):
            const int row${i} = first_row + ${i};
            % else:
            const int row${i} = min(first_row + ${i}, M - 1);
            % endif
            ${windows.start(i)}
            % endfor
            __global const ${c.stored(stored)} *w =
                weights + (group * PANELS + panel) * ${p.taps * s.panel} * K_PER_TAP;
            % if s.fetches_ahead:
            // Each of the first tiles prefetches one cache line of every channel of the next panel.
            const int tile_number = quotient(first_row - block_row, ${s.rows});
            const int share = min(tile_number, ${s.vectors - 1}) * 64;
            % endif
            % if is_pointwise:
            const int shift = 0;
            ${add_tap()}
            % else:
            for (int tap = 0; tap < ${p.taps}; ++tap) {
                ${windows.tap_offsets()}
                const int shift = (dy * WIDTH + dx) * CHANNELS;
                ${add_tap()}
            }
            % endif
            const int first_vector = panel * ${s.vectors};
            ${tile.store()}
        }
    }
}
