"""The jobs of fits.cpp in JAX, with the models of steps_jax.py.

Models of one width and fold may be mapped over together. Their whole epoch, with its validation, is
one compiled call, which is read from the compilation cache after the warm-up. Each core has a
process of its own. A short last batch is left out, as it would be compiled apart.
"""

import functools
import itertools
import multiprocessing
import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from fit_jobs import BATCH, WINDOW, Array, Job, gpu_job, job_for

from harness.serve import check, counted, cpus, main, new_folder, serve

TOGETHER = {"lstm": {9: 1}, "mlp": {32: 32}, "tabular": {32: 8, 64: 1, 128: 1}}  # by width

job = cast(Job, None)  # each round sets it, and its workers inherit it


def prepare_worker(cores: "multiprocessing.SimpleQueue[int]", cache: str) -> None:
    os.sched_setaffinity(0, {cores.get()})  # before XLA sizes its threads
    # JAX may be installed without bytecode, and compiling it would add a second to each round.
    sys.pycache_prefix, sys.dont_write_bytecode = f"{cache}/bytecode", False
    import jax

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def compiled(width: int, members: int) -> tuple[Any, dict[str, Array]]:
    """The function of an epoch, and the first weights."""
    import jax
    import steps_jax

    loss, weights = {
        "lstm": steps_jax.forecaster,
        "mlp": steps_jax.mlp,
        "tabular": lambda: steps_jax.tabular(width),
    }[job.model]()[:2]

    def epoch(state: Any, rate: Array, fields: Any, training: Array, held_out: Array) -> Any:
        def batch(rows: Array) -> tuple[Array, ...]:
            if job.model == "lstm":
                return fields[0][np.arange(WINDOW)[:, None] + rows].transpose(0, 2, 1), fields[0][
                    rows + WINDOW, 0
                ]
            x, *codes, y = (each[rows].T for each in fields)
            return x, *(codes[0] if codes else ()), y

        state = jax.lax.scan(
            lambda now, rows: steps_jax.adam(loss, rate, now, batch(rows)), state, training
        )[0]
        return state, jax.lax.map(lambda rows: loss(state[0], batch(rows), None), held_out).mean()

    axes = (0, 0, 0, None)
    mapped = jax.vmap(epoch, (axes, 0, None, None, None), (axes, 0)) if members > 1 else epoch
    return jax.jit(
        mapped, donate_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512}
    ), weights


@functools.cache
def on_device() -> Any:
    import jax

    return jax.device_put(job.fields)


def train(width: int, rates: list[float], fold: int, folder: Path) -> list[float]:
    """Saves the best weights at the end, and returns their losses."""
    epoch, first = compiled(width, len(rates))
    alone = len(rates) == 1
    weights = (
        first if alone else {name: np.stack([each] * len(rates)) for name, each in first.items()}
    )
    zeros = {name: np.zeros_like(each) for name, each in weights.items()}
    state = weights, zeros, zeros, np.uint32(1)
    training, held_out = job.folds[fold]
    random, history = np.random.default_rng(fold), []

    def in_batches(rows: Array) -> Array:
        return rows[: len(rows) // BATCH * BATCH].reshape(-1, BATCH)

    for _ in range(job.epochs):
        rate = np.array(rates[0] if alone else rates, "f4")
        state, loss = epoch(
            state, rate, on_device(), in_batches(random.permutation(training)), in_batches(held_out)
        )
        history.append(
            (np.array(loss).reshape(-1), {name: np.array(each) for name, each in state[0].items()})
        )
    losses = np.array([each[0] for each in history])
    best = [history[at][1] for at in set(losses.argmin(0))]
    (folder / f"{width}-{rates[0]}-{fold}").write_bytes(pickle.dumps((best, state[1:])))
    return losses.min(0).tolist()


def jax_sweep(model: str, cache: str) -> None:
    def play(timed: bool) -> float:
        global job
        job, folder = job_for(model), new_folder()
        if not timed:
            job = replace(job, folds=job.folds[:1])
        tasks = [
            (width, [rate for _, rate in together], fold, folder)
            for width, alike in itertools.groupby(job.configs, lambda config: config[0])
            for together in itertools.batched(alike, TOGETHER[model][width], strict=True)
            for fold in range(len(job.folds))
        ]
        context = multiprocessing.get_context("fork")
        cores: multiprocessing.SimpleQueue[int] = context.SimpleQueue()
        for core in sorted(os.sched_getaffinity(0)):
            cores.put(core)
        with context.Pool(cpus(), prepare_worker, (cores, cache)) as pool:
            return job.check(
                [loss for task in pool.starmap(train, tasks, chunksize=1) for loss in task]
            )

    serve(counted(cpus(), "worker"), play)


def train_on_gpu(cache: str, folder: Path) -> list[float]:
    import jax

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    check(job.epochs * len(job.configs) == 2 or jax.default_backend() == "gpu", "JAX for CUDA")
    return train(job.configs[0][0], [rate for _, rate in job.configs], 0, folder)


def jax_gpu_sweep(model: str, width: str, rates: str, epochs: str, cache: str) -> None:
    """Models an hour, with the start of the one process that maps over them all."""

    def play(timed: bool) -> float:
        global job
        start = time.perf_counter()
        job = gpu_job(model, width, rates, epochs, timed=timed)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            losses = pool.apply(train_on_gpu, (cache, new_folder()))
        return 3600 * job.check(losses) / (time.perf_counter() - start)

    serve("one stack", play)


if __name__ == "__main__":
    main(jax_sweep, jax_gpu_sweep)
