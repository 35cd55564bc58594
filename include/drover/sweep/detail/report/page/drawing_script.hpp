#pragma once

#include <string_view>

namespace drover::detail::trials {

/// Elements, scales and the frame of a chart.
inline constexpr std::string_view drawing_script = R"js(
/** Children that are strings become text, never markup. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
const byId = id => document.getElementById(id);
const note = (...parts) => html('p', {class: 'note'}, ...parts);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const clipped = (text, room) => text.length > room ? `${text.slice(0, room - 1)}\u2026` : text;
const pathThrough = points =>
  `M${points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join('L')}`;

/** The more marks a chart has, the fainter are those that have no colour. */
const faintness = count => `--faint: ${clamp(3.5 / Math.sqrt(count), 0.08, 0.6)}`;

function sampleNote(shown, all, what) {
  return shown < all ? [note(`An even sample of ${shown} of the ${counted(all, what)}.`)] : [];
}

// A scale has `place(value)`, which is from 0 to 1, and `ticks`, which are [value, label].

function roundTicks(low, high, whole) {
  const rough = (high - low) / 6;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const factors = [1, 2, 5, 10];
  const step = Math.max(unit * factors.find(factor => factor * unit >= rough), whole ? 1 : 0);
  const first = Math.ceil(low / step);
  return Array.from({length: Math.floor(high / step) - first + 1}, (_, i) => (first + i) * step);
}

function logTicks(low, high) {
  const decades = Math.log10(high / low);
  const factors = decades < 2.2 ? [1, 2, 5] : decades < 3.5 ? [1, 3] : [1];
  const stride = Math.ceil(decades / 7);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += stride) {
    ticks.push(...factors.map(factor => Number(`${factor}e${power}`)));
  }
  return ticks.filter(tick => tick >= low && tick <= high);
}

/** In the unit that suits numbers of `size`. */
function tickText(value, size) {
  if (value === 0) return '0';
  if (size >= 1e9) return Number(value.toPrecision(4)).toExponential();
  if (size >= 1e6) return `${numberText(value / 1e6, 7)}M`;
  return size >= 1e4 ? `${numberText(value / 1e3, 7)}k` : numberText(value, 7);
}

function numberScale(low, high, {log = false, whole = false, margin = 0.04} = {}) {
  const [forth, back] = log ? [Math.log, Math.exp] : [x => x, x => x];
  const span = forth(high) - forth(low);
  const size = Math.abs(forth(high));
  const room = span > size * 1e-9 ? span * margin : size / 10 || 1;
  const [start, end] = [forth(low) - room, forth(high) + room];
  const wide = log && back(end) >= 5 * back(start);
  const ticks = wide ? logTicks(back(start), back(end)) : roundTicks(back(start), back(end), whole);
  return {
    place: value => (forth(value) - start) / (end - start),
    valueAt: place => back(start + place * (end - start)),
    ticks: ticks.map(tick => [tick, tickText(tick, log ? tick : Math.max(-low, high))]),
  };
}

function nameScale(names) {
  return {
    place: name => (names.indexOf(String(name)) + 0.5) / names.length,
    ticks: names.map(name => [name, name]),
  };
}

/** It is logarithmic if the search was, or if that spreads it better. A few values are the ticks. */
function scaleOf(dimension) {
  if (dimension.names) return nameScale(dimension.names);
  const sorted = Float64Array.from(dimension.distinct).sort();
  const [low, high] = [sorted[0], sorted.at(-1)];
  const middle = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  const crowded = high >= 8 * low && middle < (Math.sqrt(low * high) + (low + high) / 2) / 2;
  const log = low > 0 && (dimension.log || crowded);
  const scale = numberScale(low, high, {log, whole: sorted.every(Number.isInteger)});
  const apart = (value, i) => i === 0 || scale.place(value) - scale.place(sorted[i - 1]) > 0.14;
  if (sorted.every(apart)) scale.ticks = [...sorted].map(value => [value, numberText(value, 3)]);
  return scale;
}

/** So that one blow-up flattens nothing, it leaves out values far from the rest, unless `kept`. */
function metricScale(values, kept) {
  const sorted = Float64Array.from(values).sort();
  const at = share => sorted[Math.round(share * (sorted.length - 1))];
  const log = at(0) > 0 && at(0.9) > 12 * at(0);
  const reach = log ? (at(0.9) / at(0.1)) ** 2 : 3 * (at(0.9) - at(0.1));
  const [floor, ceiling] = log ? [0, at(0.9) * reach] : [at(0.1) - reach, at(0.9) + reach];
  const near = sorted.filter(value => at(0.9) === at(0.1) || (value >= floor && value <= ceiling));
  const low = kept.reduce((a, b) => Math.min(a, b), near[0]);
  const high = kept.reduce((a, b) => Math.max(a, b), near.at(-1));
  return numberScale(low, high, {log: log && high > 8 * low});
}

function scoreScale(rows) {
  const values = rows.map(row => scores[row]).filter(isNumber);
  return metricScale(values, values.slice(0, 5));
}

/** Two axes with a grid, and room for `count` marks, which stay inside them. */
class Chart {
  constructor({width, height = 250, title, across, x, y, count = 1}) {
    const [left, top] = [54, 6];
    this.width = width - left - 14;
    this.height = height - top - (across ? 38 : 22);
    this.x = value => x.place(value) * this.width;
    this.y = value => (1 - y.place(value)) * this.height;
    this.marks = svg('svg', {x: left, y: top, width: this.width, height: this.height,
                             style: faintness(count)});
    const frame = svg('g', {transform: `translate(${left} ${top})`});
    for (const [value, label] of y.ticks) {
      frame.append(svg('path', {class: 'grid', d: `M0 ${this.y(value)}h${this.width}`}),
                   svg('text', {class: 'y', x: -6, y: this.y(value)}, clipped(label, 8)));
    }
    const room = Math.max(Math.floor(this.width / x.ticks.length / 6.5), 3);
    const crowded = x.ticks.some(([value, label]) => isNumber(value) && label.length >= room);
    for (const [i, [value, label]] of x.ticks.entries()) {
      if (crowded && i % 2 === 1) continue;
      const text = isNumber(value) ? label : clipped(label, room);
      frame.append(svg('path', {class: 'grid', d: `M${this.x(value)} 0v${this.height}`}),
                   svg('text', {class: 'x', x: this.x(value), y: this.height + 15}, text));
    }
    frame.append(svg('text', {class: 'x', x: this.width / 2, y: this.height + 32}, across));
    this.figure = html('figure', {}, html('figcaption', {}, title),
                       svg('svg', {width, height, role: 'img'}, frame, this.marks));
  }

  add(tag, attributes) {
    this.marks.append(svg(tag, attributes));
  }

  pathOf(points) {
    return pathThrough(points.map(([x, y]) => [this.x(x), clamp(this.y(y), -1e5, 1e5)]));
  }

  /** One that is beyond the scale lies on the edge. */
  addDot(row, style, x, y, radius, shift = 0) {
    const cy = clamp(this.y(y), 0, this.height);
    const r = style === 'rest' ? radius : 4.5;
    this.add('circle', {'data-row': row, class: `mark ${style}`, cx: this.x(x) + shift, cy, r});
  }

  addLine(row, style, points) {
    if (points.length === 1) return this.addDot(row, style, ...points[0], 2.5);
    this.add('path', {'data-row': row, class: `mark ${style}`, d: this.pathOf(points)});
  }
}

/** Fills a grid with a chart for each item, by `draw(item, width)`, in rows of equal length. */
function drawGrid(id, items, leastWidth, draw) {
  const [gap, whole] = [24, byId('summary').clientWidth];
  const most = Math.max(Math.floor((whole + gap) / (leastWidth + gap)), 1);
  const even = Math.ceil(items.length / Math.ceil(items.length / most)) || 1;
  const columns = Math.max(even, most - 2);
  const width = Math.floor((whole + gap) / columns - gap);
  byId(id).style.gridTemplateColumns = `repeat(${columns}, ${width}px)`;
  byId(id).replaceChildren(...items.map(item => draw(item, width)));
}
)js";

}  // namespace drover::detail::trials
