<%namespace name="rows" file="/common/rows.cl.mako"/>
## Declares `staged` as the one row of a GEMV's input. Each work-group computes it for itself, which
## costs less than a launch. `norm` is the `RowStandardization` before it, if that is fused too.
<%def name="stage(length, norm, dtype='float32')">
<% x, is_shared = k.inputs[0], s.items_per_row > 1 %>
% if is_shared:
__local ${c.stored(dtype)} staged[${length}] __attribute__((aligned(64)));
% else:
float staged[${length}] __attribute__((aligned(64)));
% endif
const int item = ${k.local_id(0)};
% if norm:
${rows.statistics(norm, x, ix.Index(), length, np.dtype(np.float32))}
% endif
<%rows:each_element length="${length}" width="${s.width}" args="at, width">
${k.read("element", x, at, width)}
% if norm:
${k.feed("fed", "(element - mean) * factor", at, width)}
% endif
<% value = "fed" if norm else "element" %>
${rows.put(value if dtype == "float32" else c.convert(value, dtype, width), "staged", at, width)}
</%rows:each_element>
% if is_shared:
barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>
