## Given: `op`, a `Suppress`; the counts of `images` and `classes`; the `count` of boxes in an
## image; the `limit` of chosen boxes; and a schedule with the `items` of a work-group.
<%
    scores, passes = k.inputs[1], ">=" if op.passes_equal else ">"
    threshold = k.scalar("threshold", np.float32(op.threshold))
    most_overlap = k.scalar("most_overlap", np.float32(op.overlap))
    score_at = ix.variable("row", images * classes) * count + ix.variable("i", count)
%>
## An expression: whether entry `a` comes before entry `b`. Ties go to the lower index.
<%def name="beats(a, b)">${a}.x > ${b}.x || (${a}.x == ${b}.x && ${a}.y < ${b}.y)</%def>
## Takes the entry at `start` down to its place in the heap.
<%def name="sift(start)">
int hole = ${start};
const float3 entry = vload3(hole, heap);
for (int child = 2 * hole + 1; child < size; hole = child, child = 2 * hole + 1) {
    const float3 left = vload3(child, heap);
    const float3 right = vload3(min(child + 1, size - 1), heap);
    const bool takes_right = ${beats("right", "left")};
    const float3 better = takes_right ? right : left;
    if (!(${beats("better", "entry")})) break;
    child += takes_right;
    vstore3(better, hole, heap);
}
vstore3(entry, hole, heap);
</%def>
## Declares the `low` and `high` corners and the `area` of a box, each after `name`.
<%def name="box(name, index)">
<% place = ix.variable("image", images) * count + ix.variable(name + "_index", count) %>
const int ${name}_index = ${index};
const float4 ${name} = ${k.load(k.inputs[0], place * 4 + ix.lanes(4), 4)};
const float2 ${name}_low = ${name}.lo < ${name}.hi ? ${name}.lo : ${name}.hi;
const float2 ${name}_high = ${name}.lo < ${name}.hi ? ${name}.hi : ${name}.lo;
const float ${name}_area = (${name}_high.x - ${name}_low.x) * (${name}_high.y - ${name}_low.y);
</%def>
// A work-group chooses the boxes of one image and class. Each work-item keeps its share of them in
// a heap, best on top. An entry is a score, a box, and how many chosen boxes it was held against.
// Only a heap's top is brought up to date, so most boxes are never looked at.
${k.signature}
{
    #pragma OPENCL FP_CONTRACT OFF
    ${k.sizes(CLASSES=classes, COUNT=count, LIMIT=limit)}
    const int row = ${k.group_id(0)};
    const int image = quotient(row, CLASSES);
    const int item = ${k.local_id(0)};
    const int share = (COUNT + ${s.items - 1}) / ${s.items};
    const int first = min(item * share, COUNT);
    __global float *chosen = output + row * (2 * LIMIT + 3 * COUNT);
    __global float *finals = chosen + LIMIT;
    __global float *heap = finals + LIMIT + 3 * first;
    % if s.items > 1:
    __local float2 tops[${s.items}];
    % endif
    // The boxes whose scores pass the threshold make the heap.
    int size = 0;
    for (int i = first; i < min(first + share, COUNT); ++i) {
        const float score = ${k.load(scores, score_at)};
        if (score ${passes} ${threshold}) vstore3((float3)(score, i, 0), size++, heap);
    }
    for (int i = size / 2 - 1; i >= 0; --i) {
        ${sift("i")}
    }
    for (int round = 0; round < LIMIT; ++round) {
        // The top is held against the boxes that were chosen since it was last looked at.
        while (size && heap[2] < round) {
            float3 top = vload3(0, heap);
            bool stays = true;
            ${box("own", "(int)top.y")}
            for (int i = (int)top.z; stays && i < round; ++i) {
                ${box("other", "(int)chosen[i]")}
                const float2 extent = fmin(own_high, other_high) - fmax(own_low, other_low);
                const float2 sides = fmax(extent, 0.0f);
                const float areas = own_area + other_area;
                const float both = isnan(areas) ? 0 : sides.x * sides.y;
                const float overlap = both > 0 ? true_quotient(both, areas - both) : 0;
                stays = overlap ${"<" if op.drops_equal else "<="} ${most_overlap};
                % if op.sigma:
                top.x *= exp(${k.scalar("decay", np.float32(-0.5 / op.sigma))} * overlap * overlap);
                stays &= top.x ${passes} ${threshold};
                % endif
            }
            top.z = round;
            vstore3(stays ? top : vload3(--size, heap), 0, heap);
            ${sift(0)}
        }
        // The best of the work-items' tops is chosen, and leaves its heap.
        const float2 offered = size ? vload2(0, heap) : (float2)(-INFINITY, COUNT);
        float2 best = offered;
        % if s.items > 1:
        tops[item] = offered;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < ${s.items}; ++i) best = ${beats("tops[i]", "best")} ? tops[i] : best;
        % endif
        if (item == 0) {
            chosen[round] = best.y < COUNT ? best.y : -1;
            finals[round] = best.x;
        }
        if (size && best.y == offered.y) {
            vstore3(vload3(--size, heap), 0, heap);
            ${sift(0)}
        }
        % if s.items > 1:
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        % endif
    }
}
