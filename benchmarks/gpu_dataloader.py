"""Batches a second that DataLoader(pin_memory=True) delivers to a GPU.

The workloads and the timing are those of `bench_gpu batches`. Given the path of that program, this
runs it too and prints the ratios, for which the target is 2.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

Loader: TypeAlias = DataLoader[tuple[torch.Tensor, ...]]


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    dtype: torch.dtype
    batch_size: int = 256


WORKLOADS = (
    Workload("tabular", (262144, 64), torch.float32),
    Workload("sequences", (65536, 128, 16), torch.float32),
    Workload("images", (8192, 3, 224, 224), torch.uint8),
)


def make_loader(data: TensorDataset, size: int, workers: int, *, whole: bool, pin: bool) -> Loader:
    """With `whole`, the dataset is indexed once for each batch, as a careful user would have it."""
    sampler = RandomSampler(data)
    return DataLoader(
        data,
        batch_size=None if whole else size,
        sampler=BatchSampler(sampler, size, drop_last=False) if whole else sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=pin,
    )


def rate(loader: Loader, device: torch.device) -> float:
    """The median of three runs of whole epochs, each at least a second, after one to warm up."""

    def epoch() -> int:
        for batch in loader:
            for tensor in batch:
                tensor.to(device, non_blocking=True)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return len(loader)

    epoch()
    runs = []
    for _ in range(3):
        start, batches = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
            batches += epoch()
        runs.append(batches / (time.perf_counter() - start))
    return statistics.median(runs)


def measure(work: Workload, device: torch.device) -> float:
    """Prints the rate of each way to set up the loader, and returns the best."""
    inputs = torch.empty(work.sizes, dtype=work.dtype).random_(0, 2)
    data = TensorDataset(inputs, torch.randint(10, work.sizes[:1]))
    many = min(4, len(os.sched_getaffinity(0)))
    best = 0.0
    for workers, whole in ((many, False), (0, True), (many, True)):
        label = f"{workers} workers, indexed by {'batch' if whole else 'sample'}"
        loader = make_loader(data, work.batch_size, workers, whole=whole, pin=device.type == "cuda")
        try:
            result = rate(loader, device)
        except RuntimeError as error:  # workers need room in /dev/shm
            print(f"  {work.name:<10} failed with {label}: {str(error).splitlines()[0]}")
            continue
        print(f"  {work.name:<10} {result:9.0f} batches/s  {label}", flush=True)
        best = max(best, result)
    if best == 0:
        raise SystemExit(f"no DataLoader could deliver the {work.name} workload")
    return best


def drover_rates(program: Path, device: torch.device) -> dict[str, float]:
    command = [str(program.resolve()), "batches", *(["--cpu"] if device.type == "cpu" else [])]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rates = {name: float(n) for name, n in re.findall(r"(\w+) +(\d+) batches/s", output)}
    if not rates:
        raise SystemExit(f"{program} measured nothing: {output.strip()}")
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench_gpu", nargs="?", type=Path, help="the program to compare with")
    parser.add_argument("--cpu", action="store_true", help="run without a GPU, and so unpinned")
    options = parser.parse_args()
    if options.bench_gpu and not options.bench_gpu.is_file():
        parser.error(f"there is no program {options.bench_gpu}; build the target bench_gpu")
    if not options.cpu and not torch.cuda.is_available():
        print("skipped: there is no GPU that this PyTorch can use")
        return

    device = torch.device("cpu" if options.cpu else "cuda:0")
    ours = drover_rates(options.bench_gpu, device) if options.bench_gpu else {}
    print(f"Shuffled batches that PyTorch {torch.__version__}'s DataLoader delivers to {device}")
    for work in WORKLOADS:
        best = measure(work, device)
        if work.name in ours:
            figure = ours[work.name]
            print(
                f"  {work.name:<10} {figure:9.0f} batches/s  drover: {figure / best:.1f}x the best"
            )


if __name__ == "__main__":
    main()
