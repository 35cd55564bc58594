"""zoo.py FOLDER: puts each model through drover's exporter and through plain torch.export.

It writes NAME.pt2 and NAME.plain.pt2 where those succeed, NAME.refused with the exporter's message
where that refuses, and NAME.facts with what Python computes."""

import contextlib
import io
import random
import sys
import warnings
from pathlib import Path

import models
import torch
from export import record
from models import Model, rows, sequences
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

sys.path.append(str(Path(__file__).parents[2] / "examples/python"))
from drover_export import ExportError, export


class Net(nn.Module):
    """Two layers, with `between(net, x)` in place of the first."""

    def __init__(self, between, **members):
        super().__init__()
        self.first, self.head, self.between = nn.Linear(4, 4), nn.Linear(4, 1), between
        self.gain = nn.Parameter(torch.rand(4))
        self.listed, self.calls = [self.gain], 0
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.head(self.between(self, x))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x

    @staticmethod
    def backward(_context, gradient):
        return -gradient


class Round(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.round()

    @staticmethod
    def backward(_context, gradient):
        return gradient


class Square(torch.autograd.Function):
    """Its backward is the true one."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


class Siren(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 16), nn.Linear(16, 1)])
        nn.init.uniform_(self.layers[0].weight, -0.01, 0.01)

    def forward(self, x):
        return self.layers[1](torch.sin(30 * self.layers[0](x)))


class Derived(Siren):
    def forward(self, x):
        return super().forward(x).tanh()


class ModeBlind(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        return self.head(functional.dropout(x))


def hooked(change):
    def between(net, x):
        h = net.first(x)
        if h.requires_grad:
            h.register_hook(change)
        return h

    return between


def centred(block, layer=lambda net, x: net.first(x)):
    def between(net, x):
        h = layer(net, x)
        with block():
            mean = h.mean(0)
        return h - mean

    return between


def without_gradients(net, x):
    with torch.no_grad():
        return net.first(x)


def counting(limit):
    def between(net, x):
        net.calls += 1
        return net.first(x) * min(1 + net.calls // limit, 2)

    return between


def periodic(net, x):
    net.calls += 1
    return net.first(x) * (2 if net.calls % 10 == 0 else 1)


def first_mean(net, x):
    if net.centre is None:
        net.centre = x.detach().mean(0)
    return net.first(x - net.centre)


class OnlyInEval(nn.Module):
    def forward(self, x):
        return x if self.training else x.sigmoid()


def drop_path(net, x):
    kept = torch.rand(x.shape[0], 1) < 0.7 if net.training else 0.7
    return x + net.first(x) * kept


def zero_head():
    net = Net(lambda net, x: Reverse.apply(net.first(x)))
    nn.init.zeros_(net.head.weight)
    return net


def changed(change):
    def make():
        net = models.mlp()
        change(net)
        return net

    return Model(make, rows(4), ({0: models.FREE},))


def stock(*makers, inputs=None):
    return Model(lambda: nn.Sequential(*(m() for m in makers)), inputs or rows(4), (models.BATCH,))


def own(between, inputs=None, **makers):
    def make():
        return Net(between, **{name: each() for name, each in makers.items()})

    return Model(make, inputs or rows(4), ({0: models.FREE},))


def linear():
    return nn.Linear(4, 4)


def words(batch, _steps):
    return (torch.randint(10, (batch, 3)),)


class Tabular(nn.Module):
    """The last of four columns is a category."""

    def __init__(self):
        super().__init__()
        self.norm, self.table = nn.BatchNorm1d(3), nn.Embedding(5, 2)
        self.block = nn.Sequential(nn.LayerNorm(5), nn.Linear(5, 5), nn.GELU(), nn.Dropout(0.1))
        self.last = nn.Linear(5, 3)

    def forward(self, x):
        h = torch.cat([self.norm(x[:, :3]), self.table(x[:, 3].long().clamp(0, 4))], 1)
        return self.last(h + self.block(h))


RIGHT = models.MODELS | {
    "tabular": Model(Tabular, rows(4), (models.BATCH,)),
    "batch_norm": stock(linear, lambda: nn.BatchNorm1d(4), nn.Dropout, linear),
    "conv1d": stock(lambda: nn.Conv1d(3, 2, 2), nn.SiLU, inputs=rows(3, 7)),
    "orthogonal": stock(lambda: parametrizations.orthogonal(nn.Linear(4, 8))),
    "weight_norm": stock(lambda: parametrizations.weight_norm(linear())),
    "spectral_norm": stock(lambda: parametrizations.spectral_norm(linear())),
    "sparse_bag": stock(lambda: nn.EmbeddingBag(10, 4, sparse=True), linear, inputs=words),
    "only_in_eval": stock(linear, OnlyInEval),
    "forward_hook": changed(
        lambda net: net[0].register_forward_hook(lambda m, _, o: 2 * o if m.training else o)
    ),
    "siren": Model(Siren, rows(4), (models.BATCH,)),
    "mode_blind": Model(ModeBlind, rows(4), (models.BATCH,)),
    "derived": Model(Derived, rows(4), (models.BATCH,)),
    "listed": own(lambda net, x: net.first(x) * net.listed[0]),
    "listed_too": own(lambda net, x: net.first(x) * net.listed[0] + net.gain),
    "sigmoid_in_eval": own(lambda net, x: net.first(x) if net.training else net.first(x).sigmoid()),
    "dropout_always": own(lambda net, x: functional.dropout(net.first(x))),
    "dropout_by_mode": own(lambda net, x: functional.dropout(net.first(x), 0.3, net.training)),
    "drop_path": own(drop_path),
    "detached": own(lambda net, x: 2 * net.first(x).detach() - net.first(x)),
    "no_grad": own(centred(torch.no_grad)),
    "frozen_by_no_grad": own(without_gradients),
    "checkpoint": own(lambda net, x: checkpoint(net.first, x, use_reentrant=False)),
    "true_backward": own(lambda net, x: Square.apply(net.first(x))),
    "shift": own(lambda net, x: net.first(x).mean(1) * (x.shape[1] >> 1), sequences(4)),
    "complex": own(
        lambda net, x: torch.fft.irfft(torch.fft.rfft(x) * net.filter),
        filter=lambda: nn.Parameter(torch.randn(3, dtype=torch.complex64)),
    ),
    "idle_counter": own(lambda net, x: (counting(1)(net, x), net.first(x))[1]),
    "single_sample": own(lambda net, x: net.first(x - x.mean(0) if x.shape[0] > 1 else x)),
    "vmap": own(lambda net, x: torch.vmap(net.first)(x)),
}
RIGHT["shift"].shapes = ({0: models.FREE, 1: models.FREE},)

# PyTorch cannot export these rightly. Each has some words of the exporter's message.
TRAPS = {
    "reversal": (own(lambda net, x: Reverse.apply(net.first(x))), "autograd.Function"),
    "reversed_input": (own(lambda net, x: net.first(Reverse.apply(x))), "gradient of input 0"),
    "zero_head": (Model(zero_head, rows(4), (models.BATCH,)), "gradient of first.weight"),
    "straight_through": (own(lambda net, x: Round.apply(net.first(x))), "straight-through"),
    "tensor_hook": (own(hooked(lambda g: 2 * g)), "hooks on tensors"),
    "clipping_hook": (own(hooked(lambda g: g.clamp(-50, 50))), "hooks on tensors"),
    "module_hook": (
        changed(lambda net: net[3].register_full_backward_hook(lambda _, g, __: (2 * g[0],))),
        "hooks on tensors and modules",
    ),
    "inference_mode": (own(centred(torch.inference_mode)), "use no_grad"),
    "reentrant": (
        own(centred(torch.no_grad, lambda net, x: checkpoint(net.first, x * net.gain))),
        "use_reentrant=False",
    ),
    "python_random": (own(lambda net, x: net.first(x) * random.random()), "with torch"),
    "counter": (own(counting(1000)), "changes Net.calls"),
    "periodic": (own(periodic), "changes Net.calls"),
    "first_mean": (own(first_mean, centre=lambda: None), "registered buffers"),
    "grad_mode": (own(lambda net, x: net.first(x) + torch.is_grad_enabled()), "without no_grad"),
    "branch_on_data": (own(lambda net, x: net.first(x) if x.sum() > 0 else x), "no branch"),
}


def write(name, model, folder):
    def new():
        torch.manual_seed(1)
        return model.make()

    example = model.inputs(4, 7)
    net = new()
    before = {key: each.clone() for key, each in net.state_dict().items()}
    try:
        export(net, example, folder / f"{name}.pt2")
        assert name in RIGHT, f"{name} was exported"
    except ExportError as refusal:
        assert name in TRAPS and TRAPS[name][1] in str(refusal), f"{name}: {refusal}"
        (folder / f"{name}.refused").write_text(str(refusal))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert all(each.training for each in net.modules())
    assert all(each.grad is None for each in net.parameters())

    with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
        program = torch.export.export(new(), example, dynamic_shapes=model.shapes)
        torch.export.save(program, folder / f"{name}.plain.pt2")
    record(name, model, folder)


def write_draws(folder):
    """Of a model with its own way to start."""
    with torch.no_grad():
        export(Siren, torch.randn(1, 4), folder / "draws.pt2", draws=3)
    frozen = nn.BatchNorm1d(4).eval()
    export(nn.Sequential(frozen, nn.LazyLinear(1)), torch.randn(2, 4), folder / "lazy.pt2")
    assert not frozen.training
    for seed in range(3):
        torch.manual_seed(seed)
        (folder / f"draws.{seed}").write_text(repr(Siren().layers[0].weight.sum().item()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    for name, model in (RIGHT | {name: each[0] for name, each in TRAPS.items()}).items():
        write(name, model, folder)
    write_draws(folder)
