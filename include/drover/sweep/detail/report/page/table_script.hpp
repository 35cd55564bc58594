#pragma once

#include <string_view>

namespace drover::detail::trials {

/// The leaderboard, and the list of failures.
inline constexpr std::string_view table_script = R"js(
const fixedParameters = allRows.length > 1 ? wholeParameters.filter(each => !varies(each)) : [];

const tableColumns = sweep.columns.filter(each => {
  if (each.kind === 'parameter') {
    return wholeParameters.includes(each) && !fixedParameters.includes(each);
  }
  return each.name !== 'stopped by' && each.cells.some(cell => cell !== null);
}).map((each, i, all) => {
  const numeric = each.cells.some(isNumber);
  const first = i > 0 && all[i - 1].kind !== each.kind;
  return {
    ...each,
    cells: each.cells === statuses ? endings : each.cells,
    style: `${numeric ? 'number' : ''} ${first ? 'first-of-kind' : ''}`,
  };
});

/** Numbers come before text, and empty cells last, whichever way the rest goes. */
function sortedRows(rows) {
  const cells = tableColumns.find(each => each.name === view.sort?.name)?.cells;
  if (!cells) return rows;
  const tier = cell => isNumber(cell) ? 0 : cell === null ? 2 : 1;
  const compare = (a, b) => isNumber(a) ? a - b : compareTexts(cellText(a), cellText(b));
  return [...rows].sort((a, b) =>
    tier(cells[a]) - tier(cells[b]) || view.sort.sign * compare(cells[a], cells[b]));
}

function headCell(column, selection) {
  const sign = view.sort?.name === column.name ? view.sort.sign : 0;
  const order = ['descending', 'none', 'ascending'][sign + 1];
  const breakable = column.name.split(/(?<=\.)/).flatMap(part => [part, html('wbr')]).slice(0, -1);
  const cell = html('th', {class: column.style, 'aria-sort': order}, breakable);
  cell.onclick = () => {
    view.sort = {name: column.name, sign: sign > 0 ? -1 : 1};
    saveView();
    drawLeaderboard(selection);
  };
  return cell;
}

function bodyCell(column, row) {
  const text = cellText(column.cells[row]);
  if (column.cells === endings) {
    return html('td', {class: `${column.style} swatch ${statuses[row]}`}, text);
  }
  const isRounded = isNumber(column.cells[row]) && text !== String(column.cells[row]);
  const title = isRounded ? {title: column.cells[row]} : text.length > 30 ? {title: text} : {};
  return html('td', {class: column.style, ...title}, text);
}

function drawLeaderboard(selection) {
  const rows = sortedRows(selection.rows).slice(0, view.tableRows);
  const head = html('tr', {}, tableColumns.map(each => headCell(each, selection)));
  const body = rows.map(row => html('tr', {'data-row': row, class: selection.styleOf(row)},
                                    tableColumns.map(each => bodyCell(each, row))));
  const scroll = html('div', {id: 'scroll'},
                      html('table', {}, html('thead', {}, head), html('tbody', {}, body)));
  const board = byId('leaderboard');
  board.replaceChildren(scroll);
  if (fixedParameters.length > 0) {
    const settings = fixedParameters.map(each => `${each.name} = ${cellText(each.cells[0])}`);
    board.append(note(`The same in all: ${clipped(settings.join(', '), 2000)}`));
  }
  if (rows.length < selection.rows.length) {
    const more = html('button', {id: 'more'}, `Show more than these ${rows.length}`);
    more.onclick = () => {
      view.tableRows *= 4;
      saveView();
      drawLeaderboard(selection);
    };
    board.append(more);
  }
  scroll.scrollTo(...view.tableScroll);
  scroll.onscroll = () => view.tableScroll = [scroll.scrollLeft, scroll.scrollTop];
}

function drawFailures() {
  const most = 500;
  byId('failures').replaceChildren(...sweep.failures.slice(0, most).map(([trial, error]) => {
    const summary = html('summary', {}, `Trial ${trial}: ${clipped(error.split('\n')[0], 140)}`);
    const details = html('details', {}, summary, html('pre', {}, error));
    details.open = view.openFailures.includes(trial);
    details.ontoggle = () => {
      view.openFailures = view.openFailures.filter(each => each !== trial);
      if (details.open) view.openFailures.push(trial);
    };
    return details;
  }));
  if (sweep.failures.length > most) {
    byId('failures').append(note(`The first ${most} of ${sweep.failures.length}; see logs/.`));
  }
}
)js";

}  // namespace drover::detail::trials
