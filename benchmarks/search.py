"""The peers of search_speed, on the same space and loss as in search.cpp."""

import importlib
import math
import statistics
from typing import Any

from harness import serve

HISTORY = 1000
CHOICES = 20


def loss(trial: Any) -> float:
    lr = trial.suggest_float("lr", 1e-5, 1, log=True)
    trial.suggest_float("decay", 1e-6, 0.1, log=True)
    trial.suggest_float("momentum", 0, 1)
    dropout = trial.suggest_float("dropout", 0, 0.5)
    trial.suggest_float("smoothing", 0, 0.2)
    trial.suggest_float("warm_up", 0, 0.3)
    layers = trial.suggest_int("layers", 1, 8)
    trial.suggest_int("width", 16, 1024, log=True)
    activation = trial.suggest_categorical("activation", ["relu", "gelu", "tanh"])
    trial.suggest_categorical("schedule", ["constant", "cosine", "linear"])
    return abs(math.log10(lr) + 3) + dropout + abs(layers - 3) + (activation != "gelu")


def speed(name: str) -> None:
    library = importlib.import_module(name)
    if name == "optuna":
        library.logging.set_verbosity(library.logging.WARNING)

    def play(_timed: bool) -> float:
        sampler = library.samplers.TPESampler(seed=1, n_startup_trials=HISTORY)
        study = library.create_study(sampler=sampler)
        study.optimize(loss, n_trials=HISTORY + 1)  # the first choice fills its caches
        seconds = serve.seconds(lambda: study.optimize(loss, n_trials=CHOICES))
        mean = statistics.mean(trial.value for trial in study.trials[-CHOICES:])
        serve.check(mean < 3, "better configs than random ones")
        return seconds * 1000 / CHOICES

    serve.serve("TPESampler, in memory", play)


if __name__ == "__main__":
    serve.main(speed)
