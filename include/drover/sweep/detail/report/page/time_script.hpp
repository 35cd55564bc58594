#pragma once

#include <string_view>

namespace drover::detail::trials {

/// The best score over time, and the timeline.
inline constexpr std::string_view time_script = R"js(
const attempts = sweep.attempts
  .map(([row, trial, count, place, start, length, ending, failure]) =>
    ({row, trial, count, place, start, length, ending, failure}))
  .sort((a, b) => a.start - b.start);

/** The spans in which something ran. `before` is the running time up to a span's start. */
const busySpans = [];
for (const {start, length} of attempts) {
  const last = busySpans.at(-1);
  if (last && start <= last.end + 5) {
    last.end = Math.max(last.end, start + length);
  } else {
    const before = last ? last.before + last.end - last.start : 0;
    busySpans.push({start, end: start + length, before});
  }
}

/** A moment as the seconds for which the sweep had run by then. */
function runningTime(moment) {
  const span = busySpans.findLast(each => each.start <= moment);
  return span ? span.before + Math.min(moment, span.end) - span.start : 0;
}

function durationText(seconds) {
  if (seconds < 120) return `${numberText(seconds, 3)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${numberText(seconds / 3600, 2)} h`;
}

function timeScale(start, end) {
  const [unit, name] = end > 7200 ? [3600, 'h'] : end > 180 ? [60, 'min'] : [1, 's'];
  const scale = numberScale(start / unit, end / unit, {margin: 0.015});
  return {
    place: time => scale.place(time / unit),
    ticks: scale.ticks.map(([value, label]) => [value * unit, `${label} ${name}`]),
  };
}

/** The points of a staircase that falls, or rises, at each new best. */
function recordSteps(rows, timeOf, end) {
  const steps = [];
  for (const row of [...rows].sort((a, b) => timeOf(a) - timeOf(b))) {
    const best = steps.at(-1)?.[1];
    if (best !== undefined) {
      if (sweep.maximize ? scores[row] <= best : scores[row] >= best) continue;
      steps.push([timeOf(row), best]);
    }
    steps.push([timeOf(row), scores[row]]);
  }
  return [...steps, [end, steps.at(-1)[1]]];
}

const scoreTimes = sweep.scoreTimes.map(runningTime);

function drawProgress(selection) {
  const rows = selection.rows.filter(row => scores[row] !== null && statuses[row] !== 'failed');
  const box = byId('progress');
  if (rows.length === 0 || attempts.length === 0) return box.replaceChildren();
  box.replaceChildren(note());  // so that it takes its width
  const end = runningTime(Infinity);
  const shown = sampled(rows).reverse();
  const chart = new Chart({width: box.clientWidth, height: 280, title: scoreName,
                           across: 'running time', x: timeScale(0, end), y: scoreScale(rows),
                           count: shown.length / 8});
  const steps = recordSteps(rows, row => scoreTimes[row], end);
  chart.add('path', {class: 'record', d: chart.pathOf(steps)});
  for (const row of shown) {
    chart.addDot(row, selection.styleOf(row), scoreTimes[row], scores[row],
                 rows.length > 300 ? 2 : 3.5);
  }
  box.replaceChildren(chart.figure, ...sampleNote(shown.length, rows.length, 'dot'));
}

/** For each host and device, lanes of attempts that do not overlap. */
function lanesOf(some) {
  const places = new Map();
  for (const attempt of some) {
    if (!places.has(attempt.place)) places.set(attempt.place, []);
    const lanes = places.get(attempt.place);
    const isOver = earlier => earlier.start + earlier.length <= attempt.start + 0.002;
    const free = lanes.find(lane => isOver(lane.at(-1)));
    if (free) {
      free.push(attempt);
    } else {
      lanes.push([attempt]);
    }
  }
  return [...places].sort((a, b) => compareTexts(a[0], b[0]));
}

function attemptBar(attempt, xOf, y) {
  const start = runningTime(attempt.start);
  const width = xOf(start + attempt.length) - xOf(start);
  return svg('rect', {
    'data-row': attempt.row,
    'data-note': `trial ${attempt.trial}, attempt ${attempt.count}, ` +
                 `${durationText(attempt.length)}: ${attempt.failure || attempt.ending}`,
    class: `mark ${attempt.ending}`,
    x: xOf(start), y, width: Math.max(width > 3 ? width - 1 : width, 0.6), height: 14,
  });
}

function drawTimeline() {
  const shown = attempts.slice(-5000);
  if (shown.length === 0) return;
  const width = byId('summary').clientWidth;
  const scale = timeScale(runningTime(shown[0].start), runningTime(Infinity));
  const xOf = time => scale.place(time) * width;
  const marks = [];
  let height = 0;
  for (const [place, lanes] of lanesOf(shown)) {
    marks.push(svg('text', {x: 0, y: height + 13}, place));
    height += 20;
    for (const lane of lanes) {
      marks.push(...lane.map(attempt => attemptBar(attempt, xOf, height)));
      height += 17;
    }
  }
  const rule = (style, time) => svg('path', {class: style, d: `M${xOf(time)} 18V${height}`});
  const used = [...new Set(shown.map(attempt => attempt.ending))];
  byId('timeline').replaceChildren(
    svg('svg', {width, height: height + 20, role: 'img'},
      scale.ticks.map(([time]) => rule('grid', time)),
      scale.ticks.map(([time, label]) =>
        svg('text', {class: 'x', x: xOf(time), y: height + 14}, label)),
      marks,
      busySpans.slice(1).map(span => rule('pause', span.before))),
    note(used.map(ending => html('span', {class: `swatch ${ending}`}, ending)),
         busySpans.length > 1 ? 'A dashed line stands for a time when nothing ran. ' : '',
         shown.length < attempts.length ? `The last ${counted(shown.length, 'attempt')}.` : ''));
}
)js";

}  // namespace drover::detail::trials
