"""Plays the sides of one case in turn."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass

from harness.cases import Case, Command, Metric, Settings
from harness.side import Sample, Side


@dataclass(frozen=True)
class Score:
    setting: str
    values: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.values)


@dataclass(frozen=True)
class Row:
    metric: Metric
    drover: Score
    peers: dict[str, Score]
    floor: Score | None

    def lead_over(self, other: Score) -> float:
        ratio = self.drover.median / other.median
        return ratio if self.metric.higher_is_better else 1 / ratio


def best_of(settings: Settings, metric: Metric, running: ExitStack) -> Side:
    """Warms up each setting, tries it for a round, and keeps the process of the best."""
    merits: dict[Side, float] = {}
    for command in settings:
        side = running.enter_context(Side(command))
        side.play(timed=False)
        figure = metric.read(side.play(timed=True)) if len(settings) > 1 else 0
        merits[side] = figure if metric.higher_is_better else -figure
        if len(merits) > 1:
            worse = min(merits, key=merits.__getitem__)
            del merits[worse]
            worse.close()
    return next(iter(merits))


def whole_process(command: Command, *, timed: bool) -> tuple[str, Sample]:
    with Side(command) as side:
        sample = side.play(timed=timed)
        sample.pss = side.weigh()
        sample.wall = side.close()
        return side.setting, sample


def entrants_of(case: Case) -> dict[str, Settings]:
    floor = {"floor": [case.floor]} if case.floor else {}
    return {"drover": case.drover, **case.further_sides, **case.peers, **floor}


def rehearse(case: Case) -> None:
    """Plays one warm-up of each side, which checks its output."""
    for choices in entrants_of(case).values():
        whole_process(choices[0], timed=False)


def run(case: Case, rounds: int | None) -> list[Row]:
    entrants = entrants_of(case)
    settings: dict[str, str] = {}
    samples: dict[str, list[Sample]] = {name: [] for name in entrants}

    with ExitStack() as running:
        warm: dict[str, Side] = {}
        for name, choices in entrants.items():
            if not case.whole_process:
                warm[name] = best_of(choices, case.metrics[0], running)
            elif case.warm_up:
                whole_process(choices[0], timed=False)
        for _ in range(rounds or case.rounds):
            for name, choices in entrants.items():
                if case.whole_process:
                    settings[name], sample = whole_process(choices[0], timed=True)
                else:
                    settings[name], sample = warm[name].setting, warm[name].play(timed=True)
                samples[name].append(sample)

    rows = []
    for metric in case.metrics:
        names = ["drover"] if metric.alone else entrants
        scores = {n: Score(settings[n], [metric.read(s) for s in samples[n]]) for n in names}
        peers = {name: scores[name] for name in case.peers if name in scores}
        ours = scores[metric.name if metric.drover else "drover"]
        rows.append(Row(metric, ours, peers, scores.get("floor")))
    return rows
