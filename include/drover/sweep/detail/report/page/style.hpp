#pragma once

#include <string_view>

namespace drover::detail::trials {

/// The page's style sheet.
inline constexpr std::string_view page_style = R"css(
:root {
  color-scheme: light dark;
  --ink: #1c2430;
  --soft: #5d6877;
  --line: #e2e6eb;
  --wash: #f3f5f8;
  --page: #fff;
  --accent: #0072b2;
}
@media (prefers-color-scheme: dark) {
  :root {
    --ink: #e4e8ee;
    --soft: #9aa5b4;
    --line: #323a46;
    --wash: #1d232c;
    --page: #14181e;
    --accent: #56b4e9;
  }
}

html { overflow-y: scroll }
body {
  max-width: 1320px;
  margin: 1.5em auto 4em;
  padding: 0 1.5em;
  font: 14px/1.5 system-ui, sans-serif;
  color: var(--ink);
  background: var(--page);
  overflow-wrap: anywhere;
}
header { display: flex; flex-wrap: wrap; gap: 0 1em; align-items: baseline }
h1 { margin: 0; font-size: 1.7em }
h2 { margin: 1.6em 0 .5em; font-size: 1.15em }
section:has(> div:empty) { display: none }
#summary { margin: .5em 0 1em; white-space: pre-wrap }
#activity, #count, .note { color: var(--soft) }
#activity.live { color: #2f8f6b; font-weight: 600 }
#activity.stale { color: #d6402f; font-weight: 600 }
.note { grid-column: 1 / -1; margin: .4em 0 0; font-size: 13px }

/* Controls */
nav {
  position: sticky;
  top: 0;
  z-index: 2;
  display: flex;
  gap: 1em;
  align-items: center;
  padding: .5em 0;
  background: var(--page);
  border-bottom: 1px solid var(--line);
}
#statuses { display: flex; flex: 1; flex-wrap: wrap; gap: .4em }
button {
  padding: .15em .8em;
  font: inherit;
  color: inherit;
  background: var(--wash);
  border: 1px solid var(--line);
  border-radius: 1em;
  cursor: pointer;
}
button:disabled { opacity: .45; cursor: default }
button[aria-pressed=false] { opacity: .5; background: none; text-decoration: line-through }
#more { margin-top: .5em }
#tip {
  position: fixed;
  z-index: 3;
  max-width: 28em;
  padding: .4em .7em;
  font-size: 12px;
  white-space: pre-line;
  color: var(--page);
  background: var(--ink);
  border-radius: 4px;
  pointer-events: none;
}

/* The colours of the best five, and of the statuses */
.c0 { --c: #0072b2 }
.c1 { --c: #e69f00 }
.c2 { --c: #009e73 }
.c3 { --c: #cc79a7 }
.c4 { --c: #56b4e9 }
.rest { --c: #8a94a3 }
.rest.good { --c: #7e62b8 }
.completed { --c: #2f8f6b }
.continued { --c: #8cc7ae }
.pruned { --c: #a9b4c2 }
.diverged { --c: #9a62c7 }
.failed { --c: #d6402f }
.unfinished { --c: #e6b13c }
.waiting { --c: var(--line) }
.swatch::before {
  content: "";
  display: inline-block;
  width: .7em;
  height: .7em;
  margin-right: .45em;
  background: var(--c);
  border-radius: 50%;
}
.note .swatch { margin-right: 1.2em }

/* The leaderboard */
#scroll { max-height: 26.5em; overflow: auto; border: 1px solid var(--line); border-radius: 4px }
table { width: 100%; font-size: 13px; font-variant-numeric: tabular-nums; border-spacing: 0 }
th, td {
  max-width: 20em;
  padding: .3em .6em;
  overflow: hidden;
  text-align: left;
  text-overflow: ellipsis;
  white-space: nowrap;
  border-bottom: 1px solid var(--line);
}
th {
  position: sticky;
  top: 0;
  font-weight: 600;
  white-space: normal;
  overflow-wrap: normal;
  line-height: 1.25;
  vertical-align: bottom;
  background: var(--wash);
  cursor: pointer;
}
th[aria-sort=ascending]::after { content: "\a0\2191" }
th[aria-sort=descending]::after { content: "\a0\2193" }
.number { text-align: right }
.first-of-kind { border-left: 1px solid var(--line) }
tr.on { background: var(--wash) }
tr.top td:first-child { box-shadow: inset 5px 0 var(--c) }

/* Charts */
.charts { display: grid; gap: 12px 24px }
.pair { display: flex; flex-wrap: wrap; gap: 0 24px }
.pair > section { flex: 1 1 420px; min-width: 0 }
figure { min-width: 0; margin: 0 }
figcaption { font-size: 13px; font-weight: 600 }
svg { display: block; user-select: none }
text { font-size: 11.5px; fill: var(--soft) }
text.x { text-anchor: middle }
text.y { text-anchor: end; dominant-baseline: middle }
.grid { stroke: var(--line) }
.pause { stroke: var(--ink); stroke-dasharray: 3 }
path.mark { fill: none; stroke: var(--c); stroke-width: 1.2; stroke-linejoin: round }
path.mark.top { stroke-width: 2.2 }
path.mark.ranked { stroke-width: 1.2; stroke-dasharray: 5 4 }
circle.mark, rect.mark { fill: var(--c) }
.mark.rest { opacity: var(--faint) }
.mark.rest.good { opacity: calc(2 * var(--faint)) }
path.record { fill: none; stroke: var(--accent); stroke-width: 2; pointer-events: none }
:is(#parallel, svg) .mark.on { --c: var(--ink); opacity: 1; stroke-width: 3; pointer-events: none }

/* Parallel coordinates */
#parallel { overflow-x: auto }
#parallel text { paint-order: stroke; stroke: var(--page); stroke-width: 3; stroke-linejoin: round }
#parallel text.y { fill: var(--ink) }
#parallel text.name { font-size: 12px; font-weight: 600; fill: var(--ink) }
#parallel .choice { cursor: pointer }
#parallel .off { fill: var(--soft); text-decoration: line-through }
.spine { stroke: var(--soft) }
.excluded { fill: none; stroke: var(--line); opacity: var(--faint) }
.track { fill: transparent; cursor: crosshair; touch-action: none }
.brush { fill: var(--accent); fill-opacity: .3; stroke: var(--accent); pointer-events: none }

/* The best model */
#edges { padding-left: .7em; white-space: pre-line; border-left: 3px solid #e6b13c }
#edges:empty { display: none }
#review th { position: static; cursor: default }
#review figure { overflow-x: auto }
#review table { margin-top: 6px }
td.count { text-align: center; background: color-mix(in srgb, var(--accent) var(--share), transparent) }

/* Importance */
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr 3em; gap: .45em .8em }
.bar { align-self: center; height: 1em; background: var(--accent); border-radius: 2px }

#failures { max-height: 27em; overflow: auto }
summary { cursor: pointer }
pre { padding-left: 1em; overflow: auto; font-size: 12px; border-left: 3px solid #d6402f }
)css";

}  // namespace drover::detail::trials
