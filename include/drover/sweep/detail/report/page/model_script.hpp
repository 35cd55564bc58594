#pragma once

#include <string_view>

namespace drover::detail::trials {

/// The sweep's data, and the reader's view of it.
inline constexpr std::string_view model_script = R"js(
const sweep = JSON.parse(document.getElementById('data').textContent);

/** The cells of one of the sweep's own columns, by row. A row is a config, and 0 is the best. */
function ownCells(name) {
  const own = sweep.columns.find(each => each.name === name && each.kind !== 'parameter');
  return own?.cells ?? [];
}

const trials = ownCells('trial');
const scores = ownCells('score');
const statuses = ownCells('status');
const allRows = [...trials.keys()];
const parameters = sweep.columns.filter(each => each.kind === 'parameter');
const scoreName = `best ${sweep.metric}`;

/** "completed", "completed by patience", "pruned by asha". */
const endings = ownCells('stopped by').map((reason, row) =>
  ['completed', 'pruned'].includes(statuses[row]) && reason ? `${statuses[row]} by ${reason}` :
                                                              statuses[row]);

const isNumber = cell => typeof cell === 'number';
const varies = column => column.cells.some(cell => cell !== column.cells[0]);
const compareTexts = new Intl.Collator('en', {numeric: true}).compare;
const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

function numberText(value, digits = 5) {
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e15) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return size < 1e-4 || size >= 1e6 ? rounded.toExponential() : String(rounded);
}

function cellText(cell) {
  if (Array.isArray(cell)) return cell.map(each => cellText(each) || '-').join(', ');
  return isNumber(cell) ? numberText(cell) : cell ?? '';
}

/** Whether a column is an item, or the size, of a list that has a column too. */
function isPartOfList(column) {
  return parameters.some(list => column.name.startsWith(`${list.name}.`) &&
                                 /^(size$|\d)/.test(column.name.slice(list.name.length + 1)));
}

const wholeParameters = parameters.filter(each => !isPartOfList(each));

function describeRow(row) {
  const settings = wholeParameters.filter(each => each.cells[row] !== null)
                                  .map(each => `${each.name} = ${cellText(each.cells[row])}`);
  const score = scores[row] === null ? [] : [`${scoreName}: ${numberText(scores[row])}`];
  return [`trial ${trials[row]}, ${endings[row]}`, ...score, ...settings].join('\n');
}

/** A column that a chart can have as an axis. `names` is null if its values are numbers. */
function dimensionOf(column) {
  const values = column.cells.filter(cell => cell !== null);
  const distinct = [...new Set(values)];
  const names = values.every(isNumber) ? null : distinct.map(String).sort(compareTexts);
  return {...column, values, names, distinct, hasGaps: values.length < allRows.length};
}

/** The parameters that differ between trials, less those with too many names for an axis. */
const dimensions = parameters.map(dimensionOf).filter(
  each => each.distinct.length > 1 && (each.names?.length ?? 0) <= 16);

/** What the reader has chosen. It is kept in the address, where a reload finds it. */
const view = {
  filters: {},  // by column: {low, high}, where null is no bound, or {names}
  hidden: [],   // endings
  sort: null,   // {name, sign}
  tableRows: 100,
  tableScroll: [0, 0],
  openFailures: [],
};

function saveView() {
  history.replaceState(null, '', `#${encodeURIComponent(JSON.stringify(view))}`);
}

function restoreView() {
  try {
    Object.assign(view, JSON.parse(decodeURIComponent(location.hash.slice(1))));
  } catch {
    // The address has no view.
  }
  view.filters = Object.assign(Object.create(null), view.filters);
}

function passes(cell, filter) {
  if (cell === null) return false;
  if (filter.names) return filter.names.includes(String(cell));
  return cell >= (filter.low ?? -Infinity) && cell <= (filter.high ?? Infinity);
}

/** The rows that pass every filter, best first, and the style of each. */
function selectRows() {
  const filtered = sweep.columns.filter(each => view.filters[each.name]);
  const rows = allRows.filter(row => !view.hidden.includes(endings[row]) &&
    filtered.every(each => passes(each.cells[row], view.filters[each.name])));
  const members = new Set(rows);
  const best = rows.slice(0, 5).filter(row => scores[row] !== null || !sweep.metric);
  return {
    rows,
    best,
    has: row => members.has(row),
    styleOf: row => best.includes(row) ? `top c${best.indexOf(row)}` : 'rest',
  };
}

/** At most about `most` of `rows`, evenly spread, with the first five. */
function sampled(rows, most = 2000) {
  const stride = Math.ceil(rows.length / most);
  return rows.filter((row, i) => i < 5 || i % stride === 0);
}
)js";

}  // namespace drover::detail::trials
