#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <drover/sweep/detail/report/charts.hpp>
#include <drover/sweep/detail/report/summary.hpp>
#include <drover/sweep/detail/report/table.hpp>

// report.html: one file that fetches nothing. Its script only sorts and highlights.
namespace drover::detail::trials {

inline constexpr std::string_view report_head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5d6877; --line: #dfe3e9; --page: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --soft: #9aa5b4; --line: #323a46; --page: #14181e } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 1120px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em } h2 { font-size: 1.15em; margin-top: 2em } p { margin: .3em 0 }
.scroll { max-height: 27em; overflow: auto; border: 1px solid var(--line) }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: left; white-space: nowrap; max-width: 15em;
  overflow: hidden; text-overflow: ellipsis; border-bottom: 1px solid var(--line) }
th { position: sticky; top: 0; background: var(--page); cursor: pointer }
.n { text-align: right } tr.on { background: var(--line) }
tr.top td:first-child { box-shadow: inset 5px 0 var(--c) }
.charts { display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
figure { margin: 0; max-width: 700px } svg { width: 100%; display: block } figcaption, .key { color: var(--soft) }
text { font-size: 12px; fill: var(--soft) } .x { text-anchor: middle }
.y { text-anchor: end; dominant-baseline: middle } .grid { stroke: var(--line) }
.pause { stroke: var(--ink); stroke-dasharray: 3 }
.c0 { --c: #0072b2 } .c1 { --c: #e69f00 } .c2 { --c: #009e73 } .c3 { --c: #cc79a7 }
.c4 { --c: #56b4e9 } .rest { --c: #8a94a3 } svg .rest { opacity: .4 }
polyline { fill: none; stroke: var(--c); stroke-linejoin: round } polyline.top { stroke-width: 2.2 }
circle, rect { fill: var(--c) } svg .on { --c: var(--ink); opacity: 1; stroke-width: 3 }
.completed { --c: #2f8f6b } .pruned { --c: #a9b4c2 } .diverged { --c: #9a62c7 }
.failed { --c: #d6402f } .unfinished { --c: #e6b13c }
rect.retry { stroke: var(--ink); stroke-width: 1 }
.key span::before { content: ""; display: inline-block; width: .8em; height: .8em;
  margin: 0 .3em 0 1em; background: var(--c) } .key span:first-child::before { margin-left: 0 }
.key .retry::before { outline: 1px solid var(--ink) }
pre { overflow: auto; font-size: 13px; border-left: 3px solid #d6402f; padding-left: 1em }
</style>
)";

inline constexpr std::string_view report_script = R"(<script>
let lit = [];
addEventListener('mouseover', event => {
  const trial = event.target.closest('[data-trial]')?.dataset.trial;
  lit.forEach(mark => mark.classList.remove('on'));
  lit = trial ? document.querySelectorAll(`[data-trial="${trial}"]`) : [];
  lit.forEach(mark => mark.classList.add('on'));
});
document.querySelectorAll('th').forEach((head, i) => head.onclick = () => {
  const sign = head.sign = -(head.sign ?? -1), body = document.querySelector('tbody');
  const text = row => row.cells[i].textContent;
  body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) ||
    sign * (text(a) - text(b) || text(a).localeCompare(text(b)))));
});
</script></html>
)";

inline std::string leaderboard(const results_table& table, const charts& drawings) {
  const auto used = [](const column& each) {
    return !std::ranges::all_of(each.cells, [](const json& cell) { return cell.is_null(); });
  };
  std::string head;
  std::vector<std::string> rows(table.trials().size());
  for (const column& each : table.columns()) {
    if (!used(each)) continue;
    const bool numeric = std::ranges::any_of(each.cells, [](auto& v) { return v.is_number(); });
    const char* const style = numeric ? " class=\"n\">" : ">";
    head += concat("<th", style, escaped(each.name), "</th>");
    for (std::size_t row = 0; row != rows.size(); ++row) {
      const json& cell = each.cells[row];
      const std::string text =
          cell.is_number_float() ? short_number(cell.get<double>(), 6) : leaf_text(cell);
      rows[row] += "<td" + (text.size() > 30 ? " title=\"" + escaped(text) + '"' : "") + style +
                   escaped(text) + "</td>";
    }
  }
  std::string html = "<div class=\"scroll\"><table><thead><tr>" + head + "</tr></thead><tbody>\n";
  for (std::size_t row = 0; row != rows.size(); ++row) {
    html += concat("<tr ", drawings.tag(row), '>', rows[row], "</tr>\n");
  }
  return html + "</tbody></table></div>\n";
}

inline std::string report_html(const history& known, const results_table& table,
                               const std::string& title, const std::string& summary) {
  const charts drawings(known, table);
  std::string html =
      concat(report_head, "<title>", escaped(title), "</title><h1>", escaped(title), "</h1>\n");
  for (const std::string_view line : split(summary, "\n")) {
    html += concat("<p>", escaped(std::string(line)), "</p>\n");
  }
  const auto section = [&](const char* heading, const char* style, const std::string& body) {
    if (body.empty()) return;
    html += concat("<h2>", heading, "</h2><div class=\"", style, "\">\n", body, "</div>\n");
  };
  section("Leaderboard", "board", leaderboard(table, drawings));

  std::string curves;
  for (const std::string& metric : metric_names(known)) curves += drawings.curves(metric);
  section("Learning curves", "charts", curves);

  std::string scatters;
  for (const column& each : table.columns()) {
    if (each.kind == column_kind::parameter) scatters += drawings.scatter(each);
  }
  section("Parameters", "charts", scatters);

  std::string timeline = drawings.timeline();
  if (!timeline.empty()) {
    timeline += "<p class=\"key\">";
    for (const char* kind : {"completed", "pruned", "diverged", "failed", "unfinished", "retry"}) {
      timeline += concat("<span class=\"", kind, "\">", kind, "</span>");
    }
    timeline += " &middot; A dashed line stands for a time when nothing ran.</p>\n";
  }
  section("Timeline", "lanes", timeline);

  std::string failures;
  for (const std::size_t number : table.trials()) {
    if (known.status(number) != trial_status::failed) continue;
    const std::string& text = known[number].end->error;
    failures +=
        concat("<details><summary>Trial ", number, ": ", escaped(clipped(first_line(text), 120)),
               "</summary><pre>", escaped(text), "</pre></details>\n");
  }
  section("Failures", "scroll", failures);
  return html += report_script;
}

}  // namespace drover::detail::trials
