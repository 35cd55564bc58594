"""The models that the tests export, each with a maker of inputs and its dynamic sizes."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.export import Dim

BATCH = {0: Dim("batch")}
ROWS = {0: Dim("batch"), 1: Dim("steps", max=64)}
FREE = Dim.DYNAMIC


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 1))


def cnn():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.3),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(36, 3),
    )


class Recurrent(nn.Module):
    def __init__(self, layer, read=lambda steps, _state: steps[:, -1]):
        super().__init__()
        self.layer, self.read = layer, read
        width = (layer.proj_size or layer.hidden_size) * (1 + layer.bidirectional)
        self.head = nn.Linear(width, 1)

    def forward(self, x):
        return self.head(self.read(*self.layer(x)))


def lstm():
    return Recurrent(nn.LSTM(3, 5, 2, batch_first=True, dropout=0.3))


def lstm_state():
    return Recurrent(nn.LSTM(3, 5, bias=False), lambda steps, s: steps[0] + steps[-1] + s[1][0])


def gru():
    return Recurrent(nn.GRU(3, 4, 2, batch_first=True, bidirectional=True))


def projected():
    return Recurrent(nn.LSTM(3, 5, batch_first=True, proj_size=2))


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True)
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)


class TwoInputs(nn.Module):
    """With tied weights, constants, arithmetic on sizes and several outputs."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4, padding_idx=0)
        self.decoder = nn.Linear(4, 10)
        self.decoder.weight = self.words.weight
        self.unused = nn.Linear(1, 1)
        self.gain = nn.Parameter(torch.randn(4))
        self.scale = torch.arange(4.0)
        self.register_buffer("shift", torch.ones(4).expand(1, 4), persistent=False)

    def forward(self, tokens, extra, times=3):
        rows, steps = tokens.shape
        h = self.words(tokens) * self.scale + self.shift * torch.tensor([1.0, 2, 3, 4])
        h = h * self.gain + extra[:, None] / steps**0.5
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            level = h.mean()
        a, b = (h * level).chunk(2, -1)
        a = a[:, : steps // 2 + 1].masked_fill(tokens[:, :1, None] == 3, float("-inf")).sigmoid()
        picked = h[torch.arange(rows), :, 0] + h[h > 0].sum()
        return {"logits": self.decoder(h), "rest": (a.double() * times, b.max(1)[0], picked)}


class Branching(nn.Module):
    """It asks for its mode itself, and assigns to buffers."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.register_buffer("level", torch.ones(4))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        h = self.first(x) * self.level
        if not self.training:
            return h * 2
        self.calls += 1
        self.level = 0.9 * self.level + h.detach().mean(0)
        return h + torch.randn_like(h)


class Norms(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.InstanceNorm2d(1, track_running_stats=True),
            nn.ConvTranspose2d(1, 2, 2),
            nn.RReLU(),
            nn.BatchNorm2d(2, track_running_stats=False),
            nn.PReLU(),
            nn.AlphaDropout(0.2),
            nn.InstanceNorm2d(2),
        )


def rows(*sizes):
    return lambda batch, _steps: (torch.randn(batch, *sizes),)


def sequences(features):
    return lambda batch, steps: (torch.randn(batch, steps, features),)


def tokens(batch, steps):
    return torch.randint(10, (batch, steps)), torch.randn(batch, 4)


@dataclass
class Model:
    make: object
    inputs: object
    shapes: tuple
    both_modes: bool = False


MODELS = {
    "mlp": Model(mlp, rows(4), (BATCH,)),
    "cnn": Model(cnn, rows(1, 6, 6), (BATCH,)),
    "lstm": Model(lstm, sequences(3), ({0: FREE, 1: FREE},)),
    "lstm_state": Model(lstm_state, lambda batch, _: (torch.randn(7, batch, 3),), ({1: FREE},)),
    "gru": Model(gru, rows(7, 3), (BATCH,)),
    "projected": Model(projected, rows(7, 3), (BATCH,)),
    "transformer": Model(transformer, sequences(8), (ROWS,)),
    "two_inputs": Model(TwoInputs, tokens, ({0: FREE, 1: FREE}, {0: FREE})),
    "branching": Model(Branching, rows(4), (BATCH,), both_modes=True),
    "norms": Model(Norms, rows(1, 6, 6), ({0: FREE},)),
}
