"""The models and the data of the sweeps, as in forecaster.hpp."""

import torch
from torch import nn

from harness.serve import check

WINDOW = 100
WINDOWS = 49_900


def waves(count: int = WINDOWS) -> torch.Tensor:
    return torch.sin(torch.outer(torch.arange(count + WINDOW), torch.tensor([0.05, 0.11, 0.23])))


def samples(series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each window and its target, as views."""
    return series.as_strided((len(series) - WINDOW, WINDOW, 3), (3, 3, 1)), series[WINDOW:, :1]


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, 9, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(9, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(inputs)[0][:, -1])


def rates(timed: bool) -> list[float]:
    return [0.003 + 0.0005 * n for n in range(15 if timed else 1)]


def check_learnt(losses: list[float], models: int) -> int:
    check(len(losses) == models and all(loss < 0.05 for loss in losses), "models that have learnt")
    return models
