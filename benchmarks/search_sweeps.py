"""TPE beside Optuna's as a sweep uses it: with eight trials in flight, or under pruning."""

import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import optuna
import search_problems
from search_problems import Problem, Values
from search_quality import TRIALS, command_for, suggested, with_drover

from harness import serve

SEEDS, IN_FLIGHT, EPOCHS = 20, 8, 27

Curve: TypeAlias = Callable[[Values], list[float]]
Found: TypeAlias = tuple[float, int]  # the best loss, and the epochs in all


@cache
def problems() -> list[Problem]:
    return list(search_problems.problems())[::3]


def in_flight(program: str, problem: Problem, seed: int) -> tuple[Found, Found]:
    ours = min(with_drover(program, str(IN_FLIGHT), problem, seed))
    problem.reseed(seed)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    running: deque[tuple[Any, Values]] = deque()
    for number in range(TRIALS + IN_FLIGHT - 1):
        if number < TRIALS:
            running.append((trial := study.ask(), suggested(trial, problem.parameters)))
        if number >= IN_FLIGHT - 1:
            trial, values = running.popleft()
            study.tell(trial, problem.loss(values))
    return (ours, TRIALS * EPOCHS), (study.best_value, TRIALS * EPOCHS)


def curves_for(program: str, problem: Problem) -> Curve:
    """A curve falls as 1 / epoch to the config's loss, from up to a quartile's width above it."""
    low, middle, _ = statistics.quantiles(with_drover(program, "random", problem, SEEDS))

    def curve(x: Values) -> list[float]:
        loss, lag = problem.loss(x), random.Random(str([*map(float, x)])).random() * (middle - low)
        return [loss + lag * (1 / epoch - 1 / EPOCHS) for epoch in range(1, EPOCHS + 1)]

    return curve


def pruned(program: str, problem: Problem, seed: int) -> tuple[Found, Found]:
    curve, ours, theirs = curves_for(program, problem), [], []
    command = command_for(program, "asha", problem.parameters, seed)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"DROVER_INLINE": "1", "BENCH_RESULTS": folder}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as run:
            assert run.stdout
            for line in run.stdout:
                losses = curve([*map(float, line.split()[: len(problem.parameters)])])
                print(*losses, file=run.stdin, flush=True)
                ours += losses[: int(next(run.stdout))]
        serve.check(run.returncode == 0, "a whole sweep")

    def objective(trial: Any) -> float:
        for epoch, loss in enumerate(curve(suggested(trial, problem.parameters)), 1):
            theirs.append(loss)
            trial.report(loss, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned
        return theirs[-1]

    halving = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    sampler = optuna.samplers.TPESampler(seed=seed)
    optuna.create_study(sampler=sampler, pruner=halving).optimize(objective, TRIALS)
    return (min(ours), len(ours)), (min(theirs), len(theirs))


def contest(program: str, way: str, number: int, seed: int) -> tuple[Found, Found]:
    problem = problems()[number]
    problem.reseed(seed)
    return {"in_flight": in_flight, "pruned": pruned}[way](program, problem, seed)


def compare(program: str, way: str) -> None:
    """Gives the share of contests that drover wins, a tie being half, and of Optuna's epochs."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def play(_timed: bool) -> tuple[float, float]:
        tasks = [(number, seed) for number in range(len(problems())) for seed in range(SEEDS)]
        with multiprocessing.get_context("fork").Pool(serve.cpus()) as pool:
            results = pool.starmap(partial(contest, program, way), tasks, chunksize=1)
        wins = [(ours[0] < theirs[0]) + (ours[0] == theirs[0]) / 2 for ours, theirs in results]
        epochs = [sum(each[side][1] for each in results) for side in (0, 1)]
        return 100 * statistics.mean(wins), 100 * epochs[0] / epochs[1]

    serve.serve(f"{SEEDS} seeds of {TRIALS} trials", play)


if __name__ == "__main__":
    serve.main(compare)
