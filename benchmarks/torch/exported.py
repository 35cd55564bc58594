"""Writes the models of steps.cpp into the folder that is named."""

import sys
from pathlib import Path

import torch
from forecaster import WINDOW, Forecaster
from models import Tabular, mlp, tcn

sys.path.append(str(Path(__file__).parents[2] / "examples/python"))
from drover_export import export

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    numbers, codes = torch.randn(4, 16), torch.randint(12, (4, 2))
    for name, net, inputs in (
        ("mlp", mlp(), numbers),
        *((f"tabular_{width}", Tabular(width), (numbers, codes)) for width in (32, 64, 128)),
        ("tcn", tcn(), torch.randn(4, 3, 32)),
        ("forecaster", Forecaster(), torch.randn(4, WINDOW, 3)),
    ):
        if name in sys.argv[2:]:
            export(net, inputs, folder / f"{name}.pt2")
    print("exported", flush=True)
