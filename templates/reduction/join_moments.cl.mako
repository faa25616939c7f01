## Given: `join`, a `JoinMoments`; the `rows` of groups of all images; the `own` columns that a
## group has in each summary; their `dtype`; and a `RowGroups` schedule.
<%namespace name="reduction" file="/common/rows.cl.mako"/>
<%
    x, scalar, members = k.inputs[0], c.register(dtype), join.layer.members
    batch, pieces, _, columns = x.shape
    groups, length = columns // own, pieces * own
    image, group = ix.variable("image", batch), ix.variable("group", groups)
    first = image * (pieces * 2 * columns) + group * own
    result = (image * 2 * groups + group) * members + ix.variable("member", members)

    def place(at):
        return first + at // own * (2 * columns) + at % own
%>
## Declares `count`, the number of values that summary `at` of the group stands for.
<%def name="values_in(at)">
const int start = (${k.first(at // own)}) * ${join.pieces.piece};
const ${scalar} count = min(PIXELS - start, ${join.pieces.piece}) * ${join.pieces.merged};
</%def>
// ${s.items_per_row} work-item(s) join the moments of all pieces of one group of one image, and
// give each of its channels the mean and the reciprocal of the standard deviation.
// Summaries are [image][piece][2][column], and the result is [image][2][channel].
${k.signature}
{
    ${k.sizes(PIXELS=join.pixels, GROUPS=groups)}
    const ${scalar} values = (${scalar})PIXELS * ${members};
    <%reduction:each_row rows="${rows}" args="row">
    const int image = quotient(row, GROUPS);
    const int group = modulo(row, GROUPS);
    // Equal values must have just that mean, or the factor would magnify the difference.
    const ${scalar} origin = PIXELS > 0 ? ${k.load(x, first)} : 0;
    <%call expr="reduction.reduce('total', 'add', 0, dtype, length)" args="at, width">
    ${values_in(at)}
    const ${scalar} term = (${k.load(x, place(at))} - origin) * count;
    </%call>
    const ${scalar} mean = origin + total / values;
    <%call expr="reduction.reduce('spread', 'add', 0, dtype, length)" args="at, width">
    ${values_in(at)}
    const ${scalar} apart = ${k.load(x, place(at))} - mean;
    const ${scalar} term = ${k.load(x, place(at) + columns)} + apart * apart * count;
    </%call>
    const ${scalar} factor = 1 / sqrt(spread / values + ${c.literal(join.layer.epsilon, dtype)});
    for (int member = item; is_live && member < ${members}; member += ${s.items_per_row}) {
        ${k.store("mean", result, 1)}
        ${k.store("factor", result + groups * members, 1)}
    }
    </%reduction:each_row>
}
