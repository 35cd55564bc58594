"""The sweeps of gpu_sweep.cpp in PyTorch, with all the data on the GPU and every step graphed."""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from fit_jobs import BATCH, Job, gpu_job
from forecaster import Forecaster, samples
from models import Tabular, mlp
from replayed import Replayed
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from harness.serve import counted, main, new_folder, serve

job: Job
fields: tuple[Tensor, ...]


def prepare_worker(given: Job) -> None:
    global job, fields
    torch.set_num_threads(1)
    job, fields = given, tuple(torch.from_numpy(each).cuda() for each in given.fields)
    if job.model == "lstm":
        fields = samples(fields[0])


def build() -> nn.Module:
    width = job.configs[0][0]
    return {"lstm": Forecaster, "mlp": mlp, "tabular": lambda: Tabular(width)}[job.model]().cuda()


def loss_of(net: Callable[..., Tensor], *batch: Tensor) -> Tensor:
    outputs = net(*batch[:-1])
    if job.model == "tabular":
        return -outputs.log_softmax(1).gather(1, batch[-1][:, None]).mean()
    return (outputs - batch[-1].view(-1, 1)).square().mean()


def train_one(rate: float, folder: Path) -> float:
    net = build()
    adam = torch.optim.Adam(net.parameters(), rate, fused=True, capturable=True)
    training, held_out = (torch.from_numpy(part).cuda() for part in job.folds[0])

    def learn(rows: Tensor) -> Tensor:
        adam.zero_grad()
        loss = loss_of(net, *(each[rows] for each in fields))
        loss.backward()
        adam.step()
        return loss.detach()

    step, history = Replayed(learn, BATCH), []
    for _ in range(job.epochs):
        for rows in training[torch.randperm(len(training))].split(BATCH):
            step(rows)
        with torch.no_grad():
            loss = loss_of(net, *(each[held_out] for each in fields)).item()
        history.append((loss, {name: each.clone() for name, each in net.state_dict().items()}))
    loss, best = min(history, key=lambda each: each[0])
    torch.save({"best": best, "adam": adam.state_dict()}, folder / f"{rate}.pt")
    return loss


class StackedAdam:
    """The fused kernel has one rate, so it steps from zero at a rate of 1, and each model takes its
    own multiple of that. torch.optim would also spend a second importing the compiler."""

    def __init__(self, weights: list[torch.Tensor], rates: torch.Tensor) -> None:
        self._weights = [weight.detach() for weight in weights]
        self._rates = [rates.view(-1, *[1] * (weight.dim() - 1)) for weight in weights]
        self._steps, self._means, self._squares = (
            [torch.zeros_like(weight) for weight in weights] for _ in range(3)
        )
        self._count = rates.new_zeros(())

    def step(self, slopes: tuple[torch.Tensor, ...]) -> None:
        self._count += 1
        torch._foreach_zero_(self._steps)
        torch._fused_adam_(
            self._steps,
            [slope.contiguous() for slope in slopes],  # the kernel ignores strides
            self._means,
            self._squares,
            [],
            [self._count] * len(slopes),
            lr=1.0,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        torch._foreach_addcmul_(self._weights, self._steps, self._rates)

    def state_dict(self) -> dict[str, object]:
        return {"means": self._means, "squares": self._squares, "count": self._count}


def train_all(folder: Path) -> list[float]:
    """Every rate on every fold, as one stack."""
    rates = [rate for _, rate in job.configs for _ in job.folds]
    nets = [build() for _ in rates]
    weights = stack_module_state(nets)[0]
    leaves = list(weights.values())
    adam = StackedAdam(leaves, torch.tensor(rates).cuda())
    training, held_out = (
        torch.from_numpy(np.stack(part * len(job.configs))).cuda()
        for part in zip(*job.folds, strict=True)
    )

    def own_loss(own: dict[str, Tensor], *batch: Tensor) -> Tensor:
        return loss_of(lambda *x: functional_call(nets[0], own, x, tie_weights=False), *batch)

    def losses_of(rows: Tensor) -> Tensor:
        mapped = vmap(own_loss, randomness="different")
        losses: Tensor = mapped(weights, *(each[rows] for each in fields))
        return losses

    def learn(rows: Tensor) -> Tensor:
        total = losses_of(rows).sum()
        adam.step(torch.autograd.grad(total, leaves))
        return total.detach()

    step, losses, history = Replayed(learn, len(rates), BATCH), [], []
    for _ in range(job.epochs):
        nets[0].train()
        for rows in training[:, torch.randperm(training.shape[1])].split(BATCH, 1):
            step(rows)
        nets[0].eval()
        with torch.no_grad():
            losses.append(losses_of(held_out))
            history.append([each.clone() for each in leaves])
    best, epochs = torch.stack(losses).min(0)
    kept = [torch.stack(each)[epochs, range(len(rates))] for each in zip(*history, strict=True)]
    torch.save({"best": kept, "adam": adam.state_dict()}, folder / "all.pt")
    return best.tolist()


def sweep(model: str, width: str, rates: str, epochs: str, workers: str) -> None:
    """Models an hour, with the pool's start. With 0 workers, one process maps over them all."""

    def play(timed: bool) -> float:
        start = time.perf_counter()
        wanted, folder = gpu_job(model, width, rates, epochs, timed=timed), new_folder()
        count = max(int(workers), 1) if timed else 1
        with multiprocessing.get_context("spawn").Pool(count, prepare_worker, (wanted,)) as pool:
            if workers == "0":
                losses = pool.apply(train_all, (folder,))
            else:
                tasks = [(rate, folder) for _, rate in wanted.configs]
                losses = pool.starmap(train_one, tasks, chunksize=1)
        return 3600 * wanted.check(losses) / (time.perf_counter() - start)

    serve("one stack" if workers == "0" else counted(workers, "worker"), play)


if __name__ == "__main__":
    main(sweep)
