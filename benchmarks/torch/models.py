"""The models of tables.hpp and steps.cpp."""

import torch
from torch import nn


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
