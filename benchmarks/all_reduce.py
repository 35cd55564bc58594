"""The time that two ranks of torch.distributed take to sum floats with Gloo, over loopback.

The timing and the check are those of all_reduce.cpp. This process is rank 0.
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

from harness.serve import check, main, serve


def time_calls(size: int, calls: int) -> float:
    pattern = (torch.arange(size // 4) % 251).float()
    values = torch.empty_like(pattern)
    for _ in range(2):
        torch.mul(pattern, dist.get_rank() + 1, out=values)
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(values)
        taken = torch.tensor((time.perf_counter() - start) * 1e6 / calls)
        check(torch.equal(values, pattern * (3 * 2.0 ** (calls - 1))), "the sum over the ranks")
    dist.all_reduce(taken, dist.ReduceOp.MAX)
    return taken.item()


def follow(store: str, size: int, calls: int) -> None:
    dist.init_process_group("gloo", init_method=store, rank=1, world_size=2)
    while True:
        time_calls(size, calls)


def gloo(size: str, calls: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = (Path(folder) / "store").as_uri()
        other = multiprocessing.get_context("spawn").Process(
            target=follow, args=(store, int(size), int(calls)), daemon=True
        )
        other.start()
        dist.init_process_group("gloo", init_method=store, rank=0, world_size=2)
        serve("2 ranks", lambda _timed: time_calls(int(size), int(calls)))
        other.kill()


if __name__ == "__main__":
    main(gloo)
