"""The jobs of fits.cpp, for its peers: the data, the folds and the configs."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from harness.serve import check

Array: TypeAlias = Any

BATCH, WINDOW = 128, 100


@dataclass(frozen=True)
class Job:
    model: str
    fields: tuple[Array, ...]  # the inputs and the targets; for the LSTM, only its series
    folds: list[tuple[Array, Array]]  # the samples that each trains on, and holds out
    configs: list[tuple[int, float]]  # a width and a rate
    epochs: int
    good_loss: float

    def check(self, losses: list[float]) -> int:
        check(len(losses) == len(self.configs) * len(self.folds), "a loss for each model")
        check(
            all(map(math.isfinite, losses)) and max(losses) < self.good_loss, f"not {max(losses)}"
        )
        return len(losses)


def numbers(rows: int) -> Array:
    columns = np.arange(16)
    return np.sin(np.outer(np.arange(1, rows + 1), 0.37 + 0.61 * columns) + columns**2).astype("f4")


def grid(rates: int, *widths: int) -> list[tuple[int, float]]:
    return [(width, 0.001 * 10 ** (n / (rates - 1))) for width in widths for n in range(rates)]


def job_for(model: str) -> Job:
    if model == "mlp":
        x, rows = numbers(24_000), np.arange(24_000)
        y = x[:, 0] * x[:, 1] + 0.5 * x[:, 2] - abs(x[:, 3])
        return Job(model, (x, y), [(rows[:20_000], rows[20_000:])], grid(128, 32), 5, 0.03)
    if model == "tabular":
        x, rows = numbers(20_000), np.arange(20_000)
        a, b = (rows + 1) * 7 % 12, (rows + 1) // 3 % 40
        labels = np.argmax([x[:, 0] * x[:, 1] + a % 2, x[:, 2], b % 2 - x[:, 3]], 0)
        parts = np.split(np.random.default_rng(1).permutation(rows), 5)
        folds = [(np.setdiff1d(rows, part), part) for part in parts]
        return Job(model, (x, np.stack([a, b], 1), labels), folds, grid(8, 128, 64, 32), 5, 0.3)
    series = np.sin(np.outer(np.arange(51_124), [0.05, 0.11, 0.23])).astype("f4")
    configs = [(9, 0.003 + 0.0005 * n) for n in range(15)]
    return Job(
        model, (series,), [(np.arange(49_900), np.arange(50_000, 51_024))], configs, 1, 0.025
    )


def gpu_job(model: str, width: str, rates: str, epochs: str, *, timed: bool) -> Job:
    """A warm-up has two rates and a few batches."""
    job = job_for(model)
    if timed:
        configs = grid(int(rates), int(width))
        return replace(job, configs=configs, epochs=int(epochs), good_loss=2 * job.good_loss)
    folds = [(training[:700], held_out[:BATCH]) for training, held_out in job.folds[:2]]
    return replace(job, folds=folds, configs=grid(2, int(width)), epochs=1, good_loss=math.inf)
