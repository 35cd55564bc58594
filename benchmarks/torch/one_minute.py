"""The real data of one_minute.cpp, and its peers: a minute of Optuna, with PyTorch or with trees.

Each has a process on each core, five folds with early stopping, and drover's greedy ensemble.
"""

import copy
import math
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import optuna
import statsmodels.datasets
import torch
from fits import prepare_worker
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn import datasets, ensemble, model_selection, preprocessing
from torch import nn

from harness.serve import counted, cpus, main, new_folder, serve

Array: TypeAlias = Any
Predictor: TypeAlias = Callable[[Array], Array]
Part: TypeAlias = tuple[Array, Array]

WEEKS, PATIENCE = 52, 8


def write(folder: str) -> None:
    """A fifth of each is the test set: a random one, or the series' last."""
    doctors = statsmodels.datasets.randhie.load_pandas()
    changes = statsmodels.datasets.co2.load_pandas().data["co2"].interpolate().diff().to_numpy()[1:]
    windows = np.lib.stride_tricks.sliding_window_view(changes[:-1], WEEKS)[:, :, None]
    Path(folder).mkdir(exist_ok=True)
    for name, (x, y) in {
        "digits": datasets.load_digits(return_X_y=True),
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "randhie": (doctors.exog.to_numpy(), np.log1p(doctors.endog.to_numpy())),
        "co2": (windows, changes[WEEKS:]),
    }.items():
        parts = model_selection.train_test_split(
            x, y, test_size=0.2, shuffle=name != "co2", random_state=1
        )
        np.savez(
            Path(folder, name), **dict(zip(("x", "test_x", "y", "test_y"), parts, strict=True))
        )
    serve("written", float)


def error(predictions: Array, truth: Array) -> float:
    """The log loss, or the RMSE."""
    if predictions.ndim == 2:
        return float(-np.log(predictions[np.arange(len(truth)), truth].clip(1e-15)).mean())
    return math.sqrt(np.square(predictions - truth).mean())


class Recurrent(nn.Module):
    def __init__(self, units: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, units, depth, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(units, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def network(trial: optuna.Trial, training: Part, held_out: Part, deadline: float) -> Predictor:
    lr = trial.suggest_float("lr", 3e-4, 3e-2, log=True)
    decay = trial.suggest_float("weight_decay", 1e-4, 1, log=True)
    dropout = trial.suggest_float("dropout", 0, 0.5)
    width, depth = trial.suggest_int("width", 16, 128, log=True), trial.suggest_int("depth", 1, 2)
    x, y = training
    classify, features = y.dtype.kind == "i", x.shape[-1]
    sizes = [features, width][:depth]
    layers = [
        each for size in sizes for each in (nn.Linear(size, width), nn.GELU(), nn.Dropout(dropout))
    ]
    last = nn.Linear(width, y.max() + 1 if classify else 1)
    net = Recurrent(width // 4, depth, dropout) if x.ndim == 3 else nn.Sequential(*layers, last)
    adam = torch.optim.AdamW(net.parameters(), lr, weight_decay=decay, fused=True)
    scaler = preprocessing.StandardScaler().fit(x.reshape(-1, features))

    def scaled(rows: Array) -> torch.Tensor:
        return torch.from_numpy((rows - scaler.mean_) / scaler.scale_).float()

    def predict(rows: Array) -> Array:
        with torch.inference_mode():
            out = net.eval()(scaled(rows)).double()
        return out.softmax(1).numpy() if classify else out[:, 0].numpy() * y.std() + y.mean()

    inputs = scaled(x)
    targets = torch.from_numpy(y if classify else ((y - y.mean()) / y.std()).astype("f4")[:, None])
    loss = nn.functional.cross_entropy if classify else nn.functional.mse_loss
    best = math.inf, 0, net.state_dict()
    for epoch in range(100):
        net.train()
        for rows in torch.randperm(len(x)).split(64):
            adam.zero_grad()
            loss(net(inputs.index_select(0, rows)), targets.index_select(0, rows)).backward()
            adam.step()
        if (now := error(predict(held_out[0]), held_out[1])) < best[0]:
            best = now, epoch, copy.deepcopy(net.state_dict())
        if time.monotonic() > deadline:
            raise optuna.TrialPruned
        if epoch - best[1] == PATIENCE:
            break
    net.load_state_dict(best[2])
    return predict


def trees(trial: optuna.Trial, training: Part, held_out: Part, deadline: float) -> Predictor:
    classify = training[1].dtype.kind == "i"
    kind = (
        ensemble.HistGradientBoostingClassifier
        if classify
        else ensemble.HistGradientBoostingRegressor
    )
    model = kind(
        learning_rate=trial.suggest_float("lr", 0.02, 0.3, log=True),
        max_leaf_nodes=trial.suggest_int("leaves", 3, 128, log=True),
        min_samples_leaf=trial.suggest_int("least", 2, 100, log=True),
        l2_regularization=trial.suggest_float("l2", 1e-3, 10, log=True),
        max_features=trial.suggest_float("features", 0.1, 1),
        max_iter=1000,
        early_stopping=True,
    )

    def flat(rows: Array) -> Array:
        return rows.reshape(len(rows), -1)

    model.fit(flat(training[0]), training[1], X_val=flat(held_out[0]), y_val=held_out[1])
    if time.monotonic() > deadline:
        raise optuna.TrialPruned
    return lambda rows: (model.predict_proba if classify else model.predict)(flat(rows))


def search(
    learner: str, file: str, journal: Path, deadline: float
) -> list[tuple[Array, Array, Array]]:
    """For each config that ended: held-out predictions, their targets, and test predictions."""
    x, y, test_x = (np.load(file)[name] for name in ("x", "y", "test_x"))
    splitter = model_selection.StratifiedKFold if y.dtype.kind == "i" else model_selection.KFold
    forward = model_selection.TimeSeriesSplit(5, test_size=len(x) // 10, gap=WEEKS)
    folds = list(
        (forward if x.ndim == 3 else splitter(5, shuffle=True, random_state=1)).split(x, y)
    )
    truth, found = np.concatenate([y[rows] for _, rows in folds]), []

    def objective(trial: optuna.Trial) -> float:
        train = network if learner == "network" else trees
        models = [train(trial, (x[a], y[a]), (x[b], y[b]), deadline) for a, b in folds]
        held_out = np.concatenate(
            [each(x[rows]) for each, (_, rows) in zip(models, folds, strict=True)]
        )
        found.append(
            (
                held_out,
                truth,
                np.mean([each(test_x) for each in models[-1 if x.ndim == 3 else 0 :]], 0),
            )
        )
        return error(held_out, truth)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True)
    storage = JournalStorage(JournalFileBackend(str(journal)))
    study = optuna.create_study(
        storage=storage, sampler=sampler, study_name="all", load_if_exists=True
    )
    study.optimize(objective, timeout=deadline - time.monotonic())
    return found


def tune(learner: str, file: str) -> None:
    def play(_timed: bool) -> tuple[float, float]:
        task = learner, file, new_folder() / "journal", time.monotonic() + 60
        with multiprocessing.get_context("fork").Pool(cpus(), prepare_worker) as pool:
            found = [each for part in pool.starmap(search, [task] * cpus(), 1) for each in part]
        truth = found[0][1]
        chosen: list[Any] = []
        best = sorted(found, key=lambda each: error(each[0], truth))[:25]

        def error_of(members: list[Any]) -> float:
            return error(np.mean([each[0] for each in members], 0), truth)

        for _ in range(16):
            chosen.append(min(best, key=lambda each: error_of([*chosen, each])))
        members = min((chosen[: n + 1] for n in range(16)), key=error_of)
        return error(np.mean([each[2] for each in members], 0), np.load(file)["test_y"]), len(found)

    serve(counted(cpus(), "worker"), play)


if __name__ == "__main__":
    main(write, tune)
