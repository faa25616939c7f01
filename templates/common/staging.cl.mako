<%namespace name="reduction" file="/common/rows.cl.mako"/>
## The one row of a GEMV's input, computed by each work-group for itself. That costs less than a
## launch. `norm` is the `RowStandardization` that the row comes from, if that is fused too.
<%def name="stage(length, norm)">
<% x, is_shared = k.inputs[0], s.items_per_row > 1 %>
${"__local " * is_shared}float staged[${length}] __attribute__((aligned(64)));
const int item = ${k.local_id(0)};
% if norm:
${reduction.statistics(norm, x, ix.Index(), length, np.dtype(np.float32))}
% endif
<%reduction:each_element length="${length}" width="${s.width}" args="at, width">
${k.read("element", x, at, width)}
${k.feed("fed", "(element - mean) * factor", at, width) if norm else ""}
<% value, place = "fed" if norm else "element", at.at_lane(0).render(k.size) %>
${f"vstore{width}({value}, 0, staged + {place})" if width > 1 else f"staged[{place}] = {value}"};
</%reduction:each_element>
${"barrier(CLK_LOCAL_MEM_FENCE);" * is_shared}
</%def>
