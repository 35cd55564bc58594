"""Whole Python programs that train many models, with the models and data of training.cpp."""

from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Event

import torch
import torch.multiprocessing
from forecaster import Forecaster, check_learnt, rates, samples, waves
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness.isolation import local_ray
from harness.serve import counted, cpus, main, new_folder, serve


def fit(net: nn.Module, adam: torch.optim.Adam, data: TensorDataset, batch_size: int) -> float:
    """One epoch. Returns the last batch's loss."""
    for inputs, targets in DataLoader(data, batch_size, shuffle=True):
        adam.zero_grad()
        loss = nn.functional.mse_loss(net(inputs), targets)
        loss.backward()
        adam.step()
    return loss.item()


def train(lr: float, series: torch.Tensor) -> float:
    torch.manual_seed(round(lr * 1e4))
    net = Forecaster()
    data = TensorDataset(*samples(series))
    return fit(net, torch.optim.Adam(net.parameters(), lr), data, 128)


def pool_sweep() -> None:
    def play(timed: bool) -> float:
        series = waves().share_memory_()
        with torch.multiprocessing.get_context("spawn").Pool(cpus()) as pool:
            losses = pool.starmap(train, [(lr, series) for lr in rates(timed)], chunksize=1)
        return check_learnt(losses, len(rates(timed)))

    serve(counted(cpus(), "worker"), play)


def tune_sweep() -> None:
    from ray import tune

    def trial(config: dict[str, float], series: torch.Tensor) -> None:
        tune.report({"loss": train(config["lr"], series)})

    def play(timed: bool) -> float:
        with local_ray(cpus()):
            results = tune.Tuner(
                tune.with_parameters(trial, series=waves()),
                param_space={"lr": tune.grid_search(rates(timed))},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(storage_path=str(new_folder()), verbose=0),
            ).fit()
            return check_learnt([result.metrics["loss"] for result in results], len(rates(timed)))

    serve(f"{counted(cpus(), 'actor')}, reused", play)


def train_and_hold(x: torch.Tensor, losses: "SimpleQueue[float]", release: Event) -> None:
    net = nn.Sequential(nn.Linear(x.size(1), 8), nn.Tanh(), nn.Linear(8, 1))
    adam = torch.optim.Adam(net.parameters(), 1e-3)
    losses.put(fit(net, adam, TensorDataset(x, x[:, :1]), 256))
    release.wait()


def pool_memory() -> None:
    models = 8
    x = torch.empty(500_000, 1000).share_memory_().uniform_(-1, 1)
    context = torch.multiprocessing.get_context("spawn")
    losses, release = context.SimpleQueue(), context.Event()

    def play(_timed: bool) -> float:
        check_learnt([losses.get() for _ in range(models)], models)
        return x.nbytes

    # As the initialiser, since a queue cannot be a task's argument.
    with context.Pool(models, train_and_hold, (x, losses, release)):
        serve("8 workers", play)
        release.set()


if __name__ == "__main__":
    main(pool_sweep, tune_sweep, pool_memory)
