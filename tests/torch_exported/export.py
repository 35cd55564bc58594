"""export.py all FOLDER: each model's file, what Python computes with it, and files to be refused.
export.py stored FOLDER: the files of stored/, which PyTorch 2.11 wrote.
export.py load FOLDER: loads NAME.best, and checks the outputs that are in NAME.outputs."""

import contextlib
import sys
import warnings
import zipfile
from pathlib import Path

import torch
from models import BATCH, FREE, MODELS, Branching, cnn, mlp
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export._patches import register_lstm_while_loop_decomposition
from torch.export.pt2_archive._package import package_pt2
from torch.utils._pytree import tree_leaves


def new(name):
    torch.manual_seed(1)
    return MODELS[name].make()


def export(name, folder):
    model = MODELS[name]

    def program(training):
        free_steps = (
            register_lstm_while_loop_decomposition if name == "lstm" else contextlib.nullcontext
        )
        with free_steps():
            result = torch.export.export(
                new(name).train(training), model.inputs(4, 7), dynamic_shapes=model.shapes
            )
        for part in result.graph_module.modules():
            for node in part.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has this machine's paths
        return result

    path = str(folder / f"{name}.pt2")
    if model.both_modes:
        package_pt2(path, exported_programs={"model": program(True), "eval": program(False)})
    else:
        torch.export.save(program(True), path)


def record(name, model, folder):
    """Two calls in training mode and two in evaluation mode, each with its backward pass."""
    torch.manual_seed(1)
    net, facts = model.make(), {}
    for call, sizes in enumerate([(5, 9), (2, 3), (17, 4), (1, 6)]):
        inputs = model.inputs(*sizes)
        net.train(call < 2).zero_grad()
        torch.manual_seed(call)
        outputs = tree_leaves(net(*inputs))
        sum((o.flatten() * torch.arange(o.numel()).cos()).sum() for o in outputs).backward()
        for kind, tensors in {
            "input": dict(enumerate(inputs)),
            "output": dict(enumerate(outputs)),
            "gradient": {k: p.grad for k, p in net.named_parameters() if p.grad is not None},
            "state": net.state_dict(),
        }.items():
            facts |= {
                f"{call}/{kind}/{k}": v.detach().to_dense().clone().contiguous()
                for k, v in tensors.items()
            }
    torch.manual_seed(2)
    facts |= {f"new/{k}": v.clone().contiguous() for k, v in model.make().state_dict().items()}
    save_file(facts, folder / f"{name}.facts")


class Calls(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, persistent in buffers.items():
            self.register_buffer(name, torch.zeros(4), persistent)

    def forward(self, x):
        return self.function(self, x)


class Parity(nn.Module):
    def forward(self, Rows, more):
        fits = Rows[0].shape[0] % 2 == 0 and more["a"].shape[0] != 3 * Rows[0].shape[0]
        return Rows[0] * 2 if fits else more["a"]


class Pair(nn.Module):
    def forward(self, x, y):
        return x.sum() + y.sum()


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = cnn()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen = self.seen + 1
        return self.body(x) / self.seen


@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def special_files(folder):
    def save(name, net, example=None, shapes=(BATCH,), change=lambda p: p, **options):
        example = example or (torch.randn(4, 4),)
        program = torch.export.export(net, example, dynamic_shapes=shapes, **options)
        torch.export.save(change(program), folder / f"{name}.pt2")

    def edit(name, record, change, compression=zipfile.ZIP_STORED):
        with (
            zipfile.ZipFile(folder / "mlp.pt2") as old,
            zipfile.ZipFile(folder / f"{name}.pt2", "w") as edited,
        ):
            for each in old.namelist():
                data = change(old.read(each)) if each.endswith(record) else old.read(each)
                if data is not None:
                    edited.writestr(each, data, compression if each.endswith(record) else None)

    def replace(name, record, old, new):
        edit(name, record, lambda data: data.replace(old.encode(), new.encode(), 1))

    def cast(_net, x):
        with torch.autocast("cpu"):
            return x @ x.T

    save("linear", nn.Linear(4, 1))
    save("fixed", mlp(), shapes=None)
    save("evaluating", cnn().eval(), (torch.randn(4, 1, 6, 6),))
    always = Calls(lambda _, x: nn.functional.dropout(x))
    save("evaluating_but_one", nn.Sequential(nn.BatchNorm1d(4), always).eval())
    fixed_norm = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4).eval())
    fixed_norm[1].running_var.fill_(9)
    save("fixed_norm", fixed_norm)
    save("matrix", nn.Sequential(nn.Linear(4, 20), nn.Unflatten(1, (2, 10))))
    save("decomposed", mlp(), change=lambda program: program.run_decompositions())
    save("one_mode", Branching())
    save("noisy", nn.Sequential(Calls(lambda _, x: x + torch.rand_like(x))))
    save("through_view", Calls(lambda net, x: x + net.sums[:2].add_(1).sum(), sums=True))
    save("unsaved", Calls(lambda net, x: x + net.sums.add_(1), sums=False))
    save("custom", Calls(lambda _, x: twice(x)))
    save("cond", Calls(lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))))
    save("autocast", Calls(cast))
    save("number", Calls(lambda _, x: (x + 1, x.shape[0])))
    transposed = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
    transposed[1].weight = nn.Parameter(transposed[0].weight.T)
    save("overlapping", transposed)
    with torch.device("meta"):
        save("meta", mlp(), (torch.randn(4, 4),))
    replace("version", "model.json", '"major": 8', '"major": 9')
    replace("future", "model.json", "aten.gelu.", "aten.gelu_2030.")
    replace("file", "model.json", "aten.gelu.", "aten.from_file.")
    replace("argument", "model.json", '"name": "eps"', '"name": "epsilon"')
    replace("pickled", "weights_config.json", '"use_pickle": false', '"use_pickle": true')
    edit("old", "weights_config.json", lambda _: None)
    edit("short", "weight_0", lambda data: data[:-1])
    edit("bomb", "weight_0", lambda _: bytes(10**7), zipfile.ZIP_DEFLATED)

    for name, strict in ("parity", False), ("strict_parity", True):
        example = [torch.randn(4)], {"a": torch.randn(5)}
        save(name, Parity(), example, ([{0: FREE}], {"a": {0: FREE}}), strict=strict)
    half = torch.export.Dim("half", min=3, max=10)
    save("derived", Pair(), (torch.randn(9), torch.randn(12)), ({0: 2 * half + 1}, {0: 3 * half}))
    torch.jit.script(Counting()).save(folder / "script.pt")


def load(folder):
    for best in folder.glob("*.best"):
        net = (Counting() if best.stem == "script" else new(best.stem)).eval()
        net.load_state_dict(load_file(best))
        facts = load_file(best.with_suffix(".outputs"))
        inputs = [facts[k] for k in sorted(facts) if k != "output"]
        torch.testing.assert_close(
            tree_leaves(net(*inputs))[0], facts["output"], rtol=1e-4, atol=1e-4
        )
        best.with_suffix(".loaded").touch()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    command, folder = sys.argv[1], Path(sys.argv[2])
    if command == "load":
        load(folder)
    elif command == "stored":
        for name in "cnn", "lstm", "transformer", "two_inputs", "branching":
            export(name, folder)
    else:
        for name in MODELS:
            export(name, folder)
            record(name, MODELS[name], folder)
        special_files(folder)
