"""Reads the pages that searches.cpp left in FOLDER."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "report"))
from browser import Browser

folder = Path(sys.argv[2])
with Browser(sys.argv[1]) as page:
    page.open(folder / "numbers/report.html")
    assert len(page.each("#review figure:first-child path.mark")) == 3
    assert len(page.each("#review figure:nth-child(2) circle")) == 240
    rows = page.each("#review tr:has(td)", "[...e.cells].map(cell => cell.textContent)")
    assert [row[0] for row in rows] == ["this model", "a constant guess"]
    assert float(rows[0][1]) < 0.1 < 0.8 < float(rows[1][1])
    assert "lr, 0.01, is at the high end" in page.each("#edges")[0]
    assert len(page.each("#front circle.rest")) == 3 and len(page.each("#front circle.top")) == 2

    page.open(folder / "classes/report.html")
    counts = page.each("#review td.count", "+e.textContent")
    assert len(counts) == 4 and sum(counts) == 240 and counts[0] + counts[3] > 220
    assert page.each("#review figure:nth-child(2) tr:first-child th") == ["", "-1", "7"]
    assert page.each("#edges") == [""]
