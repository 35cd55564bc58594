"""The sweep of gpu_sweep.cpp on a Pool, with all the data on the GPU and no wait between steps."""

import math
import time

import torch
import torch.multiprocessing
from forecaster import WINDOWS, Forecaster, check_learnt, rates, samples, waves
from replayed import Replayed

from harness.serve import check, counted, main, serve

BATCH = 128


def train(lr: float, series: torch.Tensor, graphed: bool) -> float:
    torch.manual_seed(round(lr * 1e4))
    net = Forecaster().cuda()
    adam = torch.optim.Adam(net.parameters(), lr, fused=True, capturable=graphed)
    inputs, targets = samples(series.cuda())

    def step(rows: torch.Tensor) -> torch.Tensor:
        adam.zero_grad()
        loss = torch.nn.functional.mse_loss(net(inputs[rows]), targets[rows])
        loss.backward()
        adam.step()
        return loss.detach()

    batches = torch.randperm(len(inputs)).cuda().split(BATCH)
    return [*map(Replayed(step, BATCH) if graphed else step, batches)][-1].item()


def pool_sweep(way: str, workers: str) -> None:
    """Models an hour, with the pool's start. A warm-up has five batches and a short one."""

    def play(timed: bool) -> float:
        start = time.perf_counter()
        series = waves(WINDOWS if timed else 700).share_memory_()
        jobs = [(lr, series, way == "graphed") for lr in rates(timed)]
        with torch.multiprocessing.get_context("spawn").Pool(int(workers)) as pool:
            losses = pool.starmap(train, jobs, chunksize=1)
        check(all(map(math.isfinite, losses)), "finite losses")
        if timed:
            check_learnt(losses, len(jobs))
        return 3600 * len(jobs) / (time.perf_counter() - start)

    serve(counted(workers, "worker"), play)


if __name__ == "__main__":
    main(pool_sweep)
