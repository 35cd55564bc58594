#pragma once

#include <string_view>

namespace drover::detail::trials {

/// Parallel coordinates, whose axes set the filters.
inline constexpr std::string_view parallel_script = R"js(
const parallelTop = 44;
const parallelLength = 270;
const gapHeight = parallelTop + parallelLength + 24;  // where a line goes if it has no value

const parallelAxes = dimensions.map(each => ({...each, title: each.name, scale: scaleOf(each)}));
if (dimensions.length > 0 && scores.some(isNumber)) {
  const score = dimensionOf({name: 'score', cells: scores});
  parallelAxes.push({...score, title: scoreName, scale: scoreScale(allRows)});
}

const heightAt = place => parallelTop + (1 - clamp(place, 0, 1)) * parallelLength;
const heightOf = (axis, cell) => cell === null ? gapHeight : heightAt(axis.scale.place(cell));

function setFilter(axis, filter) {
  if (filter) {
    view.filters[axis.name] = filter;
  } else {
    delete view.filters[axis.name];
  }
  applyFilters();
}

/** A drag that reaches an end of the axis leaves that side open, for trials yet to come. */
function filterBetween(axis, low, high) {
  if (axis.names) {
    const inside = name => axis.scale.place(name) >= low && axis.scale.place(name) <= high;
    return {names: axis.names.filter(inside)};
  }
  return {low: low > 0 ? axis.scale.valueAt(low) : null,
          high: high < 1 ? axis.scale.valueAt(high) : null};
}

function brushOver(low, high) {
  const y = heightAt(high);
  return svg('rect', {class: 'brush', x: -6, width: 12, y, height: heightAt(low) - y});
}

function brushesOf(axis) {
  const filter = view.filters[axis.name];
  if (!filter) return [];
  const {place} = axis.scale;
  if (filter.names) return filter.names.map(place).map(at => brushOver(at - 0.03, at + 0.03));
  return [brushOver(filter.low === null ? 0 : place(filter.low),
                    filter.high === null ? 1 : place(filter.high))];
}

function trackOf(axis, brushes) {
  const track = svg('rect', {class: 'track', x: -8, width: 24, y: parallelTop - 8,
                             height: parallelLength + 16});
  const placeOf = event =>
    1 - (event.clientY - track.getBoundingClientRect().top - 8) / parallelLength;
  track.onpointerdown = down => {
    const start = placeOf(down);
    const spanTo = event => [start, placeOf(event)].sort((a, b) => a - b);
    track.setPointerCapture(down.pointerId);
    track.onpointermove = move => brushes.replaceChildren(brushOver(...spanTo(move)));
    track.onpointerup = up => {
      const [low, high] = spanTo(up);
      setFilter(axis, high - low > 0.01 ? filterBetween(axis, low, high) : null);
    };
  };
  return track;
}

/** A click on a name chooses it, or lets it go. */
function tickOf(axis, value, label, room) {
  const tick = svg('text', {class: 'y', x: -9, y: heightOf(axis, value)}, clipped(label, room));
  if (!axis.names) return tick;
  const chosen = view.filters[axis.name]?.names ?? [];
  tick.classList.add('choice');
  tick.classList.toggle('off', chosen.length > 0 && !chosen.includes(value));
  tick.onclick = () => {
    const others = chosen.filter(each => each !== value);
    const names = chosen.includes(value) ? others : [...others, value];
    setFilter(axis, names.length > 0 ? {names} : null);
  };
  return tick;
}

function drawAxis(axis, x, spacing, raised) {
  const room = Math.floor(spacing / 7.5);
  const brushes = svg('g', {}, brushesOf(axis));
  return svg('g', {'data-axis': axis.name, transform: `translate(${x} 0)`},
    svg('text', {class: 'x name', y: raised ? 14 : 30}, clipped(axis.title, 2 * room - 2)),
    svg('path', {class: 'spine', d: `M0 ${parallelTop}v${parallelLength}`}),
    axis.scale.ticks.map(([value, label]) => tickOf(axis, value, label, Math.min(room, 12))),
    axis.hasGaps ? [svg('text', {class: 'x', y: gapHeight + 13}, 'none')] : [],
    brushes,
    trackOf(axis, brushes));
}

function drawParallel(selection) {
  if (parallelAxes.length < 2) return;
  const [left, right] = [90, 70];
  const free = byId('summary').clientWidth - left - right;
  const spacing = Math.max(free / (parallelAxes.length - 1), 70);
  const xOf = i => left + i * spacing;
  const lineOf = row =>
    pathThrough(parallelAxes.map((axis, i) => [xOf(i), heightOf(axis, axis.cells[row])]));
  const shown = sampled(selection.rows).reverse();
  const excluded = sampled(allRows.filter(row => !selection.has(row)), 300);
  const bestTenth = selection.rows.slice(5, selection.rows.length / 10)
                                  .filter(row => scores[row] !== null);
  const lastGood = bestTenth.at(-1) ?? -1;
  const styleOf = row => `${selection.styleOf(row)} ${row <= lastGood ? 'good' : ''}`;
  const crowded = parallelAxes.some(axis => axis.title.length * 8 > spacing);
  const size = {
    width: Math.floor(xOf(parallelAxes.length - 1) + right),
    height: gapHeight + (parallelAxes.some(axis => axis.hasGaps) ? 18 : -12),
  };
  byId('parallel').replaceChildren(
    svg('svg', {...size, role: 'img', style: faintness(shown.length)},
      excluded.map(row => svg('path', {class: 'excluded', d: lineOf(row)})),
      shown.map(row =>
        svg('path', {'data-row': row, class: `mark ${styleOf(row)}`, d: lineOf(row)})),
      parallelAxes.map((axis, i) => drawAxis(axis, xOf(i), spacing, crowded && i % 2 === 1))),
    note('Drag along an axis, or click a name, to filter the page. Click an axis to undo that. ',
         lastGood < 0 ? '' : 'The best tenth is violet.'),
    ...sampleNote(shown.length, selection.rows.length, 'line'));
}
)js";

}  // namespace drover::detail::trials
