"""The steps of steps.cpp in JAX, tuned for one core of a CPU.

The batch is the last axis, so that XLA's vectors run along it. Fifty steps are one compiled call,
on one model or mapped over several. Dropout hashes a counter, which costs far less than
jax.random, and a look-up is a product with a one-hot matrix.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from harness.serve import check, counted, main, rate, serve

Array: TypeAlias = Any
Weights: TypeAlias = dict[str, Array]
Loss: TypeAlias = Callable[[Weights, tuple[Array, ...], Array], Array]
Model: TypeAlias = tuple[Loss, Weights, tuple[Array, ...]]

STEPS, BATCH = 50, 128
random = np.random.default_rng(1)


def normal(*shape: int) -> Array:
    return random.normal(size=shape).astype("f4")


def layers(**shapes: tuple[int, int]) -> Weights:
    weights = {}
    for name, (outputs, inputs) in shapes.items():
        weights[name] = normal(outputs, inputs) / np.float32(3 * inputs) ** 0.5
        weights[f"{name}_bias"] = 0.1 * normal(outputs, 1)
    return weights


def affine(weights: Weights, name: str, x: Array) -> Array:
    return weights[name] @ x + weights[f"{name}_bias"]


def squared_error(weights: Weights, h: Array, targets: Array) -> Array:
    """After a layer with one output."""
    return (((weights["last"].T * h).sum(0) + weights["last_bias"][0] - targets) ** 2).mean()


def mlp() -> Model:
    def loss(weights: Weights, batch: tuple[Array, ...], _count: Array) -> Array:
        h = jax.nn.relu(affine(weights, "second", jax.nn.relu(affine(weights, "first", batch[0]))))
        return squared_error(weights, h, batch[1])

    weights = layers(first=(32, 16), second=(32, 32), last=(1, 32))
    return loss, weights, (normal(STEPS, 16, BATCH), normal(STEPS, BATCH))


def dropout(x: Array, key: Array) -> Array:
    bits = jnp.arange(x.size, dtype="uint32").reshape(x.shape) + key * jnp.uint32(0x9E3779B9)
    bits = (bits ^ bits >> 16) * jnp.uint32(0x21F0AAAD)
    bits = (bits ^ bits >> 15) * jnp.uint32(0x735A2D97)
    return jnp.where(bits < jnp.uint32(2**32 // 10), 0, x / 0.9)


def tabular(width: int) -> Model:
    def loss(weights: Weights, batch: tuple[Array, ...], count: Array) -> Array:
        x, a, b, labels = batch
        found = [
            weights[name] @ jax.nn.one_hot(codes, weights[name].shape[1], axis=0)
            for name, codes in (("a", a), ("b", b))
        ]
        h = affine(weights, "first", jnp.concatenate([x, *found]))
        for n in range(2):
            centred = h - h.mean(0)
            u = centred * jax.lax.rsqrt((centred**2).mean(0) + 1e-5)
            u = affine(weights, f"up{n}", u * (1 + weights[f"norm{n}"]) + weights[f"norm{n}_bias"])
            u = jax.nn.gelu(u, approximate=False)
            if count is not None:  # it trains
                u = dropout(u, 2 * count + n)
            h += affine(weights, f"down{n}", u)
        logs = jax.nn.log_softmax(affine(weights, "last", h), 0)
        return -(logs * jax.nn.one_hot(labels, 3, axis=0)).sum(0).mean()

    square, column = (width, width), (width, 1)
    weights = layers(first=(width, 24), last=(3, width), norm0=column, norm1=column)
    weights |= layers(up0=square, down0=square, up1=square, down1=square)
    weights |= {"a": normal(4, 12), "b": normal(4, 40)}
    codes = (random.integers(count, size=(STEPS, BATCH)) for count in (12, 40, 3))
    return loss, weights, (normal(STEPS, 16, BATCH), *codes)


def tcn() -> Model:
    def loss(weights: Weights, batch: tuple[Array, ...], _count: Array) -> Array:
        h = batch[0]  # [channels, steps * samples]
        for name, dilation in (("first", 1), ("second", 2), ("third", 4)):
            gap = dilation * BATCH
            taps = [h[:, tap * gap : h.shape[1] - (2 - tap) * gap] for tap in range(3)]
            h = jax.nn.relu(affine(weights, name, jnp.concatenate(taps)))
        return squared_error(weights, h.reshape(16, -1, BATCH).mean(1), batch[1])

    weights = layers(first=(16, 9), second=(16, 48), third=(16, 48), last=(1, 16))
    return loss, weights, (normal(STEPS, 3, 32 * BATCH), normal(STEPS, BATCH))


def forecaster() -> Model:
    def loss(weights: Weights, batch: tuple[Array, ...], _count: Array) -> Array:
        def cell(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], None]:
            h, c = state
            i, f, g, o = jnp.split(affine(weights, "lstm", jnp.concatenate([x, h])), 4)
            i, f, o = (0.5 * jnp.tanh(0.5 * gate) + 0.5 for gate in (i, f, o))
            c = f * c + i * jnp.tanh(g)
            return (o * jnp.tanh(c), c), None

        # The cell keeps its matrix product, and computes the rest again.
        frugal = jax.checkpoint(
            cell, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable
        )
        h = jax.lax.scan(frugal, (jnp.zeros((9, BATCH)),) * 2, batch[0])[0][0]
        h = jax.nn.relu(affine(weights, "second", jax.nn.relu(affine(weights, "first", h))))
        return squared_error(weights, h, batch[1])

    weights = layers(lstm=(36, 12), first=(8, 9), second=(8, 8), last=(1, 8))
    return loss, weights, (normal(STEPS, 100, 3, BATCH), normal(STEPS, BATCH))


def adam(
    loss: Loss, lr: Array, state: tuple[Any, ...], batch: tuple[Array, ...]
) -> tuple[tuple[Any, ...], Array]:
    now, mean, square, count = state
    found, slope = jax.value_and_grad(loss)(now, batch, count)
    mean = {k: 0.9 * mean[k] + 0.1 * slope[k] for k in now}
    square = {k: 0.999 * square[k] + 0.001 * slope[k] ** 2 for k in now}
    size, scale = lr / (1 - 0.9**count), 1 / (1 - 0.999**count)
    now = {k: now[k] - size * mean[k] / (jnp.sqrt(square[k] * scale) + 1e-8) for k in now}
    return (now, mean, square, count + 1), found


def step(name: str, models: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before XLA's first use makes threads
    kind, _, width = name.partition("_")
    others = {"mlp": mlp, "tcn": tcn, "forecaster": forecaster}
    loss, weights, batches = tabular(int(width)) if width else others[kind]()

    def epoch(state: tuple[Any, ...], data: tuple[Array, ...]) -> Any:
        return jax.lax.scan(partial(adam, loss, 1e-4), state, data)

    zeros = jax.tree.map(np.zeros_like, weights)
    state = (weights, zeros, zeros, np.uint32(1))
    members = int(models)
    if members > 1:
        state = jax.tree.map(lambda each: np.stack([each] * members), state)
    compiled = jax.jit(
        jax.vmap(epoch, (0, None)) if members > 1 else epoch,
        compiler_options={"xla_cpu_prefer_vector_width": 512},
    )
    data = jax.device_put(batches)
    state, losses = compiled(state, data)
    first = losses.mean()

    def one_epoch() -> int:
        nonlocal state, losses
        state, losses = jax.block_until_ready(compiled(state, data))
        return STEPS * members

    def play(_timed: bool) -> float:
        steps = rate(one_epoch)
        check(losses.mean() < first, "a loss that falls")
        return 1e6 / steps

    serve(f"{counted(members, 'model')} at once", play)


if __name__ == "__main__":
    main(step)
