"""The hypervolume that each searcher finds for several objectives. See docs/performance.md."""

import math
import multiprocessing
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import hpo_benchmarks
import numpy as np
import optuna
from optuna._hypervolume import compute_hypervolume
from search_problems import Parameter, Values, parameters_of
from search_quality import TRIALS, command_for, suggested

from harness import serve

SEEDS = 20
SAMPLERS: dict[str, Callable[..., Any]] = {
    "TPE": optuna.samplers.TPESampler,
    "multivariate TPE": partial(optuna.samplers.TPESampler, multivariate=True),
    "NSGA-II": partial(optuna.samplers.NSGAIISampler, population_size=20),
}


@dataclass(frozen=True)
class Problem:
    name: str
    parameters: list[Parameter]
    losses: Callable[[Values], Sequence[float]]
    reseed: Callable[[int], None] = lambda _seed: None


def table(source: Any, name: str, *metrics: str) -> Problem:
    """Each objective is the logarithm of an error, a time or a size."""
    bench, space = source(name, metric_names=list(metrics)), source.search_space

    def losses(x: Values) -> list[float]:
        found = bench({key: space[key][int(i)] for key, i in zip(space, x, strict=True)})
        return [math.log(100 - found[m] if m == "val_acc" else found[m]) for m in metrics]

    return Problem(f"{name}: {', '.join(metrics)}", parameters_of(source), losses, bench.reseed)


def zdt(kind: int, x: Values) -> list[float]:
    g = 1 + 9 * statistics.mean(x[1:])
    ripple = x[0] / g * math.sin(10 * math.pi * x[0]) if kind == 3 else 0
    return [x[0], g * (1 - math.sqrt(x[0] / g) - ripple)]


def dtlz2(x: Values) -> list[float]:
    radius, (a, b) = 1 + sum((v - 0.5) ** 2 for v in x[2:]), (v * math.pi / 2 for v in x[:2])
    return [radius * v for v in (math.cos(a) * math.cos(b), math.cos(a) * math.sin(b), math.sin(a))]


@cache
def problems() -> list[Problem]:
    lib, nas, cube = (
        hpo_benchmarks.HPOLib,
        hpo_benchmarks.NASBench201,
        [Parameter("real", 0, 1)] * 6,
    )
    return [
        table(lib, "naval_propulsion", "val_loss", "train_time"),
        table(lib, "protein_structure", "val_loss", "model_size"),
        table(nas, "cifar10", "val_acc", "latency"),
        Problem("ZDT1", cube, partial(zdt, 1)),
        Problem("ZDT3", cube, partial(zdt, 3)),
        table(lib, "parkinsons_telemonitoring", "val_loss", "train_time", "model_size"),
        table(lib, "slice_localization", "val_loss", "train_time", "model_size"),
        table(nas, "cifar100", "val_acc", "latency", "model_size"),
        Problem("DTLZ2", cube, dtlz2),
    ]


def with_drover(program: str, method: str, problem: Problem, seed: int) -> list[Sequence[float]]:
    found = []
    command = command_for(program, method, problem.parameters, seed)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        for line in run.stdout:
            found.append(problem.losses([*map(float, line.split()[: len(problem.parameters)])]))
            print(*found[-1], file=run.stdin, flush=True)
    return found


def with_optuna(
    sampler: str, problem: Problem, objectives: int, seed: int
) -> list[Sequence[float]]:
    directions = ["minimize"] * objectives
    study = optuna.create_study(directions=directions, sampler=SAMPLERS[sampler](seed=seed))
    study.optimize(lambda trial: problem.losses(suggested(trial, problem.parameters)), TRIALS)
    return [trial.values for trial in study.trials]


def mean_hypervolume(program: str, name: str, problem: Problem) -> float:
    """An objective counts from the best of 1,000 random configs up to their 90th percentile."""
    problem.reseed(0)
    sample = np.concatenate([with_drover(program, "random", problem, SEEDS + n) for n in range(10)])
    best, poor = sample.min(0), np.quantile(sample, 0.9, 0)
    volumes = []
    for seed in range(SEEDS):
        problem.reseed(seed)
        if name in SAMPLERS:
            found = with_optuna(name, problem, len(best), seed)
        else:
            found = with_drover(program, "1" if name == "drover" else name, problem, seed)
        serve.check(len(found) == TRIALS, f"{TRIALS} trials")
        scaled = ((np.array(found) - best) / (poor - best)).clip(max=1)
        volumes.append(compute_hypervolume(scaled, np.ones(len(best))))
    return statistics.mean(volumes)


def on_problem(program: str, name: str, number: int) -> float:
    return mean_hypervolume(program, name, problems()[number])


def fronts(program: str, output: str, name: str) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def play(_timed: bool) -> float:
        numbers = range(len(problems()))
        with multiprocessing.get_context("fork").Pool(serve.cpus()) as pool:
            volumes = pool.map(partial(on_problem, program, name), numbers, chunksize=1)
        lines = [f"{each.name}: {v:.4f}\n" for each, v in zip(problems(), volumes, strict=True)]
        Path(output, f"search_fronts {name}.txt").write_text("".join(lines))
        return statistics.mean(volumes)

    serve.serve(f"{SEEDS} seeds of {TRIALS} trials", play)


if __name__ == "__main__":
    serve.main(fronts)
