"""Shuffled samples a second from Python's loaders, on the data of loaders.cpp."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

from harness.serve import check, counted, main, rate, serve

Batch: TypeAlias = tuple[torch.Tensor, torch.Tensor]
PRIME = 1021


@dataclass(frozen=True)
class Workload:
    samples: int
    sample_shape: tuple[int, ...]
    batch_size: int
    window_step: int = 0
    noise: float = 0

    @property
    def width(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def step(self) -> int:
        return self.window_step or self.width

    def data(self) -> Batch:
        elements = (self.samples - 1) * self.step + self.width
        series = torch.arange(PRIME).float().repeat(elements // PRIME + 1)[:elements]
        inputs = series.unfold(0, self.width, self.step).unflatten(1, self.sample_shape)
        return inputs, torch.arange(self.samples)

    def shuffled(self) -> tuple[torch.Tensor, ...]:
        return torch.randperm(self.samples).split(self.batch_size)

    def inspect(self, batches: Iterable[Batch], timed: bool) -> int:
        """Checks one epoch: every element in the warm-up, and otherwise each batch's last."""
        width, step, seen = self.width, self.step, []
        last = (-1,) * (1 + len(self.sample_shape))
        count = 0
        for inputs, labels in batches:
            error = inputs[last].item() - (labels[-1].item() * step + width - 1) % PRIME
            check(abs(error) <= 7 * self.noise, "the sample that its label names")
            count += len(labels)
            if not timed:
                seen += labels.tolist()
                clean = ((labels[:, None] * step).int() + torch.arange(width).int()) % PRIME
                spread = (inputs.flatten(1) - clean).square().mean().sqrt().item()
                check(abs(spread - self.noise) <= 0.02 * self.noise, "the data and its noise")
        check(count == self.samples and len(set(seen)) == len(seen), "every sample once")
        return count

    def compete(self, setting: str, epoch: Callable[[], Iterable[Batch]]) -> None:
        serve(setting, lambda timed: rate(lambda: self.inspect(epoch(), timed)))


WORKLOADS = {
    "rows_3k": Workload(60_000, (784,), 256),
    "rows_32k": Workload(16_384, (4032, 2), 1024),
    "windows": Workload(49_900, (100, 3), 128, window_step=3),
    "noise": Workload(8192, (4032, 2), 256, noise=0.1),
}


def data_loader(name: str, workers: str) -> None:
    work = WORKLOADS[name]

    def collate_with_noise(samples: list[Batch]) -> Batch:
        inputs, labels = default_collate(samples)
        return inputs.add_(torch.randn_like(inputs), alpha=work.noise), labels

    loader = DataLoader(
        TensorDataset(*work.data()),
        batch_size=work.batch_size,
        shuffle=True,
        num_workers=int(workers),
        persistent_workers=int(workers) > 0,
        collate_fn=collate_with_noise if work.noise else None,
    )
    work.compete(counted(workers, "worker"), lambda: loader)


def index_select(name: str) -> None:
    work = WORKLOADS[name]
    inputs, labels = work.data()
    buffer = torch.empty(work.batch_size, *work.sample_shape)

    def epoch() -> Iterator[Batch]:
        for rows in work.shuffled():
            batch = torch.index_select(inputs, 0, rows, out=buffer[: len(rows)])
            yield batch, labels.index_select(0, rows)

    work.compete("1 thread, into one buffer", epoch)


def spdl(name: str, threads: str) -> None:
    from spdl.pipeline import PipelineBuilder

    work = WORKLOADS[name]
    inputs, labels = work.data()

    def gather(rows: torch.Tensor) -> Batch:
        return inputs.index_select(0, rows), labels.index_select(0, rows)

    pipeline = (
        PipelineBuilder()
        .add_source(rows for _ in itertools.count() for rows in work.shuffled())
        .pipe(gather, concurrency=int(threads), output_order="input")
        .add_sink(2 * int(threads))
        .build(num_threads=int(threads))
    )
    with pipeline.auto_stop():
        batches, each_epoch = iter(pipeline), len(work.shuffled())
        work.compete(counted(threads, "thread"), lambda: itertools.islice(batches, each_epoch))


if __name__ == "__main__":
    main(data_loader, index_select, spdl)
