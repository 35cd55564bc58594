"""Whole PyTorch programs that train many small MLPs, one at a time or in stacks."""

import ctypes
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import stack_job as job
import torch
import torch.multiprocessing
from replayed import Replayed
from torch import nn
from torch.func import functional_call, stack_module_state, vmap

from harness.serve import counted, cpus, main, new_folder, serve

Batch: TypeAlias = tuple[torch.Tensor, torch.Tensor]

STACK_SIZES = {32: 64, 64: 32, 256: 16}  # by width, on a CPU
VALIDATION_BATCH = 250  # on a CPU
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of malloc.h


@dataclass(frozen=True)
class Sweep:
    """What all the tasks have in common."""

    width: int
    epochs: int
    training: Batch
    validation: Batch
    folder: Path
    device: str

    def save(self, model: int, state: object) -> None:
        with job.replacing(self.folder / f"{model}.pt") as file:
            torch.save(state, file)


def prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as XLA does, since a dead unit's moments decay that far
    torch.serialization.set_crc32_options(False)
    # Otherwise each step gives its memory back to the kernel, and the next one faults it in.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)


class SummedLinear(nn.Linear):
    """For one output in a stack, a sum is faster than a matrix product."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs * self.weight).sum(1, keepdim=True) + self.bias


def mlp(model: int, width: int, last: type[nn.Linear] = nn.Linear) -> nn.Module:
    torch.default_generator.manual_seed(model)
    return nn.Sequential(
        nn.Linear(job.FEATURES, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        last(width, 1),
    )


def shuffled(x: torch.Tensor, y: torch.Tensor) -> Iterator[Batch]:
    for rows in torch.randperm(len(x)).split(job.BATCH):
        yield x.index_select(0, rows), y.index_select(0, rows)


def train_one(sweep: Sweep, models: range) -> list[float]:
    """Returns the model's best validation loss."""
    (model,) = models
    net = mlp(model, sweep.width)
    adam = torch.optim.Adam(net.parameters(), job.rate_of(model), fused=True)

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(net(x), y)

    losses = []
    for _ in range(sweep.epochs):
        for batch in shuffled(*sweep.training):
            adam.zero_grad()
            loss_of(*batch).backward()
            adam.step()
        with torch.no_grad():
            losses.append(loss_of(*sweep.validation).item())
        sweep.save(model, {"model": net.state_dict(), "adam": adam.state_dict()})
    return [min(losses)]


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


def train_stack(sweep: Sweep, models: range) -> list[float]:
    """Returns each model's best validation loss."""
    nets = [mlp(model, sweep.width, SummedLinear) for model in models]
    weights = {
        name: stacked.detach().to(sweep.device).requires_grad_()
        for name, stacked in stack_module_state(nets)[0].items()
    }
    leaves = list(weights.values())
    adam = StackedAdam(leaves, torch.tensor([*map(job.rate_of, models)], device=sweep.device))
    training = [part.to(sweep.device) for part in sweep.training]
    size = VALIDATION_BATCH if sweep.device == "cpu" else job.VALIDATION_ROWS
    validation = [part.to(sweep.device).split(size) for part in sweep.validation]

    def loss_of(own: dict[str, torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (functional_call(nets[0], own, x, tie_weights=False) - y).square().mean()

    losses_of = partial(vmap(loss_of, (0, None, None)), weights)

    def learn(rows: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = losses_of(*(part.index_select(0, rows) for part in training)).sum()
        adam.step(torch.autograd.grad(total, leaves))
        return total.detach()

    step = learn if sweep.device == "cpu" else Replayed(learn, job.BATCH)
    losses = []
    for _ in range(sweep.epochs):
        for rows in torch.randperm(len(training[0])).to(sweep.device).split(job.BATCH):
            step(rows)
        with torch.no_grad():
            losses.append(torch.stack([*map(losses_of, *validation)]).mean(0))
        sweep.save(models[0], {"models": weights, "adam": adam.state_dict()})
    return torch.stack(losses).amin(0).tolist()


def run(
    train: Callable[[Sweep, range], list[float]],
    width: int,
    count: int,
    size: int,
    *,
    timed: bool,
    device: str = "cpu",
) -> int:
    """Trains `count` models, `size` to a task. A warm-up is two models for six batches."""
    rows, held_out = (job.TRAINING_ROWS, job.VALIDATION_ROWS) if timed else (700, 100)
    x, y = (
        torch.from_numpy(part).view(len(part), -1).share_memory_()
        for part in job.table(rows + held_out)
    )
    models = job.model_numbers(count if timed else 2)
    tasks = job.in_stacks(models, size)
    # A fork is safe on a CPU, as this process has started no thread and no backward pass.
    context = torch.multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    with context.Pool(min(cpus(), len(tasks)), prepare_worker) as pool:
        data = (x[:rows], y[:rows]), (x[rows:], y[rows:])
        sweep = Sweep(width, job.EPOCHS if timed else 1, *data, new_folder(), device)
        best = pool.map(partial(train, sweep), tasks, chunksize=1)
    return job.check_losses([loss for task in best for loss in task], len(models), timed=timed)


def pool_sweep(width: str, count: str) -> None:
    import torch._dynamo  # noqa: F401  # once, or torch.optim would in each worker

    serve(
        counted(cpus(), "worker"),
        lambda timed: run(train_one, int(width), int(count), 1, timed=timed),
    )


def func_sweep(width: str, count: str) -> None:
    size = min(STACK_SIZES[int(width)], -(-int(count) // cpus()))  # so that no core is idle
    serve(
        f"{counted(cpus(), 'worker')}, stacks of {size}",
        lambda timed: run(train_stack, int(width), int(count), size, timed=timed),
    )


def gpu_func_sweep(device: str) -> None:
    """Models an hour, with the start of the one process that trains them."""

    def play(timed: bool) -> float:
        start = time.perf_counter()
        models = run(train_stack, 32, job.MODELS, job.MODELS, timed=timed, device=device)
        return 3600 * models / (time.perf_counter() - start)

    serve(f"one stack of {job.MODELS}", play)


if __name__ == "__main__":
    main(pool_sweep, func_sweep, gpu_func_sweep)
