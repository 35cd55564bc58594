"""The jobs of fits.cpp in PyTorch, tuned for a CPU: a task of a Pool for each model."""

import copy
import ctypes
import multiprocessing
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
import torch._dynamo  # once, or torch.optim would in each worker
from fit_jobs import BATCH, Job, job_for
from forecaster import Forecaster, samples
from models import Tabular, mlp
from torch import nn

from harness.serve import counted, cpus, main, new_folder, serve

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of malloc.h

job = cast(Job, None)  # each round sets it, and its workers inherit it


def prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as XLA does, since a dead unit's moments decay that far
    torch.serialization.set_crc32_options(False)
    # Otherwise each step gives its memory back to the kernel, and the next one faults it in.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)


def train(width: int, rate: float, fold: int, folder: Path) -> float:
    """Saves the best weights at the end, and returns their loss."""
    torch.manual_seed(fold)
    net = {"lstm": Forecaster, "mlp": mlp, "tabular": lambda: Tabular(width)}[job.model]()
    adam = torch.optim.Adam(net.parameters(), rate, fused=True)
    fields = tuple(map(torch.from_numpy, job.fields))
    if job.model == "lstm":
        fields = samples(fields[0])
    training, held_out = map(torch.from_numpy, job.folds[fold])

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        *inputs, targets = (each.index_select(0, rows) for each in fields)
        if job.model == "tabular":
            return nn.functional.cross_entropy(net(*inputs), targets)
        return nn.functional.mse_loss(net(*inputs), targets.view(-1, 1))

    best: tuple[float, object] = float("inf"), None
    for _ in range(job.epochs):
        net.train()
        for rows in training[torch.randperm(len(training))].split(BATCH):
            adam.zero_grad()
            loss_of(rows).backward()
            adam.step()
        net.eval()
        with torch.inference_mode():
            loss = loss_of(held_out).item()
        if loss < best[0]:
            best = loss, copy.deepcopy(net.state_dict())
    torch.save({"best": best[1], "adam": adam.state_dict()}, folder / f"{width}-{rate}-{fold}.pt")
    return best[0]


def pool_sweep(model: str) -> None:
    def play(timed: bool) -> float:
        global job
        job, folder = job_for(model), new_folder()
        if not timed:
            job = replace(job, configs=job.configs[-1:], folds=job.folds[:1])
        tasks = [
            (*config, fold, folder) for config in job.configs for fold in range(len(job.folds))
        ]
        # A fork is safe on a CPU, as this process has started no thread and no backward pass.
        with multiprocessing.get_context("fork").Pool(cpus(), prepare_worker) as pool:
            return job.check(pool.starmap(train, tasks, chunksize=1))

    serve(counted(cpus(), "worker"), play)


if __name__ == "__main__":
    main(pool_sweep)
