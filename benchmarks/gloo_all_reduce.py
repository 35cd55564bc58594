"""The time that two ranks of torch.distributed take to sum floats with Gloo, over loopback.

The sizes, the timing and the check are those of `bench_all_reduce`. Given the path of that program,
this runs it too and prints the ratios, for which the targets are 20 at 4 KiB and 3 at 64 MiB.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

RANKS = 2
ROUNDS = 15
CALLS_BY_BYTES = {4 << 10: 100, 1 << 20: 20, 64 << 20: 2}


def time_calls(rank: int, size: int, calls: int) -> list[float]:
    """Microseconds a call, in each round after one to warm up. The slower rank's time counts."""
    pattern = (torch.arange(size // 4) % 251).float()
    values = torch.empty_like(pattern)
    times = torch.zeros(ROUNDS + 1, dtype=torch.float64)
    for turn in range(ROUNDS + 1):
        torch.mul(pattern, rank + 1, out=values)
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(values)
        times[turn] = (time.perf_counter() - start) * 1e6 / calls
        if not torch.equal(values, pattern * (3 * 2.0 ** (calls - 1))):
            raise RuntimeError("a sum is wrong")
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times[1:].tolist()


def run_rank(rank: int, store: Path, ours: dict[int, float]) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=RANKS)
    for size, calls in CALLS_BY_BYTES.items():
        times = time_calls(rank, size, calls)
        median = statistics.median(times)
        line = f"{size:10} bytes {median:10.1f} us ({min(times):.1f} to {max(times):.1f})"
        if size in ours:
            line += f"  drover: {median / ours[size]:.1f}x as fast"
        if rank == 0:
            print(line, flush=True)
    dist.destroy_process_group()


def drover_times(program: Path) -> dict[int, float]:
    output = subprocess.run([program.resolve()], check=True, stdout=subprocess.PIPE, text=True)
    print(output.stdout, end="")
    return {int(n): float(t) for n, t in re.findall(r"(\d+) bytes +([\d.]+) us", output.stdout)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "bench_all_reduce", nargs="?", type=Path, help="the program to compare with"
    )
    program = parser.parse_args().bench_all_reduce
    if program and not program.is_file():
        parser.error(f"there is no program {program}; build the target bench_all_reduce")
    ours = drover_times(program) if program else {}

    print(f"The same with Gloo in PyTorch {torch.__version__}", flush=True)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (Path(folder) / "store", ours), RANKS)


if __name__ == "__main__":
    main()
