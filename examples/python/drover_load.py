"""Loads a model that drover::fit has trained, to predict in Python.

    from drover_load import load
    predictions = load("best.safetensors", build).predict(x)

It needs PyTorch, NumPy and safetensors.
"""

import contextlib
import inspect
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

__all__ = ["FittedModel", "load"]

Notes = dict[str, Any]


def load(path: str | os.PathLike[str], build: Callable[..., nn.Module]) -> "FittedModel":
    """Reads a file from `fitted_model::save`, or a trial's best.safetensors.

    `build` makes one model, whose weights have the names that they had in training. It is given
    those fields of the config, and those settings of an exported architecture, that it has
    parameters for. An enumerator comes as its number.
    """
    if isinstance(build, nn.Module):
        raise TypeError("load needs the model's class, or a function that builds it: not a model")
    with safe_open(path, "pt") as file:
        text = (file.metadata() or {}).get("drover.model")
    if text is None:
        raise ValueError(f"{path} is no model from fit. Use load_state_dict for plain weights")
    notes = json.loads(text)
    if notes["version"] > 1:
        raise ValueError(f"{path} has version {notes['version']}. Use a newer drover")
    forms = [notes["members"][-1] | {"weight": 1}] if notes["walks_forward"] else notes["members"]
    tensors = load_file(path)
    return FittedModel([_Member(form, tensors, build, notes["inputs"]) for form in forms], notes)


class FittedModel:
    """The weighted mean of some modules, with the scales of their data."""

    def __init__(self, members: list["_Member"], notes: Notes) -> None:
        self._members, self._notes = members, notes
        self.modules = [each.module for each in members]
        self.labels = torch.tensor(members[0].form["target"]["labels"], dtype=torch.int64)

    def predict(self, *inputs: Any) -> Tensor:
        """Labels, or values in the data's units, for inputs that have a row for each sample."""
        mean = self._mean(inputs)
        return self.labels[mean.argmax(1)] if len(self.labels) else mean

    def probabilities(self, *inputs: Any) -> Tensor:
        """[samples, classes], in the order of `labels`."""
        if not len(self.labels):
            raise ValueError("this model has no classes. Call predict")
        return self._mean(inputs)

    def _mean(self, inputs: tuple[Any, ...]) -> Tensor:
        given = [
            each if isinstance(each, Tensor) else torch.tensor(np.asarray(each)) for each in inputs
        ]
        shapes, wanted = [list(each.shape[1:]) for each in given], self._notes["inputs"]
        if shapes != wanted and not any(self._notes["padded"]):
            raise ValueError(f"the model takes samples of the shapes {wanted}, not {shapes}")
        if len(set(rows := [len(each) for each in given])) > 1:
            raise ValueError(f"the inputs have {rows} rows, but each needs one for every sample")
        if not all(each.isfinite().all() for each in given):
            raise ValueError("an input has a NaN or an infinity; drop or fill those first")
        rank = len(self._notes["target"])
        batches = zip(*(each.split(4096) for each in given), strict=True)
        return torch.cat(
            [
                torch.stack([each.share(batch, rank) for each in self._members]).sum(0)
                for batch in batches
            ]
        )


class _Member:
    def __init__(
        self,
        form: Notes,
        tensors: dict[str, Tensor],
        build: Callable[..., nn.Module],
        shapes: list[list[int]],
    ) -> None:
        own = {
            name.removeprefix(form["prefix"]): each
            for name, each in tensors.items()
            if name.startswith(form["prefix"])
        }
        fields = {f"x{i + 1 if i else ''}": each for i, each in enumerate(form["inputs"])}
        self.scales = {
            name: (own.pop(f"{name}_mean"), own.pop(f"{name}_stddev"), field["feature_dim"])
            for name, field in (fields | {"y": form["target"]}).items()
            if field["scaled"]
        }
        self.form, self.fields = form, fields
        self.module = build(**_arguments_for(build, form["config"])).eval()
        self.module.load_state_dict({name: each for name, each in own.items() if "/" not in name})
        if (then := own.get("drover/check")) is not None:
            now = self.outputs([self.made_up(*each) for each in zip(fields, shapes, strict=True)])
            if not (now - then).abs().max() <= 1e-4 + 5e-3 * then.abs().max():
                raise ValueError(
                    "with these weights, the model that was built gives other outputs than in "
                    "training. Give it the same layers, and register each of its tensors"
                )

    def made_up(self, name: str, shape: list[int]) -> Tensor:
        """The two samples for which the file has the model's outputs."""
        ones = torch.ones(2, *shape)
        if name not in self.scales:
            return ones
        waves = torch.arange(ones.numel(), dtype=torch.float32).cos().view_as(ones)
        return torch.where(self.scale(name, len(shape))[1] == 1, ones, waves)

    def outputs(self, scaled: list[Tensor]) -> Tensor:
        types = [getattr(torch, field["type"]) for field in self.fields.values()]
        inputs = [x.to(dtype) for x, dtype in zip(scaled, types, strict=True)]
        if self.form["window"]:
            inputs[0] = inputs[0][:, -self.form["window"] :]
        with torch.no_grad():
            out: Tensor = self.module(*inputs)
        return out.double().reshape(-1, *self.form["target"]["outputs"])

    def scale(self, name: str, rank: int) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, shaped to meet a sample of this rank."""
        mean, stddev, dim = self.scales[name]
        shape = [-1 if each == dim else 1 for each in range(rank)]
        return mean.view(shape), stddev.view(shape)

    def share(self, batch: tuple[Tensor, ...], target_rank: int) -> Tensor:
        inputs = []
        for x, (name, field) in zip(batch, self.fields.items(), strict=True):
            dtype = getattr(torch, field["type"])
            if name in self.scales:
                mean, stddev = self.scale(name, x.ndim - 1)
                inputs.append((x.double() - mean) / stddev)
            elif dtype.is_floating_point or torch.equal(x.to(dtype).to(x.dtype), x):
                inputs.append(x)
            else:
                raise ValueError(f"the model takes whole numbers as its input {name}")
        target, out = self.form["target"], self.outputs(inputs)
        if target["quantiles"]:
            out = out.sort().values[..., torch.tensor(target["quantiles"]).argsort().argsort()]
        if target["labels"] and out.numel() == len(out):
            out = torch.stack([-out.flatten(), out.flatten()], 1).sigmoid()
        elif target["labels"]:
            out = out.softmax(1)
        elif target["kind"] == "probabilities":
            out = out.sigmoid()
        elif "y" in self.scales:
            mean, stddev = self.scale("y", target_rank + bool(target["quantiles"]))
            out = out * stddev + mean
        return float(self.form["weight"]) * out


def _arguments_for(build: Callable[..., nn.Module], config: object) -> dict[str, Any]:
    known = dict(config) if isinstance(config, dict) else {}
    words = " ".join(each for each in known.values() if isinstance(each, str)).split()
    for name, _, value in (each.partition("=") for each in words if "=" in each):
        known[name] = value
        with contextlib.suppress(ValueError):
            known[name] = json.loads(value)
    parameters = inspect.signature(build).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {
        name: value
        for name, value in known.items()
        if value is not None and (takes_any or name in parameters)
    }
