"""What search_quality searches. Every loss is to be minimised."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import hpo_benchmarks

# A value for each parameter, which is zero where its condition does not hold.
Values: TypeAlias = Sequence[float]


@dataclass(frozen=True)
class Parameter:
    kind: Literal["real", "integer", "choice"]  # a choice is a number from zero, with no order
    low: float
    high: float
    parent: int | None = None  # it exists only where this parameter has one of these values
    among: tuple[int, ...] = ()


@dataclass(frozen=True)
class Problem:
    family: str
    name: str
    parameters: list[Parameter]
    loss: Callable[[Values], float]
    reseed: Callable[[int], None] = lambda _seed: None


def parameters_of(source: Any) -> list[Parameter]:
    """Numbers are searched by their index, so that each searcher knows their order."""
    return [
        Parameter("choice" if source.param_types[key] is str else "integer", 0, len(values) - 1)
        for key, values in source.search_space.items()
    ]


def table(source: Any, name: str) -> Problem:
    bench = source(name)
    ((metric, direction),) = bench.directions.items()
    space = source.search_space

    def loss(x: Values) -> float:
        result = bench({key: space[key][int(i)] for key, i in zip(space, x, strict=True)})
        return float(result[metric]) * (1 if direction == "minimize" else -1)

    return Problem(source.__name__, name, parameters_of(source), loss, bench.reseed)


def branin(x: Values) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * math.pi**2) + 5 * x[0] / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


def hartmann(x: Values) -> float:
    wells = [
        (1.0, (10, 3, 17, 3.5, 1.7, 8), (0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886)),
        (1.2, (0.05, 10, 17, 0.1, 8, 14), (0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991)),
        (3.0, (3, 3.5, 1.7, 10, 17, 8), (0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650)),
        (3.2, (17, 8, 0.05, 10, 0.1, 14), (0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381)),
    ]
    return -sum(
        depth * math.exp(-sum(a * (v - p) ** 2 for v, a, p in zip(x, steep, centre, strict=True)))
        for depth, steep, centre in wells
    )


def rosenbrock(x: Values) -> float:
    return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in pairwise(x))


def rastrigin(x: Values) -> float:
    return sum(v * v + 10 - 10 * math.cos(2 * math.pi * v) for v in x)


def ackley(x: Values) -> float:
    radius = math.sqrt(sum(v * v for v in x) / len(x))
    ripple = sum(math.cos(2 * math.pi * v) for v in x) / len(x)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def styblinski_tang(x: Values) -> float:
    return sum(v**4 - 16 * v * v + 5 * v for v in x) / 2


def continuous() -> list[Problem]:
    def cube(loss: Callable[[Values], float], size: int, low: float, high: float) -> Problem:
        parameters = [Parameter("real", low, high)] * size
        return Problem("continuous", f"{loss.__name__} {size}", parameters, loss)

    plane = [Parameter("real", -5, 10), Parameter("real", 0, 15)]
    return [
        Problem("continuous", "branin 2", plane, branin),
        cube(rosenbrock, 4, -2, 2),
        # These two have their optimum at zero, which is kept from the middle of the range.
        cube(rastrigin, 5, -3, 7),
        cube(hartmann, 6, 0, 1),
        cube(ackley, 8, -10, 30),
        cube(styblinski_tang, 10, -5, 5),
    ]


def tree() -> Problem:
    """Two levels of branches, with a parameter for each branch and each leaf."""

    def loss(x: Values) -> float:
        branch = int(x[0])
        leaf = 2 * branch + int(x[1 + branch])
        return (x[5 + leaf] - 0.4) ** 2 + 0.1 * (leaf + 1) + x[3 + branch]

    parameters = [
        Parameter("choice", 0, 1),
        *(Parameter("choice", 0, 1, 0, (branch,)) for branch in (0, 1)),
        *(Parameter("real", 0, 1, 0, (branch,)) for branch in (0, 1)),
        *(Parameter("real", -1, 1, 1 + leaf // 2, (leaf % 2,)) for leaf in range(4)),
    ]
    return Problem("conditional", "tree", parameters, loss)


def optimizers() -> Problem:
    """Three optimisers that want different rates, two of them with settings of their own."""

    def loss(x: Values) -> float:
        kind, log_rate, log_decay, momentum, beta, log_epsilon = x
        if kind == 0:
            own = 0.5 * (log_rate - math.log10(1 - momentum) + 1) ** 2 + (momentum - 0.9) ** 2
        elif kind == 1:
            own = 0.1 + 0.3 * (log_rate + 3) ** 2 + 2 * (beta - 0.8) ** 2
            own += 0.01 * (log_epsilon + 7) ** 2
        else:
            own = 0.25 + 0.2 * (log_rate + 2.5) ** 2
        return own + 0.05 * (log_decay + 4) ** 2

    parameters = [
        Parameter("choice", 0, 2),
        Parameter("real", -5, 0),
        Parameter("real", -7, -1),
        Parameter("real", 0, 0.99, 0, (0,)),
        Parameter("real", 0.5, 0.99, 0, (1,)),
        Parameter("real", -10, -3, 0, (1,)),
    ]
    return Problem("conditional", "optimizers", parameters, loss)


def layers() -> Problem:
    """One to five layers, best as four that narrow, and a rate that falls with depth."""

    def loss(x: Values) -> float:
        log_rate, depth = x[0], int(x[1])
        widths = sum((x[2 + i] - (9 - i)) ** 2 for i in range(depth)) / depth
        return 0.1 * abs(depth - 4) + 0.05 * widths + 0.2 * (log_rate + 2 + 0.3 * depth) ** 2

    parameters = [
        Parameter("real", -5, 0),
        Parameter("integer", 1, 5),
        *(Parameter("integer", 4, 10, 1, tuple(range(i + 1, 6))) for i in range(5)),
    ]
    return Problem("conditional", "layers", parameters, loss)


def problems() -> Iterator[Problem]:
    for source in (hpo_benchmarks.HPOLib, hpo_benchmarks.HPOBench, hpo_benchmarks.NASBench201):
        for name in source.available_dataset_names:
            yield table(source, name)
    yield from continuous()
    yield from (tree(), optimizers(), layers())
