"""Uses the pages that page.cpp wrote, with a mouse, and compares them with results.csv."""

import csv
import shutil
import sys
from pathlib import Path

from browser import Browser

chromium, folder, markup = sys.argv[1], Path(sys.argv[2]), sys.argv[3]


def visit(name):
    page.open(folder / name / "report.html")
    with (folder / name / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(name):
    return page.each("tbody tr", f"e.cells[{page.each('th').index(name)}].textContent")


def rows_in(selector):
    return sorted(page.each(f"{selector} [data-row]:not(.on)", "+e.dataset.row"))


def assert_shows(rows):
    assert rows, "this would check nothing"
    assert column("trial") == [row["trial"] for row in rows]
    wanted = [int(row["rank"]) - 1 for row in rows]
    scored = [int(row["rank"]) - 1 for row in rows if row["score"]]
    assert rows_in("#parallel") == wanted
    assert rows_in("#curves figure:nth-child(2)") == wanted
    assert rows_in("#parameters figure:first-child") == scored
    failed = {int(row["rank"]) - 1 for row in rows if row["status"] == "failed"}
    assert rows_in("#progress") == sorted(set(scored) - failed)


def brush_rates(high, low):
    """Drags from one label of the axis to another."""
    x, _ = page.centre('[data-axis="lr"] .track')
    height = "e.y.baseVal[0].value + e.ownerSVGElement.getBoundingClientRect().y"
    heights = dict(page.each('[data-axis="lr"] text.y', f"[e.textContent, {height}]"))
    page.drag((x, heights[high]), (x, heights[low]))


def check_filters():
    rows = visit("24")
    assert_shows(rows)
    assert rows_in("#steps figure") == list(range(24))

    brush_rates("0.01", "0.001")
    in_range = [row for row in rows if 0.001 <= float(row["lr"]) <= 0.01]
    assert_shows(in_range)
    assert len(rows_in("#steps figure")) == len(in_range) < len(rows)
    page.click('[data-axis="opt"] .choice', "adam")
    assert_shows([row for row in in_range if row["opt"] == "adam"])
    page.click('[data-axis="lr"] .track')
    assert_shows([row for row in rows if row["opt"] == "adam"])
    page.click("#clear")
    page.click("#statuses button", "pruned by asha")
    assert_shows([row for row in rows if row["stopped by"] != "asha"])
    assert "completed by patience" in column("status")
    page.click("#clear")
    assert_shows(rows)

    page.click("th", "dropout")
    by_dropout = [row["trial"] for row in sorted(rows, key=lambda row: float(row["dropout"]))]
    assert column("trial") == by_dropout
    page.click("th", "dropout")
    assert column("trial") == by_dropout[::-1]

    page.mouse("Moved", *page.centre('#progress circle[data-row="0"]'))
    assert page.each("#tip:not([hidden])")[0].startswith(f"trial {rows[0]['trial']},")
    assert page.each("tr.on, #curves path.on", "e.dataset.row") == ["0"] * 3


def check_text_stays_text():
    visit("5")
    assert page.each("#failures pre") == [markup]
    assert markup in page.each("#leaderboard .note")[0]
    assert markup in page.each("#summary")[0]
    assert page.each("img") == []


def table_top():
    return page.each("#scroll", "e.getBoundingClientRect().y")[0]


def check_reload():
    rows = visit("running")
    assert page.each("#activity")[0].startswith("Running")
    page.evaluate("sweep.written -= 86400; drawActivity()")
    assert "may have been killed" in page.each("#activity")[0]
    brush_rates("0.01", "0.001")
    page.click("th", "rank")
    page.click("th", "rank")
    before, top = column("trial"), table_top()
    assert 0 < len(before) < len(rows)

    page.mouse("Pressed", 5, 500, buttons=1)
    page.evaluate("timers.pop()()")
    assert page.evaluate("timers.length") == 1, "it waits while a button is down"
    page.mouse("Released", 5, 500)

    shutil.copy(folder / "24" / "report.html", folder / "running")  # the run ends
    page.loading(lambda: page.evaluate("timers.pop()()"))
    assert page.each("#activity")[0].startswith("Written")
    assert column("trial") == before
    assert page.evaluate("scrollY") > 0 and abs(table_top() - top) < 1
    assert page.evaluate("timers.length") == 0


def check_large_sweep():
    rows = visit("2000")
    assert len(column("trial")) == 100
    page.click("#more")
    assert column("trial") == [row["trial"] for row in rows[:400]]

    cells = page.each(".bars span")
    shares = {name: int(share[:-1]) for name, share in zip(cells[::3], cells[2::3], strict=True)}
    assert list(shares)[:3] == ["lr", "opt", "hidden"], shares
    assert shares["lr"] > 60, shares
    assert all(shares[name] <= 1 for name in ("act", "dropout", "opt.momentum")), shares

    # The staircase only falls, and ends at the best trial's dot.
    points = page.each(".record", "e.getAttribute('d')")[0][1:].split("L")
    heights = [float(point.split()[1]) for point in points]
    best = page.each('#progress circle[data-row="0"]', "+e.getAttribute('cy')")[0]
    assert heights == sorted(heights) and heights[0] < heights[-1]
    assert abs(heights[-1] - best) < 0.06

    noise = "{const r = seededRandom(); scores.forEach((_, i) => scores[i] = r());}"
    assert "do not predict" in page.evaluate(f"{noise} measureImportance()")


def check_other_sweeps():
    visit("0")
    assert page.each("#count") == ["0 of 0 trials shown"]

    rows = visit("repeats")
    assert column("trial") == [row["trial"] for row in rows] and len(rows) == 8
    assert abs(float(column("score spread")[0]) / float(rows[0]["score spread"]) - 1) < 1e-4
    assert column("repeat scores")[0].count(",") == 2
    assert len(rows_in("#timeline")) == 24
    best = '#curves figure:first-child [data-row="0"]'
    assert len(page.each(f"path:is({best}):not(.ranked)")) == 3
    dots = page.each(f"circle:is({best})", "+e.getAttribute('cy')")
    (score,) = page.each(f"path.ranked:is({best})", "e.getBBox().y")
    assert len(dots) == 3 and min(dots) <= score <= max(dots)

    # Most rates are near the top, which alone would suggest a linear axis.
    visit("crowded")
    middle = "scaleOf(dimensions.find(each => each.name === 'lr')).place(0.01)"
    assert abs(page.evaluate(middle) - 0.5) < 0.01

    rows = visit("front")
    coloured = page.each("#front circle.top", "+e.dataset.row")
    assert sorted(int(rows[row]["trial"]) for row in coloured) == [0, 1, 3, 4, 6, 7, 9, 10]
    assert len(page.each("#front circle.rest")) == 12

    visit("population")
    assert not page.each("#front circle")
    assert column("forked from") == ["2", "1", "0", ""]
    assert page.each("#schedule figcaption") == ["lr"]
    assert "none for a population" in page.each("#importance")[0]
    assert page.each("#schedule circle", "+e.dataset.row") == [3, 2, 1, 0]


with Browser(chromium) as page:
    check_filters()
    check_text_stays_text()
    check_reload()
    check_large_sweep()
    check_other_sweeps()
