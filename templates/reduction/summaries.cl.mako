## How a piece of pixels is summarized. Given: the `summary`, a `PieceSummaries`; and its `dtype`.

## Declares `mean`, and the `spread` of squared deviations from it, of `count` values in each lane.
## The caller's body declares `element` for pixel `i`. If the summary merges channels, both are
## scalars for all the lanes together.
<%def name="moments(width)">
<%
    vector, scalar = c.register(dtype, width), c.register(dtype)
    assert summary.merged in (1, width)
%>
// Deviations from the mean of four samples are small, so little is lost when their squares cancel.
% for n in range(4):
${vector} sample${n};
{
    const int i = quotient(${n} * count, 4);
    ${caller.body()}
    sample${n} = element * ${c.literal(0.25, dtype)};
}
% endfor
const ${vector} origin = (sample0 + sample1) + (sample2 + sample3);
${vector} total = 0;
${vector} squares = 0;
for (int i = 0; i < count; ++i) {
    ${caller.body()}
    const ${vector} deviation = element - origin;
    total += deviation;
    squares += deviation * deviation;
}
const ${vector} shift = total / (${scalar})count;
% if summary.merged == 1:
const ${vector} mean = origin + shift;
const ${vector} spread = squares - total * shift;
% else:
const ${vector} offsets = origin - origin.s0 + shift;
const ${scalar} offset = dot(offsets, (${vector})(${c.literal(1 / width, dtype)}));
const ${vector} apart = offsets - offset;
const ${vector} spreads = squares - total * shift + apart * apart * (${scalar})count;
const ${scalar} mean = origin.s0 + offset;
const ${scalar} spread = dot(spreads, (${vector})(1));
% endif
</%def>
