#pragma once

#include <string_view>

namespace drover::detail::trials {

/// What `fit` says of its best model, and the settings that are best at an end of their range.
inline constexpr std::string_view review_script = R"js(
function foldChart({folds}, width) {
  const lines = folds.map(({curve, stride}) =>
    curve.map((value, i) => [1 + i * stride, value]).filter(point => isNumber(point[1])));
  const last = Math.max(...folds.map(fold => Math.max(fold.curve.length * fold.stride, 2)));
  const bests = folds.map(fold => fold.best);
  const chart = new Chart({
    width, height: 280, title: `${sweep.metric} of each fold; a dot is the model that it keeps`,
    across: 'epoch', x: numberScale(1, last, {whole: true}),
    y: metricScale([...bests, ...lines.flat().map(point => point[1])], bests),
  });
  folds.forEach((fold, i) => {
    const style = `mark top c${i % 5}`;
    if (lines[i].length > 1) chart.add('path', {class: style, d: chart.pathOf(lines[i])});
    chart.add('circle', {class: style, cx: chart.x(fold.best_epoch), cy: chart.y(fold.best), r: 4});
  });
  return chart.figure;
}

function predictionChart({targets, predictions}, width) {
  const all = [...targets, ...predictions].filter(isNumber);
  const ends = [Math.min(...all), Math.max(...all)];
  const scale = numberScale(...ends);
  const chart = new Chart({width, height: 280, title: 'Predictions for held-out samples',
                           across: 'target', x: scale, y: scale, count: targets.length / 8});
  chart.add('path', {class: 'pause', d: chart.pathOf(ends.map(end => [end, end]))});
  targets.forEach((target, i) => chart.add('circle', {
    class: 'mark rest good', cx: chart.x(target), cy: chart.y(predictions[i]), r: 2.5}));
  return chart.figure;
}

const tableFigure = (title, heads, rows) => html(
  'figure', {}, html('figcaption', {}, title),
  html('table', {}, html('tr', {}, heads), rows.map(cells => html('tr', {}, ...cells))));

function confusionTable({labels, confusion}) {
  const heads = ['', ...labels].map(label => html('th', {style: 'text-align: center'}, label));
  return tableFigure('Held-out samples: true label down, predicted across', heads, labels.map((label, i) => {
    const counts = confusion.slice(i * labels.length, (i + 1) * labels.length);
    const total = counts.reduce((a, b) => a + b) || 1;
    return [html('th', {}, label),
            counts.map(n => html('td', {class: 'count', style: `--share: ${60 * n / total}%`}, n))];
  }));
}

function baselineTable({scores, baselines}) {
  const metrics = scores.map(([name]) => name);
  const heads = ['', ...metrics].map(name => html('th', {class: 'number'}, name));
  const rows = [['this model', scores], ...baselines];
  return tableFigure('Beside guesses that need no model', heads, rows.map(([name, values]) => [
    html('td', {}, name), metrics.map(each => html('td', {class: 'number'}, cellText(new Map(values).get(each))))]));
}

function drawReview() {
  const review = sweep.review;
  if (!review) return;
  const figures = [foldChart, review.targets.length > 0 && predictionChart,
                   review.labels.length > 0 && confusionTable,
                   review.baselines.length > 0 && baselineTable];
  drawGrid('review', figures.filter(Boolean), 360, (draw, width) => draw(review, width));
}

/** Of two values, one is always at an end. Nothing lies below 0, or below a count of 1. */
function drawEdges() {
  if (scores[0] === null || sweep.lineage.length > 0) return;
  const lines = dimensions.filter(each => !each.names && each.distinct.length > 2).flatMap(each => {
    const [best, scale] = [each.cells[0], scaleOf(each)];
    const sorted = Float64Array.from(each.distinct).sort();
    const near = end => Math.abs(scale.place(best) - scale.place(end)) < 0.03;
    const floor = sorted[0] === 0 || (sorted[0] === 1 && sorted.every(Number.isInteger));
    const side = best === null ? '' : near(sorted.at(-1)) ? 'high' : near(sorted[0]) && !floor ? 'low' : '';
    return side ? `The best ${each.name}, ${numberText(best, 3)}, is at the ${side} end of those ` +
                  `tried. A ${side}er one may be better.` : [];
  });
  byId('edges').textContent = lines.join('\n');
}
)js";

}  // namespace drover::detail::trials
