"""Ranks the searchers by the best loss that each finds. docs/performance.md gives the method."""

import hashlib
import json
import math
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import optuna
import rustuna
import search_problems
from search_problems import Parameter, Problem

from harness import serve

SEEDS = 30
TRIALS = 100

# Searches a problem with a seed, and returns each trial's loss.
Searcher: TypeAlias = Callable[[Problem, int], list[float]]
# A figure for each seed, by "family: problem".
Results: TypeAlias = dict[str, list[float]]


def command_for(program: str, method: str, parameters: list[Parameter], seed: int) -> list[str]:
    command = [program, "searcher", method, str(TRIALS), str(seed)]
    for p in parameters:
        condition = () if p.parent is None else (p.parent, *p.among)
        command.append(" ".join(map(str, (p.kind, p.low, p.high, *condition))))
    return command


def with_drover(program: str, method: str, problem: Problem, seed: int) -> list[float]:
    command = command_for(program, method, problem.parameters, seed)
    losses = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        for line in run.stdout:
            values = [float(word) for word in line.split()[: len(problem.parameters)]]
            losses.append(problem.loss(values))
            print(losses[-1], file=run.stdin, flush=True)
    return losses


def suggested(trial: Any, parameters: list[Parameter]) -> list[float]:
    chosen: dict[int, float] = {}
    for i, p in enumerate(parameters):
        if p.parent is not None and chosen.get(p.parent) not in p.among:
            continue
        if p.kind == "real":
            chosen[i] = trial.suggest_float(f"x{i}", p.low, p.high)
        elif p.kind == "integer":
            chosen[i] = trial.suggest_int(f"x{i}", p.low, p.high)
        else:
            chosen[i] = trial.suggest_categorical(f"x{i}", list(range(int(p.high) + 1)))
    return [chosen.get(i, 0) for i in range(len(parameters))]


def with_peer(library: Any, problem: Problem, seed: int) -> list[float]:
    study = library.create_study(sampler=library.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: problem.loss(suggested(trial, problem.parameters)), n_trials=TRIALS
    )
    return [trial.value for trial in study.trials]


def best_losses(searcher: Searcher) -> Results:
    results: Results = {}
    for problem in search_problems.problems():
        best = results[f"{problem.family}: {problem.name}"] = []
        for seed in range(SEEDS):
            problem.reseed(seed)
            losses = searcher(problem, seed)
            serve.check(len(losses) == TRIALS, f"{TRIALS} trials")
            best.append(min(losses))
    return results


def kept(file: Path, code: Path, searcher: Searcher) -> Results:
    """Searches again only if the searcher's code or this benchmark has changed."""
    sources = (code, Path(__file__), Path(search_problems.__file__))
    stamp = hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()
    if not file.exists() or json.loads(file.read_text())["stamp"] != stamp:
        file.write_text(json.dumps({"stamp": stamp, "results": best_losses(searcher)}))
    return json.loads(file.read_text())["results"]


def ranks(name: str, everyone: dict[str, Results]) -> Results:
    """The best of a seed has rank 1, and equals share their ranks."""

    def rank(problem: str, seed: int) -> float:
        own = everyone[name][problem][seed]
        losses = [results[problem][seed] for results in everyone.values()]
        return sum(loss < own for loss in losses) + (1 + losses.count(own)) / 2

    return {problem: [rank(problem, seed) for seed in range(SEEDS)] for problem in everyone[name]}


def mean_rank(ranked: Results, prefix: str = "") -> tuple[float, float]:
    """Over the problems whose names start so, with its standard error over the seeds."""
    rows = [row for problem, row in ranked.items() if problem.startswith(prefix)]
    by_seed = [statistics.mean(column) for column in zip(*rows, strict=True)]
    return statistics.mean(by_seed), statistics.stdev(by_seed) / math.sqrt(SEEDS)


def tables(everyone: dict[str, Results]) -> str:
    def table(title: str, rows: dict[str, list[str]]) -> str:
        lines = [[title, *everyone], ["---"] * (1 + len(everyone))]
        lines += [[label, *cells] for label, cells in rows.items()]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)

    ranked = [ranks(name, everyone) for name in everyone]
    problems = list(ranked[0])
    families = dict.fromkeys([*(problem.split(":")[0] for problem in problems), ""])
    means = {
        family or "all": ["{:.2f} ±{:.2f}".format(*mean_rank(each, family)) for each in ranked]
        for family in families
    }
    medians = {
        problem: [
            f"{statistics.median(results[problem]):.5g} ({statistics.mean(each[problem]):.2f})"
            for results, each in zip(everyone.values(), ranked, strict=True)
        ]
        for problem in problems
    }
    return f"{table('Mean rank', means)}\n{table('Median best loss (mean rank)', medians)}"


def quality(program: str, output: str, name: str) -> None:
    """A rank needs everyone's results, so the first side makes them and the rest reuse them."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searchers: dict[str, tuple[str, Searcher]] = {
        "drover": (program, partial(with_drover, program, "1")),
        "Optuna": (optuna.version.__file__, partial(with_peer, optuna)),
        "Rustuna": (rustuna._rustuna.__file__, partial(with_peer, rustuna)),
        "random": (program, partial(with_drover, program, "random")),
    }
    folder = Path(output, "search_quality")
    folder.mkdir(exist_ok=True)

    def play(_timed: bool) -> float:
        everyone = {
            each: kept(folder / f"{each}.json", Path(code), searcher)
            for each, (code, searcher) in searchers.items()
        }
        folder.with_suffix(".md").write_text(tables(everyone), encoding="utf-8")
        return mean_rank(ranks(name, everyone))[0]

    serve.serve(f"{SEEDS} seeds of {TRIALS} trials", play)


if __name__ == "__main__":
    serve.main(quality)
