"""Writes a table and one file of several architectures, or checks the ensemble that was fitted."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/python"))
from drover_export import export
from drover_load import load


class Net(nn.Module):
    def __init__(self, width, deep):
        super().__init__()
        self.table = nn.Embedding(3, 2)
        more = [nn.Linear(width, width), nn.Tanh()] if deep else []
        first = nn.Linear(4, width), nn.Tanh(), nn.Dropout(0.0)
        self.body = nn.Sequential(*first, *more, nn.Linear(width, 1))

    def forward(self, numbers, codes):
        return self.body(torch.cat([numbers, self.table(codes)], 1))


command, folder = sys.argv[1], Path(sys.argv[2])
random = np.random.default_rng(1)
numbers, codes = random.normal(50, 10, (200, 2)), random.integers(3, size=200)
y = np.where(numbers[:, 0] + 20 * codes > 70, 1, -1)
if command == "write":
    np.savez(folder / "d.npz", numbers=numbers, codes=codes, y=y)
    example = torch.randn(4, 2), torch.zeros(4, dtype=torch.int64)
    export(Net, example, folder / "nets.pt2", settings={"width": [2, 8], "deep": [False, True]})
else:
    predicted = load(folder / "best", Net).predict(numbers, codes).numpy()
    assert np.array_equal(predicted, np.load(folder / "predictions.npy"))
    assert np.mean(predicted == y) > 0.9
