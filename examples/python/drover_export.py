"""Exports a PyTorch model for drover, and checks that the file is the model.

    from drover_export import export
    export(model, example_inputs, "model.pt2")

It needs only PyTorch, 2.11 or later.
"""

import contextlib
import copy
import functools
import inspect
import io
import itertools
import json
import logging
import os
import random
import sys
import traceback
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, _patches
from torch.export.pt2_archive._package import package_pt2
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["ExportError", "export"]

Inputs = tuple[Any, ...]
Results = dict[str, Tensor | None]

# Which dimensions of each input may vary, in the order in which they are tried.
VARYING = (range(64), (0, 1), (0,), (1,))
FAR_STEP = 720_720_000  # a multiple of most periods
MODES = {"model": "training", "eval": "evaluation"}
GRADIENT_CAUSES = (
    "Export drops the backward of an autograd.Function, hooks on tensors and modules, "
    "inference_mode blocks and reentrant checkpoints. Write a gradient reversal as "
    "2 * x.detach() - x and a straight-through step as x + (y - x).detach(); use no_grad in place "
    "of inference_mode, and give checkpoint use_reentrant=False"
)
OUTPUT_CAUSES = (
    "Export records one call, and fixes whatever is not a tensor operation. Keep state in "
    "registered buffers, and draw random numbers with torch. In evaluation mode, do the same with "
    "and without no_grad: give a TransformerEncoder enable_nested_tensor=False"
)


class ExportError(Exception):
    """No export computes what the model does. The message has the cause and the remedy."""


def export(
    model: nn.Module | Callable[..., nn.Module],
    example_inputs: Tensor | Inputs,
    path: str | os.PathLike[str],
    *,
    draws: int = 10,
    settings: Mapping[str, Iterable[bool | float | str]] | None = None,
) -> None:
    """Writes both modes of `model` to `path`, or raises ExportError and writes nothing.

    `example_inputs` are the arguments of one call. Each of their sizes may vary later, if the model
    lets it. Given a function that builds the model, the file gets `draws` draws of its first
    weights, from the seeds 0, 1, ... The model and the random generators are left as they
    were, except that lazy layers get their weights.

    With `settings`, such as {"depth": [1, 2], "width": [32, 64]}, the file gets a model for each
    combination, which the function takes as keyword arguments.
    """
    if draws < 1:
        raise ValueError(f"draws must be 1 or more, not {draws}")
    if settings and isinstance(model, nn.Module):
        raise TypeError("settings need a function that builds the model from them")
    example = example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)
    combinations = _combinations(settings or {})
    files = []
    for name, chosen in combinations.items():
        try:
            files.append(
                _checked_file(
                    functools.partial(model, **chosen) if chosen else model, example, draws
                )
            )
        except ExportError as failure:
            if chosen:
                raise ExportError(f"With {name}: {failure}") from failure
            raise
    with zipfile.ZipFile(files[0], "a") as archive:
        if settings:
            _add(archive, "architectures.json", json.dumps(list(combinations)).encode())
        for number, other in enumerate(map(zipfile.ZipFile, files[1:]), 1):
            for name in other.namelist():
                _add(archive, f"architectures/{number}/{name.partition('/')[2]}", other.read(name))
    staged = Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
    try:
        staged.write_bytes(files[0].getbuffer())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _combinations(settings: Mapping[str, Iterable[Any]]) -> dict[str, dict[str, Any]]:
    """By their names in the file, such as "depth=2 width=64"."""

    def word(name: str, value: object) -> str:
        if not isinstance(value, int | float | str) or len(str(value).split()) != 1:
            raise ValueError(f"{name} must be numbers, booleans or single words, not {value!r}")
        return f"{name}={json.dumps(value) if isinstance(value, bool) else value}"

    for name, values in settings.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"give a list of values for {name}, not {values!r}")
    found = {
        " ".join(map(word, settings, values)): dict(zip(settings, values, strict=True))
        for values in itertools.product(*settings.values())
    }
    if not found:
        raise ValueError("each setting needs at least one value")
    return found


def _checked_file(
    model: nn.Module | Callable[[], nn.Module], example: Inputs, draws: int
) -> io.BytesIO:
    with torch.inference_mode(False), torch.enable_grad(), _own_generators(), _quiet():
        net = _ready(model if isinstance(model, nn.Module) else _build(model, 0), example)
        data = _Exporter(net, _with_several_samples(net, example)).find_export()
        seeds = () if isinstance(model, nn.Module) else range(1, draws)
        others = [_state(_ready(_build(model, seed), example)) for seed in seeds]
    first = _state(net)
    if any(_layout(each) != _layout(first) for each in others):
        raise ExportError("The function builds models of several shapes. Make it build one")
    others = [each for each in others if not all(map(torch.equal, each.values(), first.values()))]
    with zipfile.ZipFile(data, "a") as archive:
        modeless = [name for name, each in net.named_modules() if not _reads_mode(each)]
        notes = {"draws": 1 + len(others), "ignore_mode": modeless}
        _add(archive, "notes.json", json.dumps(notes).encode())
        for draw, state in enumerate(others, 1):
            for name, tensor in state.items():
                _add(archive, f"draws/{draw}/{name}", _bytes_of(tensor))
    return data


@dataclass
class _Call:
    """One comparison of the model with its export."""

    inputs: Inputs
    mode: str
    scale: float = 1  # of the outputs' gradients; a hook that clips shows only on large ones
    input_gradients: bool = False
    gradients: bool = True


class _Exporter:
    def __init__(self, model: nn.Module, example: Inputs) -> None:
        self.model, self.example = model, example
        # A part that evaluates while the whole trains is meant to.
        self.fixed = [each for each in model.modules() if model.training and not each.training]

    def find_export(self) -> io.BytesIO:
        """The first export that passes the checks."""
        with _restored(self.model):
            self.set_mode("model")
            self.model(*_copy(self.example))  # so that a wrong example gets the model's own error
        differences: list[ExportError] = []
        failures: list[Exception] = []
        for strict in False, True:
            passed = []
            for varying in VARYING:
                try:
                    programs = {mode: self.trace(mode, varying, strict) for mode in MODES}
                    _packed(programs)  # some exports cannot be saved
                except Exception as failure:  # PyTorch has many types for "cannot export"
                    failures.append(failure)
                    continue
                try:
                    if self.check(programs):
                        return _packed(programs)
                    passed.append(programs)
                except ExportError as difference:
                    differences.append(difference)
                    break
            if passed:
                return _packed(passed[0])
        if differences:
            raise differences[0]
        reason = str(failures[0]).strip().splitlines()[0]
        raise ExportError(
            f"PyTorch cannot export the model for batches of any size: {reason}\n"
            f"{_place_of(failures[0])}Write that with tensor operations, and with no branch or "
            "loop on the data or the batch size"
        ) from failures[0]

    def set_mode(self, mode: str) -> None:
        self.model.train(mode == "model")
        for each in self.fixed:
            each.training = False

    def trace(self, mode: str, varying: range | tuple[int, ...], strict: bool) -> ExportedProgram:
        example = _copy(self.example)
        shapes = torch.export.ShapesCollection()
        for each in _tensors(example):
            shapes[each] = {d: Dim.AUTO for d, n in enumerate(each.shape) if d in varying and n > 1}
        with (
            _restored(self.model),
            _patches.register_lstm_while_loop_decomposition(),  # these let the steps vary
            _patches.register_gru_while_loop_decomposition(),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            self.set_mode(mode)
            program = torch.export.export(self.model, example, dynamic_shapes=shapes, strict=strict)
        if not _varying_sizes(program):
            raise ExportError("forward works for only one batch size")
        for part in program.graph_module.modules():
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has this machine's paths
        return program

    def check(self, programs: dict[str, ExportedProgram]) -> bool:
        """Raises ExportError unless they are the model. It may forbid them a size of 1. Returns
        whether they take every batch size that it tried and the model takes."""
        takes_all = True
        modules = {mode: _module_of(programs[mode]) for mode in MODES}
        for mode, module in modules.items():
            calls = [_Call(self.example, mode), _Call(_changed(self.example), mode, 1e4, True)]
            if mode == "eval":
                calls.append(_Call(self.example, mode, gradients=False))
            self.compare(module, calls)
            # Export takes 1 for any other size, and may have missed a branch on a larger one too.
            for places in _varying_sizes(programs[mode]):
                index, dim = places[0]
                size = tree_leaves(self.example)[index].shape[dim]
                for other in 2 * size, size + 1, 1:
                    try:
                        self.compare(module, [_Call(_resized(self.example, places, other), mode)])
                    except _Unsuitable as refusal:
                        takes_all &= dim > 0 or refusal.args[0] is self.model
                    except ExportError:
                        if other != 1:
                            raise
                        guard = f"L['flat_args'][{index}].size()[{dim}] != 1"
                        programs[mode]._guards_code.append(guard)
        self.require_no_counter(modules["model"])
        return takes_all

    def compare(self, exported: nn.Module, calls: list[_Call]) -> None:
        """The calls follow one another, so that any state that the model keeps shows."""
        with _restored(self.model):
            _disturb(self.model)
            _copy_state(self.model, exported)
            for seed, call in enumerate(calls):
                self.set_mode(call.mode)
                state = _python_generators()
                wanted = _run(self.model, call, seed, required=len(calls) > 1)
                if _python_generators() != state:
                    raise ExportError(f"forward draws with random or NumPy. {OUTPUT_CAUSES}")
                got = _run(exported, call, seed, required=len(calls) > 1)
                _require_close(got, wanted, call)

    def require_no_counter(self, exported: nn.Module) -> None:
        """A number that forward changes may come to matter only after many steps."""
        with _restored(self.model):
            self.set_mode("model")
            before = _numbers(self.model)
            self.model(*_copy(self.example))
            after = _numbers(self.model)
        for (module, name), value in before.items():
            if step := after.get((module, name), value) - value:
                setattr(module, name, step * (FAR_STEP - 2))
                try:
                    self.compare(exported, 3 * [_Call(self.example, "model")])
                except ExportError as difference:
                    counter = f"{type(module).__name__}.{name}"
                    raise ExportError(f"forward changes {counter}. {OUTPUT_CAUSES}") from difference
                finally:
                    setattr(module, name, value)


class _Unsuitable(Exception):
    """This module, the model or its export, refuses inputs of these sizes."""


def _run(module: nn.Module, call: _Call, seed: int, required: bool) -> Results:
    """The outputs, gradients and buffers of one forward and backward pass."""
    leaves = tree_map_only(Tensor, lambda each: each.detach(), call.inputs)
    for each in _tensors(leaves):
        each.requires_grad_(call.input_gradients and each.is_floating_point())
    module.zero_grad()
    torch.manual_seed(seed)
    try:
        with torch.set_grad_enabled(call.gradients):
            outputs = _tensors(module(*tree_map_only(Tensor, Tensor.clone, leaves)))
    except Exception as failure:
        if required:
            raise ExportError(f"A call in {MODES[call.mode]} mode fails: {failure}") from failure
        raise _Unsuitable(module) from failure
    results: Results = {f"output {i}": _detached_copy(each) for i, each in enumerate(outputs)}
    learners = {}
    for name, each in _state(module).items():
        if isinstance(each, nn.Parameter):
            learners[name] = each
        else:
            results[f"the buffer {name}"] = _detached_copy(each)
    learners |= {f"input {i}": each for i, each in enumerate(_tensors(leaves))}
    learning = [each for each in outputs if each.requires_grad]
    torch.manual_seed(seed)
    weights = [torch.randn(each.shape, dtype=each.dtype).to(each.device) for each in learning]
    try:
        torch.autograd.backward(learning, [call.scale * each for each in weights])
    except RuntimeError:
        if call.mode == "model" and not call.input_gradients:
            raise
        return results  # a model need not have these gradients
    return results | {f"the gradient of {name}": each.grad for name, each in learners.items()}


def _require_close(got: Results, wanted: Results, call: _Call) -> None:
    def size(tensor: Tensor | None) -> float:
        if tensor is None or not tensor.numel():
            return 0
        return float((1.0 * tensor.to_dense()).abs().nan_to_num(0, 0).max())

    # A gradient that ought to be zero is the rounding error of much larger ones.
    largest = max((size(each) for name, each in wanted.items() if "gradient" in name), default=0)
    for name, value in wanted.items():
        other = got.get(name)
        gradient = name.startswith("the gradient")
        slack = 1e-4 * size(value) + (1e-6 * largest if gradient else 0)
        if value is None or other is None:
            alike = gradient and max(size(value), size(other)) <= slack
        else:
            a, b = other.to_dense(), value.to_dense()
            alike = (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(
                a, b, rtol=1e-4, atol=slack, equal_nan=True
            )
        if not alike:
            shapes = [list(each.shape) for each in _tensors(call.inputs)]
            raise ExportError(
                f"In {MODES[call.mode]} mode, on inputs of the shapes {shapes}, the export differs "
                f"from the model in {name}. {GRADIENT_CAUSES if gradient else OUTPUT_CAUSES}"
            )


def _module_of(program: ExportedProgram) -> nn.Module:
    """With tensors of its own, which have none of the hooks of the model's."""
    module = program.module()
    copies: dict[int, Tensor] = {}
    for part in module.modules():
        for members in part._parameters, part._buffers:
            for name, each in members.items():
                members[name] = copy.deepcopy(each, copies)
    # `self.buffer = value` has become a copy at the end. As in drover, the rest read a clone.
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if node.name.startswith("copy__default") and (buffer := node.args[0]).op == "get_attr":
            with module.graph.inserting_after(buffer):
                clone = module.graph.call_function(torch.clone, (buffer,))
            for user in set(buffer.users) - {node, clone}:
                user.replace_input_with(buffer, clone)
    module.recompile()
    return module


def _varying_sizes(program: ExportedProgram) -> list[list[tuple[int, int]]]:
    """For each size that varies, its places: an index among the flat inputs, and a dimension."""
    arguments = [node for node in program.graph.nodes if node.op == "placeholder"]
    places: dict[str, list[tuple[int, int]]] = {}
    for index, node in enumerate(arguments[-len(program.graph_signature.user_inputs) :]):
        for dim, size in enumerate(getattr(node.meta["val"], "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                places.setdefault(str(size.node.expr), []).append((index, dim))
    return list(places.values())


def _resized(inputs: Inputs, places: list[tuple[int, int]], size: int) -> Inputs:
    """Repeats or drops elements, so that they stay valid as tokens or masks."""
    leaves = tree_leaves(inputs)

    def resize(tensor: Tensor) -> Tensor:
        for dim in {dim for index, dim in places if leaves[index] is tensor}:
            tensor = tensor.index_select(
                dim, torch.arange(size).to(tensor.device) % tensor.size(dim)
            )
        return tensor

    return tree_map_only(Tensor, resize, inputs)


def _with_several_samples(model: nn.Module, example: Inputs) -> Inputs:
    """Export would fix a batch size of 1, whether the batch comes first or second."""
    if not any(each.ndim for each in _tensors(example)):
        raise ExportError("The example has no batch. Give a tensor with a row for each sample")
    example = _copy(example)
    for dim in 0, 1:
        sizes = [getattr(each, "shape", ())[dim : dim + 1] for each in tree_leaves(example)]
        wider = _resized(example, [(i, dim) for i, size in enumerate(sizes) if size == (1,)], 3)
        with contextlib.suppress(Exception), _restored(model):
            model(*_copy(wider))
            example = wider
    return example


def _build(make: Callable[[], nn.Module], seed: int) -> nn.Module:
    for seeder in torch.manual_seed, random.seed, *(each.seed for each in _numpy_random()):
        seeder(seed)
    model = make()
    if not isinstance(model, nn.Module):
        raise TypeError(f"the function must return an nn.Module, not {type(model).__name__}")
    return model


def _ready(model: nn.Module, example: Inputs) -> nn.Module:
    """Without torch.compile's wrapper, and with the weights of its lazy layers."""
    model = getattr(model, "_orig_mod", model)
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        modes = {each: each.training for each in model.modules()}
        model.eval()(*_copy(example))
        for each, training in modes.items():
            each.training = training
    return model


def _state(model: nn.Module) -> dict[str, Tensor]:
    state = model.state_dict(keep_vars=True).items()
    return {name: each for name, each in state if not name.endswith("_extra_state")}


def _disturb(model: nn.Module) -> None:
    """A layer that starts at zero would hide every gradient before it."""
    torch.manual_seed(0)
    for each in model.parameters():
        if each.requires_grad:
            each.detach().add_(0.02 * torch.randn_like(each))


def _copy_state(model: nn.Module, to: nn.Module) -> None:
    state = _state(model)
    for name, each in _state(to).items():
        each.detach().copy_(state[name].detach())


@contextlib.contextmanager
def _restored(model: nn.Module) -> Iterator[None]:
    """Undoes what running the model does to it. A copy would lose the hooks on its tensors."""
    holders = [held for each in model.modules() for held in (vars(each), *vars(each).values())]
    members = [(each, each.copy()) for each in holders if isinstance(each, dict | list)]
    tensors = [
        (each, _detached_copy(each), each.grad if each.is_leaf else None)
        for each in (*model.parameters(), *model.buffers())
        if 0 not in each.stride()
    ]
    try:
        yield
    finally:
        for live, saved in members:
            live.clear()
            live.update(saved) if isinstance(live, dict) else live.extend(saved)
        for each, values, gradient in tensors:
            each.detach().copy_(values)
            each.grad = gradient


def _numbers(model: nn.Module) -> dict[tuple[nn.Module, str], float]:
    return {
        (module, name): value
        for module in model.modules()
        for name, value in vars(module).items()
        if type(value) in (int, float)
    }


def _numpy_random() -> list[Any]:
    """The module numpy.random, if the program has it."""
    return [sys.modules["numpy"].random] if "numpy" in sys.modules else []


def _python_generators() -> str:
    return repr([random.getstate(), *(each.get_state()[1:3] for each in _numpy_random())])


@contextlib.contextmanager
def _own_generators() -> Iterator[None]:
    with torch.random.fork_rng(), contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        for each in _numpy_random():
            stack.callback(each.set_state, each.get_state())
        yield


def _place_of(failure: BaseException) -> str:
    """The innermost line of a forward that it came through."""
    frames = [f for f in traceback.extract_tb(failure.__traceback__) if f.name == "forward"]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}\n" if frames else ""


def _reads_mode(module: nn.Module) -> bool:
    """Whether code that is not PyTorch's might read the module's `training`."""

    def mentions(code: CodeType) -> bool:
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        return "training" in code.co_names or any(map(mentions, inner))

    own = [each for each in type(module).__mro__ if each not in (nn.Module, object)]
    members = [value for each in (module, *own) for value in vars(each).values()]
    functions = [inspect.unwrap(each) for each in members if inspect.isfunction(each)]
    hooked = module._forward_hooks or module._forward_pre_hooks
    return bool(hooked) or any(mentions(each.__code__) for each in functions)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exports that fail are no news."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _packed(programs: dict[str, ExportedProgram]) -> io.BytesIO:
    data = io.BytesIO()
    package_pt2(data, exported_programs=programs)
    return data


def _add(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    """To drover's folder in the file, with no date, so that a model always gives the same bytes."""
    root = archive.filelist[0].filename.partition("/")[0]
    archive.writestr(zipfile.ZipInfo(f"{root}/drover/{name}"), data)


def _bytes_of(tensor: Tensor) -> bytes:
    flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    data = bytearray(len(flat))
    if data:
        torch.frombuffer(data, dtype=torch.uint8).copy_(flat)
    return bytes(data)


def _layout(state: dict[str, Tensor]) -> dict[str, object]:
    return {name: (each.shape, each.dtype) for name, each in state.items()}


def _tensors(tree: object) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _changed(inputs: Inputs) -> Inputs:
    return tree_map_only(
        Tensor, lambda each: each * 0.75 if each.is_floating_point() else each, inputs
    )


def _detached_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _copy(inputs: Inputs) -> Inputs:
    return tree_map_only(Tensor, lambda each: each.detach().clone().contiguous(), inputs)
