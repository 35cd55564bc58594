"""Loads the models that models.cpp left in FOLDER, and compares their predictions."""

import sys
from pathlib import Path

import pandas
import torch
from safetensors.torch import load_file
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "examples/python"))
from drover_load import load

SIZES = {"numbers": (3, 1), "classes": (4, 5), "binary": (3, 1), "quantiles": (6, 9)}


class Network(nn.Module):
    def __init__(self, inputs, outputs, width, codes, activation=nn.Tanh):
        super().__init__()
        layers = nn.Linear(inputs, width), activation(), nn.Dropout(), nn.Linear(width, outputs)
        self.body = nn.Sequential(*layers)
        self.table = nn.Embedding(codes, 1) if codes else None

    def forward(self, x, codes=None):
        return self.body(x.flatten(1) if codes is None else torch.cat([x, self.table(codes)], 1))


folder = Path(sys.argv[1])
for name, sizes in SIZES.items():
    model = load(folder / f"{name}.model", lambda width, codes, s=sizes: Network(*s, width, codes))
    facts = load_file(folder / f"{name}.facts")
    wanted = facts.pop("wanted")
    inputs = [facts[each].numpy() for each in sorted(facts)]
    got = model.probabilities(*inputs) if len(model.labels) else model.predict(*inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-5 * wanted.std().item())
    if name == "numbers":
        assert torch.equal(model.predict(pandas.DataFrame(inputs[0])), got)
        try:
            load(folder / "numbers.model", lambda width: Network(3, 1, width, 0, nn.ReLU))
            raise AssertionError("a model with another activation was taken")
        except ValueError as refusal:
            assert "other outputs" in str(refusal)
    if name == "classes":
        assert torch.equal(model.predict(*inputs), 3 * wanted.argmax(1) - 2)
