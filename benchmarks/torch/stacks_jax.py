"""The sweep of stacks.py in JAX, tuned for a CPU.

The batch is the last axis, so that XLA's vectors run along it. A stack's whole epoch, with its
validation, is one compiled call, which is read from the compilation cache after the warm-up. Each
core has a process of its own.
"""

import multiprocessing
import os
import pickle
import sys
from pathlib import Path
from typing import TypeAlias

import numpy as np
import stack_job as job
from stack_job import Array

from harness.serve import counted, cpus, main, new_folder, serve

Layers: TypeAlias = list[tuple[Array, Array]]  # weights and biases
State: TypeAlias = tuple[Layers, Layers, Layers, Array]  # with Adam's two moments and its count

STACK_SIZES = {32: 16, 64: 16, 256: 4}  # by width
VALIDATION_BATCH = 250


def initial_layers(width: int, models: range) -> Layers:
    """From the distribution that PyTorch's Linear draws from."""
    randoms = [np.random.default_rng(model) for model in models]

    def draw(inputs: int, *shape: int) -> Array:
        bound = inputs**-0.5
        return np.array([random.uniform(-bound, bound, shape) for random in randoms], "f4")

    sizes = ((job.FEATURES, width), (width, width), (width, 1))
    return [(draw(inputs, outputs, inputs), draw(inputs, outputs, 1)) for inputs, outputs in sizes]


def shares_of_loss() -> Array:
    """Each row's weight in its batch. The short last batch is padded with rows that have none."""
    shares = np.full((-(-job.TRAINING_ROWS // job.BATCH), job.BATCH), 1 / job.BATCH, "f4")
    last = job.TRAINING_ROWS - shares[:-1].size
    shares[-1] = (np.arange(job.BATCH) < last) / last
    return shares


def train(
    core: int, stacks: list[range], width: int, epochs: int, folder: Path, cache: Path
) -> list[float]:
    """Returns each model's best validation loss."""
    os.sched_setaffinity(0, {core})  # before XLA sizes its threads
    # JAX may be installed without bytecode, and compiling it would add a second to each round.
    sys.pycache_prefix, sys.dont_write_bytecode = str(cache / "bytecode"), False
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def squared_errors(layers: Layers, x: Array, y: Array) -> Array:
        h = x.T
        for weight, bias in layers[:-1]:
            h = jax.nn.relu(weight @ h + bias)
        weight, bias = layers[-1]  # for one output, a sum is faster than a matrix product
        return ((weight.T * h).sum(0) + bias[0] - y) ** 2

    def epoch(
        state: State, rate: Array, x: Array, y: Array, batches: Array, shares: Array
    ) -> tuple[State, Array]:
        def loss_of(layers: Layers, rows: Array, share: Array) -> Array:
            return (squared_errors(layers, x[rows], y[rows]) * share).sum()

        def adam(state: State, batch: tuple[Array, Array]) -> tuple[State, None]:
            now, mean, square, count = state
            count += 1
            slope = jax.grad(loss_of)(now, *batch)
            mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, slope)
            square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, slope)
            size, scale = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
            now = jax.tree.map(
                lambda w, m, s: w - size * m / (jnp.sqrt(s * scale) + 1e-8), now, mean, square
            )
            return (now, mean, square, count), None

        state = jax.lax.scan(adam, state, (batches, shares))[0]
        held_out = (
            x[job.TRAINING_ROWS :].reshape(-1, VALIDATION_BATCH, job.FEATURES),
            y[job.TRAINING_ROWS :].reshape(-1, VALIDATION_BATCH),
        )
        return state, jax.lax.map(lambda batch: squared_errors(state[0], *batch), held_out).mean()

    axes = (0, 0, 0, None)
    stacked = jax.vmap(epoch, (axes, 0, None, None, None, None), (axes, 0))
    options = {"xla_cpu_prefer_vector_width": 512}  # where the CPU has such vectors
    compiled = jax.jit(stacked, donate_argnums=0, compiler_options=options)
    x, y = jax.device_put(job.table(job.TRAINING_ROWS + job.VALIDATION_ROWS))
    shares = jax.device_put(shares_of_loss())
    best = []
    for models in stacks:
        layers = initial_layers(width, models)
        mean, square = (jax.tree.map(np.zeros_like, layers) for _ in range(2))
        state = jax.device_put((layers, mean, square, np.float32(0)))
        rates = np.array([job.rate_of(model) for model in models], "f4")
        random, losses = np.random.default_rng(job.MODELS + models[0]), []
        for _ in range(epochs):
            batches = np.resize(random.permutation(job.TRAINING_ROWS), shares.shape)
            state, loss = compiled(state, rates, x, y, batches, shares)
            losses.append(np.asarray(loss))
            with job.replacing(folder / f"{models[0]}.pickle") as file:
                pickle.dump(jax.tree.map(np.asarray, state), file, pickle.HIGHEST_PROTOCOL)
        best += np.min(losses, 0).tolist()
    return best


def jax_sweep(width: str, count: str, cache: str) -> None:
    """A warm-up is one epoch of one stack."""
    size = STACK_SIZES[int(width)]

    def play(timed: bool) -> float:
        models = job.model_numbers(int(count) if timed else size)
        stacks = job.in_stacks(models, size)
        cores = sorted(os.sched_getaffinity(0))[: min(cpus(), len(stacks))]
        common = int(width), job.EPOCHS if timed else 1, new_folder(), Path(cache)
        shares = [(core, stacks[n :: len(cores)], *common) for n, core in enumerate(cores)]
        with multiprocessing.get_context("fork").Pool(len(cores)) as pool:
            best = pool.starmap(train, shares, chunksize=1)
        return job.check_losses([x for share in best for x in share], len(models), timed=timed)

    serve(f"{counted(cpus(), 'worker')}, stacks of {size}", play)


if __name__ == "__main__":
    main(jax_sweep)
