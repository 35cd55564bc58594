#pragma once

#include <string_view>

// The page before its script has filled it in.
namespace drover::detail::trials {

inline constexpr std::string_view page_head = R"html(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Sweep</title>
)html";

inline constexpr std::string_view page_body = R"html(
<header>
  <h1 id="title"></h1>
  <span id="activity"></span>
</header>
<noscript>This page draws itself with JavaScript. results.csv has its table.</noscript>
<p id="summary"></p>
<p id="edges"></p>

<nav>
  <span id="statuses"></span>
  <span id="count"></span>
  <button id="clear">Clear filters</button>
</nav>

<section><h2>Parallel coordinates</h2><div id="parallel"></div></section>
<section><h2>Pareto front</h2><div id="front" class="charts"></div></section>
<section><h2>Leaderboard</h2><div id="leaderboard"></div></section>
<section><h2>The best model</h2><div id="review" class="charts"></div></section>
<section><h2>Learning curves</h2><div id="curves" class="charts"></div></section>
<section><h2>By step</h2><div id="steps" class="charts"></div></section>
<div class="pair">
  <section><h2>Best score over time</h2><div id="progress"></div></section>
  <section><h2>Importance</h2><div id="importance"></div></section>
</div>
<section><h2>Score by parameter</h2><div id="parameters" class="charts"></div></section>
<section><h2>The best trial's schedule</h2><div id="schedule" class="charts"></div></section>
<section><h2>Timeline</h2><div id="timeline"></div></section>
<section><h2>Failures</h2><div id="failures"></div></section>
<div id="tip" hidden></div>
)html";

}  // namespace drover::detail::trials
