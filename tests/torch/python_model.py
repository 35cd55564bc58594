"""Runs the weights that tensors.cpp saved in FOLDER, and leaves weights of its own there."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, bidirectional=True)
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2, bias=False))

    def forward(self, x):
        return self.head(self.lstm(x)[0][-1])


def main(folder):
    run = load_file(folder / "cpp_run.safetensors")
    theirs = Model().eval()
    theirs.load_state_dict(load_file(folder / "cpp.safetensors"), strict=True)
    torch.testing.assert_close(theirs(run["x"]), run["y"])

    ours = Model().eval()
    save_file(ours.state_dict(), folder / "python.safetensors")
    save_file({"y": ours(run["x"]).detach()}, folder / "python_run.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
