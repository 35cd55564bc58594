"""Writes the models of steps.cpp into the folder that is named."""

import sys
from pathlib import Path

import torch
from forecaster import WINDOW, Forecaster
from torch import nn

sys.path.append(str(Path(__file__).parents[2] / "examples/python"))
from drover_export import export


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
    )


class Tabular(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.b = nn.Embedding(12, 4), nn.Embedding(40, 4)
        self.first, self.last = nn.Linear(24, width), nn.Linear(width, 3)
        self.lower, self.upper = (
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, width),
                nn.GELU(),
                nn.Dropout(0.1),
                nn.Linear(width, width),
            )
            for _ in range(2)
        )

    def forward(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        h = self.first(torch.cat([x, self.a(codes[:, 0]), self.b(codes[:, 1])], 1))
        h = h + self.lower(h)
        return self.last(h + self.upper(h))


def tcn() -> nn.Module:
    layers = []
    for inputs, dilation in ((3, 1), (16, 2), (16, 4)):
        layers += [nn.Conv1d(inputs, 16, 3, dilation=dilation), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 1))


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
