"""Runs the best model that checkpoints.cpp left in FOLDER, and leaves weights of its own there."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

folder = Path(sys.argv[1])
run = load_file(folder / "run.safetensors")
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 1))
net.eval().load_state_dict(load_file(folder / "best.safetensors"))
torch.testing.assert_close(net(run["x"]), run["y"])

latest = load_file(folder / "latest.safetensors")
assert latest["drover/1/0/exp_avg"].shape == latest["0.weight"].shape
assert not torch.equal(latest["0.weight"], net[0].weight)

net[0].reset_parameters()
save_file(net.state_dict(), folder / "python.safetensors")
save_file({"x": run["x"], "y": net(run["x"]).detach()}, folder / "python_run.safetensors")
