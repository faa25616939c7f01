<%namespace name="tile" file="/convolution/tile.cl.mako"/>
<%namespace name="staging" file="/common/staging.cl.mako"/>
<%
    x, weights = k.inputs[-2:]
    stages = k.is_fused(x)
    stages or k.buffer(x, "input"), k.buffer(weights, "weights")
    vector = c.register(sum_dtype, s.width)
    centre = f" - {k.scalar('input_zero', zero)}" if x.info.quantization else ""
    down, across = s.block
    # A GEMV reads each weight once, and the processor's own fetching stops at the end of each page.
    is_streamed = not k.varies(p.m) and p.m == 1
    if any(map(any, window.padding)):
        k.table("zeros", np.full(max(p.k_per_tap, 2), zero, k.storage(x)), "zeros")
%>
// A work-item computes a block of tiles, each of ${s.rows} pixel(s) by ${s.panel} filters held in registers.
// Images are NHWC. Weights are [group][panel][tap][channel][${s.panel} filters], read front to back.
${k.signature}
{
    ${tile.sizes()}
    ${staging.stage(p.k, norm) if stages else ""}
    const int group = ${k.global_id(2)};
    const int first_panel = ${k.global_id(1)} * ${k.size(across)}, block_row = ${k.global_id(0)} * ${k.size(down * s.rows)};
    for (int first_row = block_row; first_row < min(block_row + ${k.size(down * s.rows)}, M); first_row += ${s.rows}) {
        for (int panel = first_panel; panel < min(first_panel + ${k.size(across)}, PANELS); ++panel) {
            ${tile.start()}
            __global const ${c.stored(k.storage(weights))} *w = weights + (group * PANELS + panel) * ${p.taps * s.panel} * K_PER_TAP;
            % if s.fetches_ahead:
            // Each of the first tiles fetches one cache line of every step of the next panel.
            const int share = min(quotient(first_row - block_row, ${s.rows}), ${s.vectors - 1}) * 64;
            % endif
            <%tile:each_tap args="inside">
            % for i in range(0 if stages else s.rows):
            ## Padding reads a row of zeros, which keeps branches out of the inner loop.
            <% pixel = f"input + (start{i} + shift)" %>
            __global const ${c.stored(k.storage(x))} *pixel${i} = ${f"({inside[i]}) ? {pixel} : zeros" if inside else pixel};
            % endfor
            for (int channel = 0; channel < K_PER_TAP; ++channel, w += ${s.panel}) {
                % if s.fetches_ahead:
                fetch_ahead(w + ${p.taps * s.panel} * K_PER_TAP, share);
                % elif is_streamed:
                ${" ".join(f"fetch_ahead(w, {4096 + at});" for at in range(0, s.panel * k.storage(weights).itemsize, 64))}
                % endif
                % for j in range(s.vectors):
                const ${vector} w${j} = ${c.load(k.storage(weights), "w", str(j * s.width), s.width, True)};
                % endfor
                % for i in range(s.rows):
                const ${vector} x${i} = (${vector})(${"staged[channel]" if stages else c.load(k.storage(x), f"pixel{i}", "channel") + centre});
                ${" ".join(f"sum{i}_{j} += x{i} * w{j};" for j in range(s.vectors))}
                % endfor
            }
            </%tile:each_tap>
            const int first_vector = panel * ${s.vectors};
            ${tile.store(1, unroll=False)}
        }
    }
}
