"""The sweep of gpu_sweep.cpp on a Pool, with all the data on the GPU and no wait between steps."""

import math
import time
from collections.abc import Callable

import torch
import torch.multiprocessing
from forecaster import WINDOWS, Forecaster, check_learnt, rates, samples, waves

from harness.serve import check, counted, main, serve

BATCH = 128
Step = Callable[[torch.Tensor], torch.Tensor]


def run_graphed(step: Step, batches: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """Three steps warm up. The short last batch is not replayed either."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for rows in batches[:3]:
            step(rows)
    torch.cuda.current_stream().wait_stream(side)
    fixed, graph = batches[0].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step(fixed)
    for rows in batches[3:-1]:
        fixed.copy_(rows)
        graph.replay()
    return step(batches[-1])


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
    return (run_graphed(step, batches) if graphed else [*map(step, batches)][-1]).item()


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
