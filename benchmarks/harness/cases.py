"""What is measured, against whom, and the targets."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from harness import memory_limit
from harness.serve import cpus
from harness.side import Sample

SOURCES = Path(__file__).parents[1]

Command: TypeAlias = list[str]
# The ways to set up one side. Each is tried, and the best one competes.
Settings: TypeAlias = list[Command]


@dataclass(frozen=True)
class Metric:
    """One row of the table."""

    name: str
    unit: str
    higher_is_better: bool = False
    lead: float | None = None  # the target: this many times as good as the first peer
    floor_share: float | None = None  # and this share of the floor
    read: Callable[[Sample], float] = lambda sample: sample.figures[0]
    other_leads: dict[str, float] = field(default_factory=dict)  # targets, by peer
    least: float | None = None  # a target for the figure itself
    drover: Settings | None = None  # a further side of drover's, which shares the peers' rounds
    alone: bool = False  # the peers have no such figure


@dataclass(frozen=True)
class Case:
    metrics: list[Metric]
    drover: Settings
    peers: dict[str, Settings] = field(default_factory=dict)
    floor: Command | None = None
    groups: tuple[str, ...] = ()  # further names, each for several cases together
    rounds: int = 7
    whole_process: bool = False  # each round is a new process, alone on the machine
    warm_up: bool = True  # only a whole process can go without
    skipped: str = ""  # why it cannot run here
    prepare: Command | None = None  # writes the files that the sides read, and then prints a line

    @property
    def name(self) -> str:
        return self.metrics[0].name

    @property
    def further_sides(self) -> dict[str, Settings]:
        return {metric.name: metric.drover for metric in self.metrics if metric.drover}

    @property
    def names(self) -> list[str]:
        """Each of them chooses it."""
        return [*self.groups, self.name, *self.further_sides]


def figure(number: int) -> Callable[[Sample], float]:
    """Reads one of the figures that a side prints for a round."""
    return lambda sample: sample.figures[number]


def script(path: str, *words: object) -> Command:
    return [sys.executable, str(SOURCES / path), *map(str, words)]


def isolated(command: Command) -> Command:
    return [*script("harness/isolation.py"), *command]


def each(command: Command, values: Iterable[object]) -> Settings:
    return [[*command, str(value)] for value in values]


def up_to_cpus(*more: int) -> list[int]:
    return sorted({1, cpus(), *more})


def task_cases(plain: str, torch: str) -> list[Case]:
    def python(side: str, case: str) -> Settings:
        return each(script("tasks.py", side, case), up_to_cpus())

    def ray(case: str) -> Settings:
        return [isolated(command) for command in python("with_ray", case)]

    return [
        Case(
            [Metric("round_trip", "µs", lead=4)],
            [[plain, "round_trip"]],
            {
                "Pool": python("with_pool", "round_trip"),
                "loky": python("with_loky", "round_trip"),
                "Ray": ray("round_trip"),
            },
            [plain, "ping_pong"],
        ),
        Case(
            [Metric("throughput", "tasks/s", True, lead=5)],
            [[plain, "throughput"]],
            {"Pool": python("with_pool", "throughput"), "Ray": ray("throughput")},
        ),
        Case(
            [Metric("fresh_worker", "ms", lead=2)],
            [[torch, "fresh_worker"]],
            {m: [script("torch/workers.py", "fresh_worker", m)] for m in ("forkserver", "spawn")},
            [torch, "bare_fork"],
            rounds=5,
        ),
        Case(
            [Metric("return_tensors", "s", lead=4)],
            [[torch, "return_tensors"]],
            {"Pool": each(script("torch/workers.py", "return_tensors"), up_to_cpus())},
            [torch, "bare_tensors"],
            rounds=5,
        ),
    ]


def loader_cases(torch: str) -> list[Case]:
    def loading(name: str, lead: float, floor_share: float | None, *, all_peers: bool) -> Case:
        peers = {"DataLoader": each(script("torch/loaders.py", "data_loader", name), up_to_cpus(0))}
        if all_peers:
            peers["torch::data"] = each([torch, "torch_data", name], up_to_cpus(0))
            peers["SPDL"] = each(script("torch/loaders.py", "spdl", name), up_to_cpus())
            peers["index_select"] = [script("torch/loaders.py", "index_select", name)]
        return Case(
            [Metric(name, "samples/s", True, lead, floor_share)],
            [[torch, "queue", name]],
            peers,
            [torch, "bare_normal" if name == "noise" else "raw_gather", name],
            rounds=5,
        )

    return [
        loading("rows_3k", 12, 0.8, all_peers=True),
        loading("rows_32k", 6, 0.8, all_peers=True),
        loading("windows", 25, 0.4, all_peers=False),
        loading("noise", 4, None, all_peers=False),
    ]


def layer_cases(torch: str, output: Path) -> list[Case]:
    return [
        Case(
            [
                Metric("long_sequences", "s", lead=2),
                Metric("long_sequences_memory", "MB", lead=5, read=figure(1)),
            ],
            [[torch, "long_sequences"]],
            {"torch::nn": [[torch, "long_sequences_stock"]]},
            rounds=5,
        ),
        Case(
            [
                Metric("recurrent", "least lead", True, least=0.95),
                Metric("recurrent_peak", "%", True, read=figure(1)),
            ],
            [[torch, "recurrent", str(output / "recurrent.md")]],
            rounds=1,
            whole_process=True,
            warm_up=False,
        ),
    ]


def training_cases(torch: str) -> list[Case]:
    return [
        Case(
            [Metric("sweep", "s", lead=1.4, floor_share=0.95, read=lambda sample: sample.wall)],
            [[torch, "sweep"]],
            {
                "Pool": [script("torch/training.py", "pool_sweep")],
                "Ray Tune": [isolated(script("torch/training.py", "tune_sweep"))],
            },
            [torch, "bare_loops"],
            rounds=3,
            whole_process=True,
        ),
        Case(
            [Metric("memory", "MB", lead=3, read=lambda s: (s.pss - s.figures[0]) / 1e6)],
            [[torch, "memory"]],
            {"Pool": [script("torch/training.py", "pool_memory")]},
            rounds=3,
            whole_process=True,
            warm_up=False,
        ),
    ]


def fit_cases(torch: str, output: Path) -> list[Case]:
    def sweep(name: str, model: str, over_pool: float, over_jax: float) -> Case:
        return Case(
            [
                Metric(
                    name, "s", lead=over_pool, other_leads={"JAX": over_jax}, read=lambda s: s.wall
                )
            ],
            [[torch, "fit", model]],
            {
                "Pool": [script("torch/fits.py", "pool_sweep", model)],
                "JAX": [script("torch/fits_jax.py", "jax_sweep", model, output / "jax_cache")],
            },
            groups=("fit",),
            rounds=3,
            whole_process=True,
        )

    def minute(name: str, error: str) -> Case:
        file = output.absolute() / "real" / f"{name}.npz"
        return Case(
            [
                Metric(f"{name}_error", error),
                Metric(f"{name}_configs", "configs", True, read=figure(1)),
            ],
            [[torch, "one_minute", str(file)]],
            {
                "Optuna with PyTorch": [script("torch/one_minute.py", "tune", "network", file)],
                "boosted trees": [script("torch/one_minute.py", "tune", "trees", file)],
            },
            groups=("one_minute",),
            rounds=1,
            whole_process=True,
            warm_up=False,
            prepare=script("torch/one_minute.py", "write", file.parent),
        )

    def scaled(name: str, *counts: int) -> Case:
        return Case(
            [Metric(f"fit_{name}", "s")],
            [[torch, "scale_fit", *map(str, counts)]],
            groups=("scaling", "fit_scaling"),
            rounds=3,
            whole_process=True,
            warm_up=False,
        )

    return [
        sweep("fast_sweep", "lstm", 12, 2.5),
        sweep("mlp_sweep", "mlp", 14, 1.6),
        sweep("tabular_sweep", "tabular", 6, 1.3),
        minute("digits", "log loss"),
        *(minute(name, "RMSE") for name in ("diabetes", "randhie", "co2")),
        scaled("base", 10_000, 10, 4),
        scaled("rows", 100_000, 10, 4),
        scaled("folds", 10_000, 100, 4),
        scaled("trials", 10_000, 10, 40),
    ]


def step_cases(torch: str, output: Path) -> list[Case]:
    folder = output.absolute() / "exported"

    def cases(model: str, over_libtorch: float, over_jax: float) -> list[Case]:
        ours = [torch, "step", model]
        written = Case(
            [
                Metric(f"step_{model}", "µs", lead=over_libtorch, other_leads={"JAX": over_jax}),
                Metric(f"step_{model}_avx2", "µs", drover=[[*ours, "AVX2"]]),
                Metric(f"step_{model}_peak", "%", True, read=figure(1), alone=True),
            ],
            [ours],
            {
                "LibTorch": [[*ours, "LibTorch"]],
                "JAX": each(script("torch/steps_jax.py", "step", model), (1, 8)),
            },
            groups=("steps",),
        )
        exported = Case(
            [Metric(f"step_{model}_exported", "µs", lead=0.87)],
            [[*ours, str(folder)]],
            {"C++": [ours]},
            groups=("steps", "exported"),
            prepare=script("torch/exported.py", folder, model),
        )
        return [written, exported]

    shapes = Case(
        [Metric("step_shapes", "least lead", True, least=0.95)],
        [[torch, "step_shapes", str(output / "step_shapes.md")]],
        groups=("steps",),
        rounds=1,
        whole_process=True,
        warm_up=False,
    )
    sweep = Case(
        [Metric("exported_sweep", "s", lead=5, read=lambda sample: sample.wall)],
        [[torch, "fit", str(folder / "forecaster.pt2")]],
        {"Pool": [script("torch/fits.py", "pool_sweep", "lstm")]},
        groups=("exported",),
        rounds=5,
        whole_process=True,
        prepare=script("torch/exported.py", folder, "forecaster"),
    )
    return [
        *cases("mlp", 9, 1),
        *cases("tabular_32", 11, 2),
        *cases("tabular_64", 6, 1.5),
        *cases("tabular_128", 4.5, 1),
        *cases("tcn", 5, 1.2),
        *cases("forecaster", 7, 2),
        shapes,
        sweep,
    ]


def cooperation_cases(plain: str) -> list[Case]:
    def all_reduce(name: str, size: int, calls: int, lead: float) -> Case:
        return Case(
            [Metric(name, "µs", lead=lead)],
            [[plain, "all_reduce", str(size), str(calls)]],
            {"Gloo": [script("all_reduce.py", "gloo", size, calls)]},
            groups=("all_reduce",),
        )

    def feed(name: str, side: str) -> Case:
        return Case(
            [Metric(name, "CPU ms", lead=2.5)],
            [[plain, side, "feed"]],
            {"private queues": [[plain, side, "private"]]},
            groups=("shared_feed",),
            rounds=5,
        )

    return [
        all_reduce("all_reduce_4k", 4 << 10, 100, 20),
        all_reduce("all_reduce_64m", 64 << 20, 4, 3),
        feed("shared_feed", "standard_noise_models"),
        feed("shared_feed_builtin", "gaussian_noise_models"),
    ]


def mapped_cases(plain: str, output: Path) -> list[Case]:
    def limited(side: str) -> Settings:
        return [script("harness/memory_limit.py", 256 << 20, plain, side, output)]

    def reading(name: str, side: str, peers: dict[str, Settings]) -> Case:
        return Case(
            [Metric(name, "s"), Metric(f"{name}_read", "MB", read=figure(1))],
            limited(side),
            peers,
            groups=("mapped_data",),
            rounds=3,
            skipped="" if memory_limit.is_possible() else "it needs systemd, or root and cgroups 1",
        )

    return [
        reading("mapped_epoch", "mapped_by_blocks", {"in order": limited("mapped_in_order")}),
        reading("mapped_shuffled_128th", "mapped_shuffled", {}),
    ]


def scaling_cases(plain: str) -> list[Case]:
    copies = [
        Case(
            [
                Metric(f"{count}_copies_{search}_busy", "%", True),
                Metric(f"{count}_copies_{search}_opens", "a trial", read=figure(1)),
                Metric(f"{count}_copies_{search}_load", "opens/s", read=figure(2)),
            ],
            [[plain, "scale_copies", str(count), search]],
            groups=("scaling", "copies"),
            rounds=1,
            whole_process=True,
            warm_up=False,
        )
        for count, search in ((4, "list"), (16, "list"), (64, "list"), (64, "tpe"))
    ]
    return copies + [
        Case(
            [
                Metric(f"{count}_{what}_time", "s"),
                Metric(f"{count}_{what}_memory", "MB", read=lambda sample: sample.pss / 1e6),
            ],
            [[plain, f"scale_{what}", str(count)]],
            groups=("scaling",),
            rounds=3,
            whole_process=True,
            warm_up=False,
        )
        for what, base in (
            ("rows", 10**6),
            ("tasks", 10**5),
            ("workers", 10),
            ("trials", 1000),
            ("asha_trials", 10**4),
            ("epochs", 1000),
        )
        for count in (base, 10 * base)
    ]


def build_cases(earlier: Path | None) -> list[Case]:
    def building(name: str, page: str, way: str, floor: str) -> Case:
        ours = script("build_time.py", "build", page, way)
        return Case(
            [Metric(f"build_{name}", "CPU s")],
            [ours],
            {"earlier": [[*ours, str(earlier.absolute())]]} if earlier else {},
            script("build_time.py", "build", floor, way),
            groups=("build_time",),
            rounds=3,
        )

    return [
        building("header_only", "docs/installing.md", "header_only", "standard"),
        building("separate", "docs/installing.md", "separate", "standard"),
        building("sweep", "docs/sweeps.md", "separate", "libtorch"),
        building("precompiled", "docs/sweeps.md", "precompiled", "libtorch"),
        building("fit", "examples/torch/fit.cpp", "precompiled", "libtorch"),
    ]


def fashion_mnist_cases(torch: str, data: Path) -> list[Case]:
    def once(group: str, metrics: list[Metric], ours: Command, peers: dict[str, Command]) -> Case:
        absent = (
            f"there is no {data}; install Debian's dataset-fashion-mnist, or pass --fashion-mnist"
        )
        return Case(
            metrics,
            [ours],
            {name: [command] for name, command in peers.items()},
            groups=(group,),
            rounds=1,
            whole_process=True,
            warm_up=False,
            skipped="" if data.is_dir() else absent,
        )

    search, equal = [torch, "search", str(data)], [torch, "equal_epochs", str(data)]
    return [
        once(
            "asha",
            [
                Metric("asha_accuracy", "%", True),
                Metric("asha_epochs", "epochs", lead=3, read=figure(1)),
            ],
            [*search, "asha"],
            {"full search": [*search, "full"]},
        ),
        once(
            "equal_epochs",
            [
                Metric("equal_epochs_mean", "%", True),
                Metric("equal_epochs_least", "%", True, read=figure(1)),
                Metric("equal_epochs_most", "%", True, read=figure(2)),
            ],
            [*equal, "tpe"],
            {"random search": [*equal, "random"], "population": [*equal, "pbt"]},
        ),
    ]


def search_cases(program: str, output: Path) -> list[Case]:
    python = Path(sys.prefix).with_name("search") / "bin/python"  # an environment of its own
    skipped = "" if python.exists() else "its peers are missing; run ./dev install search"

    def side(path: str, *words: object) -> Settings:
        return [[str(python), *script(path, *words)[1:]]]

    def quality(name: str) -> Settings:
        return side("search_quality.py", "quality", program, output, name)

    def fronts(name: str) -> Settings:
        return side("search_fronts.py", "fronts", program, output, name)

    once = partial(
        Case,
        groups=("search_quality",),
        rounds=1,
        whole_process=True,
        warm_up=False,
        skipped=skipped,
    )
    return [
        once(
            [Metric("search_quality", "mean rank", lead=1)],
            quality("drover"),
            {name: quality(name) for name in ("Optuna", "Rustuna", "random")},
        ),
        once(
            [Metric("search_fronts", "hypervolume", True, lead=1)],
            fronts("drover"),
            {name: fronts(name) for name in ("TPE", "multivariate TPE", "NSGA-II", "random")},
        ),
        once(
            [Metric("search_in_flight", "% won")],
            side("search_sweeps.py", "compare", program, "in_flight"),
        ),
        once(
            [Metric("search_pruned", "% won"), Metric("search_pruned_epochs", "%", read=figure(1))],
            side("search_sweeps.py", "compare", program, "pruned"),
        ),
        Case(
            [Metric("search_speed", "ms", lead=20)],
            [[program, "search_speed"]],
            {name: side("search.py", "speed", name.lower()) for name in ("Optuna", "Rustuna")},
            skipped=skipped,
        ),
    ]


def gpu_cases(program: str, output: Path, device: str | None, rehearsal: bool) -> list[Case]:
    skipped = "" if device else "there is no GPU; with one, pass --cuda"
    on = device or ""
    cache = str(output / "jax_cache")

    def sweep(metric: Metric, job: str, workers: list[int], crowds: list[int]) -> Case:
        """`job` is a model, its width, the rates and the epochs. No crowds means torch.func."""
        peer = script("torch/gpu_sweep.py", "sweep", *job.split())
        peers = {"graphed Pool": each(peer, crowds)} if crowds else {"torch.func": each(peer, [0])}
        if crowds and find_spec("jax"):
            peers["JAX"] = [script("torch/fits_jax.py", "jax_gpu_sweep", *job.split(), cache)]
        drover = each([program, "gpu_sweep", *job.split()], workers)
        return Case([metric], drover, peers, groups=("gpu",), rounds=3, skipped=skipped)

    def models_an_hour(name: str, lead: int, **other_leads: float) -> Metric:
        return Metric(name, "models/h", True, lead=lead, other_leads=other_leads)

    sweeps = [
        sweep(models_an_hour("gpu_sweep", 10, JAX=3), "lstm 9 15 10", [1], [5, 8]),
        sweep(models_an_hour("gpu_sweep_1000", 10, JAX=3), "lstm 9 1000 1", [8], [8]),
        sweep(models_an_hour("gpu_stack_sweep", 1), "mlp 32 128 40", [1], []),
        sweep(models_an_hour("gpu_tabular_sweep", 1), "tabular 256 8 40", [1], []),
    ]
    long_sequences = Case(
        [
            Metric("gpu_long_sequences", "ms", lead=3, read=figure(0)),
            Metric("gpu_long_sequences_memory", "MB", lead=5, read=figure(1)),
        ],
        [[program, "gpu_long_sequences"]],
        {"cuDNN": [[program, "gpu_long_sequences_stock"]]},
        groups=("gpu",),
        rounds=3,
        skipped=skipped,
    )
    batches = [
        Case(
            [Metric(f"gpu_{name}", "batches/s", True, 2, 0.9 if name == "images" else None)],
            each([program, "gpu_queue", on, name, rows], counts),
            {
                "DataLoader": each(
                    script("torch/gpu.py", "data_loader", on, name, rows), [0, *counts]
                )
            },
            [program, "gpu_copy", on, name, rows],
            groups=("gpu", "gpu_queues"),
            rounds=3,
            skipped=skipped,
        )
        for name, rows, counts in (
            ("tabular", "2048" if rehearsal else "262144", [cpus()]),
            ("sequences", "2048" if rehearsal else "65536", [cpus()]),
            ("images", "256" if rehearsal else "8192", [cpus(), 8]),
        )
    ]
    models = [
        Case(
            [Metric(f"gpu_models_{workers}", "models/h", True)],
            [[program, "gpu_models", on, str(workers)]],
            groups=("gpu", "gpu_models"),
            rounds=1,
            whole_process=True,
            warm_up=False,
            skipped=skipped,
        )
        for workers in (1, 2, 4, 8)
    ]
    return [*sweeps, long_sequences, *batches, *models]


def all_cases(
    programs: Path,
    output: Path,
    fashion_mnist: Path,
    device: str | None,
    earlier: Path | None,
    rehearsal: bool,
) -> list[Case]:
    plain, torch, gpu = (str(programs / f"bench_{name}") for name in ("plain", "torch", "gpu"))
    return [
        *task_cases(plain, torch),
        *loader_cases(torch),
        *layer_cases(torch, output),
        *training_cases(torch),
        *fit_cases(torch, output),
        *step_cases(torch, output),
        *cooperation_cases(plain),
        *mapped_cases(plain, output),
        *scaling_cases(plain),
        *search_cases(str(programs / "bench_search"), output),
        *build_cases(earlier),
        *fashion_mnist_cases(torch, fashion_mnist),
        *gpu_cases(gpu, output, device, rehearsal),
    ]
