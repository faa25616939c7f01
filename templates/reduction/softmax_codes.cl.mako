<%namespace name="team" file="/common/teams.cl.mako"/>
<%
    x = k.inputs[0]
    k.table("exponentials", exponentials, "exponentials")
%>
// A team of ${s.members} takes the softmax of one row of 8-bit codes, in fixed point.
// exponentials[d] is the exponential of a code that is d below the row's peak, times 2^31.
${k.signature}
{
    <%team:each_row rows="${rows}" args="row">
    <%team:fold name="peak" operation="max" start="${lowest}" dtype="${dtype}" length="${length}" args="at, width">
    ${k.read("term", x, row * length + at, 1)}
    </%team:fold>
    <%team:fold name="total" operation="add" start="${0}" dtype="${np.dtype('int64')}" length="${length}" args="at, width">
    ${k.read("element", x, row * length + at, 1)}
    const long term = rounding_shift(exponentials[(peak - element) & 255], ${headroom});
    </%team:fold>
    const int bits = 64 - clz(total);
    const int share = half_reciprocal(bits > 31 ? total >> (bits - 31) : total << (31 - bits));
    if (is_live) {
        <%team:each_element length="${length}" width="${1}" args="at, width">
        ${k.read("element", x, row * length + at, 1)}
        const int steps = narrowing_shift(high_multiply(share, exponentials[(peak - element) & 255]), bits + ${headroom - 1 - 8});
        ${k.store(f"min(steps, 255) + {lowest}", row * length + at, 1)}
        </%team:each_element>
    }
    </%team:each_row>
}
