#pragma once

#include <string_view>

namespace drover::detail::trials {

/// The controls, the highlight and the reload; and then it draws the page.
inline constexpr std::string_view main_script = R"js(
function drawControls(selection) {
  const kinds = new Map();
  endings.forEach((ending, row) =>
    kinds.set(ending, {status: statuses[row], count: (kinds.get(ending)?.count ?? 0) + 1}));
  const ordered = [...kinds].sort((a, b) => compareTexts(a[0], b[0]));
  byId('statuses').replaceChildren(...ordered.map(([ending, {status, count}]) => {
    const shown = !view.hidden.includes(ending);
    const button = html('button', {class: `swatch ${status}`, 'aria-pressed': shown},
                        `${count.toLocaleString('en')} ${ending}`);
    button.onclick = () => {
      view.hidden = shown ? [...view.hidden, ending] : view.hidden.filter(each => each !== ending);
      applyFilters();
    };
    return button;
  }));
  const noun = ownCells('repeat scores').length > 0 ? 'config' : 'trial';
  byId('count').textContent =
    `${selection.rows.length.toLocaleString('en')} of ${counted(allRows.length, noun)} shown`;
  byId('clear').disabled = view.hidden.length + Object.keys(view.filters).length === 0;
}

function drawSelection() {
  const selection = selectRows();
  drawControls(selection);
  drawParallel(selection);
  drawFront(selection);
  drawLeaderboard(selection);
  drawCurves('curves', sweep.epochCurves, 'epoch', sweep.mostEpochCurves,
             'Each repeat has a curve. A dot is its best, and a dashed line the score: their mean.',
             selection);
  drawCurves('steps', sweep.stepCurves, 'step', sweep.mostStepCurves,
             'Each is the best repeat.', selection);
  drawProgress(selection);
  drawParameters(selection);
}

function applyFilters() {
  saveView();
  drawSelection();
}

function clearFilters() {
  view.filters = Object.create(null);
  view.hidden = [];
  applyFilters();
}

function drawCharts() {
  drawSelection();
  drawReview();
  drawSchedule();
  drawTimeline();
}

/** Lights up the row under the pointer everywhere. In a chart, a copy lies on top of the rest. */
function highlight(event) {
  for (const each of document.querySelectorAll('.on')) {
    if (each instanceof SVGElement) each.remove();
    each.classList.remove('on');
  }
  const mark = event.target.closest('[data-row]');
  const tip = byId('tip');
  tip.hidden = !mark || mark.tagName === 'TR';
  if (!mark) return;
  for (const each of document.querySelectorAll(`[data-row="${mark.dataset.row}"]`)) {
    const lit = each instanceof SVGElement ? each.parentNode.appendChild(each.cloneNode()) : each;
    lit.classList.add('on');
  }
  tip.textContent = [mark.dataset.note, describeRow(mark.dataset.row)].filter(Boolean).join('\n');
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

function drawActivity() {
  const activity = byId('activity');
  const written = new Date(1000 * sweep.written).toLocaleString();
  const silence = Date.now() / 1000 - sweep.written;
  if (sweep.renewal === null) {
    activity.textContent = `Written ${written}`;
  } else if (silence > 3 * sweep.renewal + 120) {
    activity.className = 'stale';
    activity.textContent = `No news for ${durationText(silence)}: the run may have been killed`;
  } else {
    const plan = sweep.planned === null ? '' : `, with ${counted(sweep.planned, 'trial')} planned`;
    activity.className = 'live';
    activity.textContent = `Running${plan}. Updated ${written}`;
  }
}

/** Reloads after `delay`, but not while the reader is dragging, scrolling or has text selected. */
function keepReloading(delay) {
  let pressed = false;
  let scrolled = false;
  addEventListener('pointerdown', () => pressed = true);
  for (const type of ['pointerup', 'pointercancel', 'pointermove']) {
    addEventListener(type, event => pressed = event.buttons !== 0);
  }
  addEventListener('wheel', () => scrolled = true, {passive: true});
  const reloadIfIdle = () => {
    if (pressed || scrolled || !getSelection().isCollapsed) {
      scrolled = false;
      setTimeout(reloadIfIdle, 1000);
    } else {
      saveView();
      location.reload();
    }
  };
  setTimeout(reloadIfIdle, delay);
}

restoreView();
document.title = byId('title').textContent = sweep.title;
byId('summary').textContent = sweep.summary;
byId('clear').onclick = clearFilters;
drawActivity();
drawEdges();
drawImportance();
drawCharts();
drawFailures();
addEventListener('pointerover', highlight);
addEventListener('resize', drawCharts);
if (sweep.renewal !== null) {
  keepReloading(Math.max(5000, 500 * sweep.renewal, 10 * performance.now()));
}
)js";

}  // namespace drover::detail::trials
