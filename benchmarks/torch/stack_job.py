"""The job of stacks.py and stacks_jax.py: its data, its rates, its files and its check."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from harness.serve import check

Array: TypeAlias = Any

FEATURES, BATCH, EPOCHS, MODELS = 16, 128, 5, 128
TRAINING_ROWS, VALIDATION_ROWS = 20_000, 4_000


def table(rows: int) -> tuple[Array, Array]:
    """The inputs and the targets."""
    columns = np.arange(FEATURES)
    x = np.sin(np.outer(np.arange(1, rows + 1), 0.37 + 0.61 * columns) + columns**2).astype("f4")
    return x, x[:, 0] * x[:, 1] + 0.5 * x[:, 2] - abs(x[:, 3])


def model_numbers(count: int) -> range:
    """Evenly spaced among all the models. A model's number is also its seed."""
    return range(0, MODELS, MODELS // count)[:count]


def rate_of(model: int) -> float:
    return 0.001 * 10 ** (model / (MODELS - 1))


def in_stacks(models: range, size: int) -> list[range]:
    return [models[first : first + size] for first in range(0, len(models), size)]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes this name only once it is whole."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        yield file
    partial.replace(path)


def check_losses(best: list[float], models: int, *, timed: bool) -> int:
    """A warm-up is too short to learn from."""
    check(len(best) == models and all(map(math.isfinite, best)), "a finite loss for each model")
    check(not timed or max(best) < 0.03, f"models that have learnt, but one has {max(best)}")
    return models
