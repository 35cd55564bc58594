"""Writes the models that exported.cpp trains into the folder that is named."""

import sys
import warnings
from pathlib import Path

import torch
from forecaster import WINDOW, Forecaster
from torch import nn


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 7 * 7, 1),
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The tensor attributes")  # about nn.LSTM's own
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, net, sample in (
        ("mlp", mlp(), (16,)),
        ("cnn", cnn(), (1, 16, 16)),
        ("forecaster", Forecaster(), (WINDOW, 3)),
    ):
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(net, (torch.randn(2, *sample),), dynamic_shapes=shapes)
        torch.export.save(program, folder / f"{name}.pt2")
    print("exported", flush=True)
