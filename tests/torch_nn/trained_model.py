"""Loads the weights that layers.cpp trained in FOLDER, and compares their predictions."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

folder = Path(sys.argv[1])
model = nn.ModuleDict(
    {"lstm": nn.LSTM(2, 6, num_layers=2, bidirectional=True), "gru": nn.GRU(12, 3)}
)
model.load_state_dict(load_file(folder / "weights.safetensors"), strict=True)
run = load_file(folder / "run.safetensors")
torch.testing.assert_close(model["gru"](model["lstm"](run["x"])[0])[0][-1], run["y"])
