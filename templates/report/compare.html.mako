<%
    culprit, rows = result.culprit, result.layers
%>\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${"Agrees" if result.ok else "Differs"}: ${title}</title>
<style>
:root {
  color-scheme: light dark;
  --page: #fff; --panel: #f5f6f8; --text: #1b1f24; --faint: #59636e; --line: #d8dde3;
  --good: #116932; --bad: #b3261e; --bad-panel: #fdecea; --whole: #1f63c6; --alone: #b85c00;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151a; --panel: #1c2128; --text: #e6e9ee; --faint: #9ba5b1; --line: #323a44;
    --good: #62cf85; --bad: #ff8f87; --bad-panel: #3a1c1b; --whole: #6cacff; --alone: #f2a950;
  }
}
body {
  font: 15px/1.5 system-ui, sans-serif; background: var(--page); color: var(--text);
  max-width: 1180px; margin: 0 auto; padding: 24px 20px 60px;
}
h1 { font-size: 26px; margin: 0; }
h2 { font-size: 18px; margin: 32px 0 4px; }
p { margin: 6px 0; }
h1, p { overflow-wrap: anywhere; }
a { color: inherit; }
pre { background: var(--panel); padding: 12px; border-radius: 6px; overflow: auto; font-size: 13px; }
.verdict { background: var(--panel); border-left: 5px solid; border-radius: 6px; padding: 14px 18px; }
.verdict p, .verdict pre { color: var(--text); }
.verdict pre { background: var(--page); margin: 6px 0; max-height: 12em; }
.good { color: var(--good); }
.bad { color: var(--bad); }
.faint, small { color: var(--faint); }
.whole { color: var(--whole); }
.alone { color: var(--alone); }
.scroll { overflow-x: auto; }
svg { width: 100%; min-width: 640px; }
svg text { fill: var(--faint); font-size: 12px; }
svg line { stroke: var(--line); }
svg line.limit { stroke: var(--faint); stroke-dasharray: 5 4; }
svg line.culprit { stroke: var(--bad); stroke-width: 1.5; }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2; }
svg circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 8px; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap; }
.text { text-align: left; }
th[colspan] { text-align: center; }
td.name { white-space: normal; overflow-wrap: anywhere; min-width: 240px; }
tr.fault { background: var(--bad-panel); }
tr:target { outline: 2px solid var(--whole); }
</style>

<section class="verdict ${'good' if result.ok else 'bad'}">
<h1>${"All layers agree" if result.ok else "The results differ"}</h1>
<p>${title}: ${result.verdict}</p>
% if culprit:
<p><b><a href="#layer${rows.index(culprit) + 1}">First culprit</a>:</b> ${culprit.describe()}</p>
% endif
% if advice:
<p>With these layers kept in float32, the comparison passes:</p>
<pre>${" \\\n".join(advice)}</pre>
% endif
</section>
% for note in notes:
<p class="faint">${note}</p>
% endfor

<h2>Error by depth</h2>
<p class="faint">Relative L2 error.
<b class="alone">● Alone</b> is what a kernel makes of the reference's inputs.
<b class="whole">━ End to end</b> includes what it inherits. The dashed line is the outputs' limit.</p>
<div class="scroll">
<svg viewBox="0 0 ${chart.width} ${chart.bottom + 28}" role="img" aria-label="Relative error of each layer">
% for label, y in chart.ticks.items():
<line x1="${chart.left}" x2="${chart.right}" y1="${y}" y2="${y}"/>
<text x="${chart.left - 8}" y="${y + 4}" text-anchor="end">${label}</text>
% endfor
% for depth in range(0, len(rows), -(-chart.count // 16)):
<text x="${chart.x(depth)}" y="${chart.bottom + 22}" text-anchor="middle">${depth + 1}</text>
% endfor
<line class="limit" x1="${chart.left}" x2="${chart.right}" y1="${chart.y(result.output_limit)}" y2="${chart.y(result.output_limit)}"/>
% if culprit:
<line class="culprit" x1="${chart.x(rows.index(culprit))}" x2="${chart.x(rows.index(culprit))}" y1="${chart.top}" y2="${chart.bottom}"/>
% endif
<polyline class="whole" points="${' '.join(f'{chart.x(i)},{chart.y(row.end_to_end.relative_l2)}' for i, row in enumerate(rows))}"/>
% for depth, row in enumerate(rows):
<a href="#layer${depth + 1}"><title>${row.name}: ${figure(row.alone.relative_l2)} alone, ${figure(row.end_to_end.relative_l2)} end to end</title>
<circle class="${'alone' if row.ok else 'bad'}" cx="${chart.x(depth)}" cy="${chart.y(row.alone.relative_l2)}" r="${3.5 if row.ok else 6}"/></a>
% endfor
</svg>
</div>

<h2>Outputs</h2>
<div class="scroll"><table>
<tr><th class="text">Output<th>Max error<th>Rel. L2<th>Limit<th>Cosine<th>Steps<th>NaN<th>Inf<th>Worst at
% for name, d in result.outputs.items():
<tr class="${'' if d.is_within(result.output_limit) else 'fault'}"><td class="text name">${name}
<td>${figure(d.max_abs)}<td>${figure(d.relative_l2)}<td>${figure(result.output_limit)}<td>${f"{d.cosine:.6f}"}
<td>${"-" if d.steps is None else d.steps}<td>${d.nans}<td>${d.infinities}<td>${list(d.worst)}
% endfor
</table></div>

<h2>Layers</h2>
<div class="scroll"><table>
<tr><th colspan="3"><th colspan="7" class="alone">Alone<th colspan="2" class="whole">End to end
<tr><th>#<th class="text">Layer<th class="text">Result
<th>Max error<th>Rel. L2<th>Cosine<th>Steps<th>NaN<th>Inf<th>Worst at
<th>Max error<th>Rel. L2
% for depth, row in enumerate(rows, 1):
<% d, whole = row.alone, row.end_to_end %>\
<tr id="layer${depth}" class="${'' if row.ok else 'fault'}"><td>${depth}
<td class="text name">${row.name}<br><small>${row.kind}, ${row.type}\
% if len(row.layers) > 1:
, with ${", ".join(name for name in row.layers if name != row.name)}\
% endif
</small>
<td class="text ${'good' if row.status is Status.OK else 'faint' if row.ok else 'bad'}">${row.status}
<td>${figure(d.max_abs)}<td>${figure(d.relative_l2)}<td>${f"{d.cosine:.6f}"}<td>${"-" if d.steps is None else d.steps}
<td>${d.nans}<td>${d.infinities}<td>${list(d.worst) if d.max_abs else "-"}
<td>${figure(whole.max_abs)}<td>${figure(whole.relative_l2)}
% endfor
</table></div>

% if result.culprit_source:
<h2>The culprit's kernel</h2>
<pre><code>${result.culprit_source}</code></pre>
% endif
</html>
