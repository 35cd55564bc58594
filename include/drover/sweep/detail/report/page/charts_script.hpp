#pragma once

#include <string_view>

namespace drover::detail::trials {

/// Learning curves, score by parameter, the Pareto front, and a population's schedule.
inline constexpr std::string_view charts_script = R"js(
/** The finite points of [row, x, y, x, y, ...]. */
function pointsOf(line) {
  const points = [];
  for (let i = 1; i < line.length; i += 2) {
    if (line[i + 1] !== null) points.push([line[i], line[i + 1]]);
  }
  return points;
}

function curveChart({metric, lines, ranked}, across, selection, width) {
  const valuesOf = some => some.flatMap(line => line.points.map(point => point[1]));
  const x = numberScale(Math.min(...lines.map(line => line.points[0][0])),
                        Math.max(...lines.map(line => line.points.at(-1)[0])),
                        {whole: true, margin: 0.02});
  const y = metricScale(valuesOf(lines),
                        valuesOf(lines.filter(line => selection.best.includes(line.row))));
  const chart = new Chart({width, height: 280, title: metric, across, x, y, count: lines.length});
  for (const {row, points} of lines.reverse()) chart.addLine(row, selection.styleOf(row), points);
  for (const line of ranked.filter(([row]) => selection.best.includes(row)).reverse()) {
    const [row, style] = [line[0], `ranked ${selection.styleOf(line[0])}`];
    for (const point of pointsOf(line)) chart.addDot(row, style, ...point);
    if (scores[row] === null) continue;
    chart.addLine(row, style, [0, 1].map(place => [x.valueAt(place), scores[row]]));
  }
  return chart.figure;
}

function legend(selection) {
  return selection.best.map(row => html(
    'span', {'data-row': row, class: `swatch ${selection.styleOf(row)}`}, `trial ${trials[row]}`));
}

/** The page has curves for only the best `most` rows. */
function drawCurves(id, curves, across, most, ofRepeats, selection) {
  const chosen = curves.map(({metric, lines, ranked = []}) => ({
    metric,
    ranked,
    lines: lines.filter(line => selection.has(line[0]))
                .map(line => ({row: line[0], points: pointsOf(line)}))
                .filter(line => line.points.length > 0),
  })).filter(each => each.lines.length > 0);
  drawGrid(id, chosen, 400, (each, width) => curveChart(each, across, selection, width));
  if (curves.length === 0) return;
  const repeats = ownCells('repeat scores').length > 0 ? `${ofRepeats} ` : '';
  const limit = allRows.length > most ?
    `Only the best ${most} of the whole sweep, and unfinished trials, have curves here.` : '';
  byId(id).append(note(legend(selection), repeats, limit));
}

/** Spreads the dots of one value sideways, the same way each time. */
const jitter = row => (row * 0.618034 + 0.5) % 1 - 0.5;

function scatterChart(dimension, rows, y, selection, width) {
  const present = rows.filter(row => dimension.cells[row] !== null);
  const chart = new Chart({width, height: 210, title: dimension.name, across: '',
                           x: scaleOf(dimension), y, count: present.length / 8});
  const few = dimension.distinct.length <= 16 && present.length > 2 * dimension.distinct.length;
  const scatter = !few ? 0 : dimension.names ? 0.5 * chart.width / dimension.names.length : 14;
  for (const row of present.reverse()) {
    chart.addDot(row, selection.styleOf(row), dimension.cells[row], scores[row],
                 rows.length > 300 ? 2 : 3.5, scatter * jitter(row));
  }
  return chart.figure;
}

function drawParameters(selection) {
  const scored = selection.rows.filter(row => scores[row] !== null);
  const rows = sampled(scored);
  if (rows.length === 0 || dimensions.length === 0) return byId('parameters').replaceChildren();
  const y = scoreScale(rows);
  drawGrid('parameters', dimensions, 300,
           (each, width) => scatterChart(each, rows, y, selection, width));
  byId('parameters').append(note(legend(selection), `Each dot is a trial's ${scoreName}.`),
                            ...sampleNote(rows.length, scored.length, 'dot'));
}

/** `up` and `across` each have a name and cells. With two objectives, a staircase joins the front. */
function frontChart([up, across], rows, front, width) {
  const scaleFor = ({cells}) => metricScale(rows.map(row => cells[row]), front.map(row => cells[row]));
  const chart = new Chart({width, height: 320, title: up.name, across: across.name,
                           x: scaleFor(across), y: scaleFor(up), count: rows.length / 8});
  const place = row => [across.cells[row], up.cells[row]];
  if (sweep.terms.objectives.length === 1 && front.length > 1) {
    const steps = front.flatMap((row, i) =>
      i === 0 ? [place(row)] : [[across.cells[front[i - 1]], up.cells[row]], place(row)]);
    chart.add('path', {class: 'pause', fill: 'none', d: chart.pathOf(steps)});
  }
  for (const row of sampled(rows)) chart.addDot(row, 'rest', ...place(row), 3.5);
  for (const row of front) chart.addDot(row, 'top c0', ...place(row));
  return chart.figure;
}

function drawFront(selection) {
  const axes = [{name: scoreName, cells: scores}, ...sweep.terms.objectives.map(
    ({metric}) => ({name: metric, cells: ownCells(`${metric} of model`)}))];
  const rows = selection.rows.filter(row => axes.every(axis => isNumber(axis.cells[row])));
  if (axes.length === 1 || rows.length === 0) return byId('front').replaceChildren();
  const onFront = ownCells('on front');
  const front = rows.filter(row => onFront[row] === 'true');
  const pairs = axes.flatMap((up, i) => axes.slice(i + 1).map(across => [up, across]));
  drawGrid('front', pairs, 400, (pair, width) => frontChart(pair, rows, front, width));
  byId('front').append(note(
    'No trial within the bounds beats a coloured one in one objective without losing in another.'));
}

/** Each setting that changed among the best trial's forebears, by the count of epochs done. */
function drawSchedule() {
  const stages = sweep.lineage.map(([row, start]) => ({row, start})).reverse();
  if (stages.length < 2) return;
  const end = Math.max(ownCells('epochs')[stages.at(-1).row], stages.at(-1).start);
  const changed = dimensions.filter(
    each => new Set(stages.map(stage => each.cells[stage.row])).size > 1);
  drawGrid('schedule', changed, 300, (dimension, width) => {
    const chart = new Chart({width, height: 220, title: dimension.name, across: 'epochs done',
                             x: numberScale(0, end, {whole: true}), y: scaleOf(dimension)});
    stages.forEach(({row, start}, i) => {
      const value = dimension.cells[row];
      if (value === null) return;
      chart.addLine(row, 'top c0', [[start, value], [stages[i + 1]?.start ?? end, value]]);
      chart.addDot(row, 'top c0', start, value);
    });
    return chart.figure;
  });
  const forks = stages.map(({row, start}) => `trial ${trials[row]} from epoch ${start + 1}`);
  byId('schedule').append(note(`Its weights were trained by ${forks.join(', ')}.`));
}
)js";

}  // namespace drover::detail::trials
