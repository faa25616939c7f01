## Given: the `tolerance` below which the heat is flat, the `longest` move from the hottest cell,
## and a `Grid` schedule. Heatmaps are [box][y][x][keypoint].
<%namespace name="grid" file="/common/grid.cl.mako"/>
<%
    heatmaps, boxes = k.inputs
    count, side, _, keypoints = heatmaps.shape
    k.buffer(heatmaps, "heatmaps")
    box = ix.variable("box", count)
    cell = box * side * side + ix.variable("at", side * side)
    heat_at = k.load(heatmaps, cell * keypoints + ix.variable("keypoint", keypoints))
%>
// Finds one keypoint of one box, and writes its score, x and y. Pairs are (x, y).
${k.signature}
{
    ${k.sizes(SIDE=side, KEYPOINTS=keypoints)}
    <%grid:each_vector rows="${count * keypoints}" columns="${1}" args="row, column, width">
    const int box = quotient(row, KEYPOINTS);
    const int keypoint = modulo(row, KEYPOINTS);
    // The hottest cell, and its neighbours, which are mirrored at an edge.
    int hottest = 0;
    float heat = -INFINITY;
    for (int at = 0; at < SIDE * SIDE; ++at) {
        const float value = ${heat_at};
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
            around[i][j] = ${heat_at};
        }
    }
    // One move of Newton's method, to the top of the quadratic through those cells.
    const float2 before = (float2)(around[1][0], around[0][1]);
    const float2 after = (float2)(around[1][2], around[2][1]);
    const float2 slope = 0.5f * (after - before);
    const float2 bend = before - 2.0f * around[1][1] + after;
    const float twist = 0.25f * (around[2][2] - around[2][0] - around[0][2] + around[0][0]);
    const float determinant = bend.x * bend.y - twist * twist;
    const float least = ${k.scalar("tolerance", tolerance)} * (1.0f + bend.x * bend.y);
    const bool is_flat = fabs(determinant) < least;
    float2 move = is_flat ? (float2)(0.0f) : (twist * slope.yx - bend.yx * slope) / determinant;
    move *= ${longest} / fmax(fmax(fabs(move.x), fabs(move.y)), ${longest});
    const float2 gain = move * (slope + 0.5f * (bend * move + twist * move.yx));
    const float4 corners = ${k.load(boxes, box * 4 + ix.lanes(4), 4)};
    const float2 in_box = (convert_float2(centre) + move + 0.5f) / SIDE;
    const float2 place = in_box * (corners.hi - corners.lo) + corners.lo;
    ${k.store("around[1][1] + gain.x + gain.y", row * 3, 1)}
    ${k.store("place.x", row * 3 + 1, 1)}
    ${k.store("place.y", row * 3 + 2, 1)}
    </%grid:each_vector>
}
