"""A training step as a CUDA graph, for the peers on a GPU."""

from collections.abc import Callable
from typing import TypeAlias

import torch

Step: TypeAlias = Callable[[torch.Tensor], torch.Tensor]  # from a batch's row numbers to its loss

WARM_UPS = 3


class Replayed:
    """The first steps run as usual, and so does a short batch."""

    def __init__(self, step: Step, *shape: int) -> None:
        self._step = step
        self._calls = 0
        self._side = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._rows = torch.zeros(shape, dtype=torch.int64, device="cuda")

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        if rows.shape != self._rows.shape:
            return self._step(rows)
        self._calls += 1
        self._rows.copy_(rows)
        if self._calls <= WARM_UPS:
            self._side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._side):
                self._loss = self._step(self._rows)
            torch.cuda.current_stream().wait_stream(self._side)
            return self._loss
        if self._calls == WARM_UPS + 1:
            with torch.cuda.graph(self._graph, stream=self._side):
                self._loss = self._step(self._rows)
        self._graph.replay()
        return self._loss
