<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    heatmaps, boxes = k.inputs
    count, side, _, keypoints = heatmaps.shape
    k.buffer(heatmaps, "heatmaps")
    box = ix.variable("box", count)
    def cell(at):
        return k.load(heatmaps, (box * side * side + ix.variable(at, side * side)) * keypoints + ix.variable("keypoint", keypoints))
%>
// Finds one keypoint of one box, and writes its score, x and y. Pairs are (x, y).
${k.signature}
{
    ${k.sizes(SIDE=side, KEYPOINTS=keypoints)}
    <%grid:each_vector rows="${count * keypoints}" columns="${1}" args="row, column, width">
    const int box = quotient(row, KEYPOINTS), keypoint = modulo(row, KEYPOINTS);
    int hottest = 0;
    float heat = -INFINITY;
    for (int at = 0; at < SIDE * SIDE; ++at) {
        const float value = ${cell("at")};
        hottest = value > heat ? at : hottest;
        heat = fmax(value, heat);
    }
    const int2 centre = (int2)(modulo(hottest, SIDE), quotient(hottest, SIDE));
    float around[3][3];
    for (int i = 0; i < 3; ++i) {
        for (int j = 0; j < 3; ++j) {
            const int2 plain = centre + (int2)(j - 1, i - 1);
            const int2 mirrored = plain < 0 ? 1 : plain >= SIDE ? (int2)(SIDE - 2) : plain;
            const int at = mirrored.y * SIDE + mirrored.x;
            around[i][j] = ${cell("at")};
        }
    }
    const float2 before = (float2)(around[1][0], around[0][1]), after = (float2)(around[1][2], around[2][1]);
    const float2 slope = 0.5f * (after - before), bend = before - 2.0f * around[1][1] + after;
    const float twist = 0.25f * (around[2][2] - around[2][0] - around[0][2] + around[0][0]);
    const float determinant = bend.x * bend.y - twist * twist;
    const bool is_flat = fabs(determinant) < ${k.scalar("tolerance", tolerance)} * (1.0f + bend.x * bend.y);
    float2 move = is_flat ? (float2)(0.0f) : (twist * slope.yx - bend.yx * slope) / determinant;
    move *= ${longest} / fmax(fmax(fabs(move.x), fabs(move.y)), ${longest});
    const float2 gain = move * (slope + 0.5f * (bend * move + twist * move.yx));
    const float4 corners = ${k.load(boxes, box * 4 + ix.lanes(4), 4)};
    const float2 place = (convert_float2(centre) + move + 0.5f) / SIDE * (corners.hi - corners.lo) + corners.lo;
    % for part, value in enumerate(("around[1][1] + gain.x + gain.y", "place.x", "place.y")):
    ${k.store(value, row * 3 + part, 1)}
    % endfor
    </%grid:each_vector>
}
