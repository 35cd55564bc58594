"""Reads the folder that sweeps.cpp wrote, with readers that are not drover's."""

import csv
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

folder = Path(sys.argv[1])
markup = '</td><img src=x>,"é"\n&amp;'

events = EventAccumulator(str(folder / "tensorboard" / "1")).Reload()
assert sorted(events.Tags()["scalars"]) == ["loss", "noise"]
assert [event.step for event in events.Scalars("loss")] == [1, 2, 3, 4]
for event in events.Scalars("loss"):
    assert math.isclose(event.value, 1 + 1 / event.step, rel_tol=1e-6)
    assert abs(event.wall_time - (folder / "results.csv").stat().st_mtime) < 600

with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file, strict=True))
assert [row["quirk"] for row in rows] == ["'=1+1", markup, "caf\ufffd", "diverge"]
assert [float(row["level"]) for row in rows] == [-1, 1, 2, 3]
assert [row["score"] for row in rows] == ["-0.75", "1.25", "2.25", ""]
assert math.isnan(float(rows[3]["last loss"]))

# The report suite checks the page in a browser.
assert "<img" not in (folder / "report.html").read_text(encoding="utf-8")
