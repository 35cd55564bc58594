"""The sweep of training.py in JAX, tuned for a CPU.

The batch is the last axis, so that XLA's vectors run along it. A whole epoch is one compiled call,
which is read from the compilation cache after the warm-up. The cell keeps its matrix product and
computes the rest again, and each core has a process of its own.
"""

import multiprocessing
import os
import sys
from typing import Any, TypeAlias

from harness.serve import check, counted, cpus, main, serve

Array: TypeAlias = Any
Weights: TypeAlias = dict[str, Array]

WINDOW, WINDOWS, BATCH, UNITS = 100, 49_900, 128, 9
LAYERS = {"lstm": (4 * UNITS, 3 + UNITS), "1": (8, UNITS), "2": (8, 8), "out": (1, 8)}


def train(core: int, rates: list[float], cache: str) -> list[float]:
    """Returns the last loss for each rate."""
    os.sched_setaffinity(0, {core})  # before XLA sizes its threads
    # JAX may be installed without bytecode, and compiling it would add a second to each round.
    sys.pycache_prefix, sys.dont_write_bytecode = f"{cache}/bytecode", False
    import jax
    import jax.numpy as jnp
    import numpy as np

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def affine(weights: Weights, name: str, x: Array) -> Array:
        return weights[name] @ x + weights[f"{name}_bias"]

    def sigmoid(x: Array) -> Array:
        return 0.5 * jnp.tanh(0.5 * x) + 0.5

    def loss_of(weights: Weights, series: Array, starts: Array) -> Array:
        def cell(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], None]:
            h, c = state
            i, f, g, o = jnp.split(affine(weights, "lstm", jnp.concatenate([x, h])), 4)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            return (sigmoid(o) * jnp.tanh(c), c), None

        policy = jax.checkpoint_policies.dots_saveable
        steps = series[jnp.arange(WINDOW)[:, None] + starts].transpose(0, 2, 1)
        zeros = jnp.zeros((UNITS, BATCH))
        (h, _), _ = jax.lax.scan(
            jax.checkpoint(cell, prevent_cse=False, policy=policy), (zeros, zeros), steps
        )
        for name in ("1", "2"):
            h = jax.nn.relu(affine(weights, name, h))
        return jnp.mean((affine(weights, "out", h)[0] - series[starts + WINDOW, 0]) ** 2)

    def epoch(weights: Weights, series: Array, batches: Array, rate: float) -> Array:
        def adam(state: tuple[Any, ...], starts: Array) -> tuple[tuple[Any, ...], Array]:
            now, mean, square, count = state
            loss, slope = jax.value_and_grad(loss_of)(now, series, starts)
            mean = {k: 0.9 * mean[k] + 0.1 * slope[k] for k in now}
            square = {k: 0.999 * square[k] + 0.001 * slope[k] ** 2 for k in now}
            size, scale = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
            now = {k: now[k] - size * mean[k] / (jnp.sqrt(square[k] * scale) + 1e-8) for k in now}
            return (now, mean, square, count + 1), loss

        zeros = jax.tree.map(jnp.zeros_like, weights)
        return jax.lax.scan(adam, (weights, zeros, zeros, 1.0), batches)[1][-1]

    compiled = jax.jit(epoch)
    series = np.sin(np.outer(np.arange(WINDOWS + WINDOW), [0.05, 0.11, 0.23])).astype("f4")
    losses = []
    for rate in rates:
        random = np.random.default_rng(round(rate * 1e4))
        weights = {}
        for name, (rows, columns) in LAYERS.items():
            weights[name] = random.uniform(-1 / 3, 1 / 3, (rows, columns)).astype("f4")
            weights[f"{name}_bias"] = random.uniform(-1 / 3, 1 / 3, (rows, 1)).astype("f4")
        # The short last batch is left out, as it would be compiled apart.
        batches = random.permutation(WINDOWS)[: WINDOWS // BATCH * BATCH].reshape(-1, BATCH)
        losses.append(float(compiled(weights, series, batches, rate)))
    return losses


def jax_sweep(cache: str) -> None:
    def play(timed: bool) -> float:
        rates = [0.003 + 0.0005 * n for n in range(15 if timed else 1)]
        cores = sorted(os.sched_getaffinity(0))[: cpus()]
        shares = [(core, rates[n :: len(cores)], cache) for n, core in enumerate(cores)]
        with multiprocessing.get_context("fork").Pool(len(cores)) as pool:
            losses = [loss for share in pool.starmap(train, shares, chunksize=1) for loss in share]
        check(len(losses) == len(rates) and max(losses) < 0.05, "models that have learnt")
        return len(losses)

    serve(counted(cpus(), "worker"), play)


if __name__ == "__main__":
    main(jax_sweep)
