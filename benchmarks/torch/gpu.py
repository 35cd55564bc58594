"""Batches a second that DataLoader(pin_memory=True) delivers to a GPU, on the data of gpu.cpp."""

import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from harness.serve import check, counted, main, rate, serve

SHAPES = {"tabular": (64,), "sequences": (128, 16), "images": (3, 224, 224)}


def data_loader(device: str, name: str, rows: str, workers: str) -> None:
    """The dataset is indexed once for each batch, as a careful user would have it."""
    dtype = torch.uint8 if name == "images" else torch.float32
    inputs = torch.empty(int(rows), *SHAPES[name], dtype=dtype)
    digits = torch.randint(10, (len(inputs),))
    inputs.flatten(1).copy_(digits[:, None])
    data = TensorDataset(inputs, digits)
    loader = DataLoader(
        data,
        batch_size=None,
        sampler=BatchSampler(RandomSampler(data), 256, drop_last=False),
        num_workers=int(workers),
        persistent_workers=int(workers) > 0,
        pin_memory=device != "cpu",
    )

    def epoch(timed: bool) -> int:
        for count, batch in enumerate(loader, 1):
            samples, targets = (tensor.to(device, non_blocking=True) for tensor in batch)
            if count == len(loader) or not timed:  # this waits for the device, too
                check(samples.flatten(1).eq(targets[:, None]).all(), "whole samples")
        check(count * 256 == len(data), "a whole epoch")
        return count

    serve(counted(workers, "worker"), lambda timed: rate(lambda: epoch(timed)))


if __name__ == "__main__":
    main(data_loader)
