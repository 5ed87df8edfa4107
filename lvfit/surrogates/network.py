"""A small neural network with a linear shortcut, trained by optax's Adam."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.core.kernels import Kernel, in_batches, once

BATCH = 128
STRETCH = 50  # Steps between two looks at the held-out loss.
MOST_HELD_OUT = 2048
Weights = dict[str, Any]
Loss = Callable[[Array, Array], Array]  # Of one row's outputs and targets.


class Training(NamedTuple):
    steps: int
    rate: float
    decay: float


def fresh(inputs: int, width: int, outputs: int, random: np.random.Generator) -> Weights:
    def drawn(rows: int, columns: int, size: float) -> np.ndarray:
        return random.normal(0, size / np.sqrt(rows), (rows + 1, columns)).astype(np.float32)

    return {
        "first": drawn(inputs, width, 1.0),
        "second": drawn(width, width, 1.0),
        "last": drawn(width, outputs, 0.05),
        "shortcut": drawn(inputs, outputs, 0.0),
    }


def applied(weights: Weights, inputs: Any) -> Array:
    def layer(name: str, values: Any) -> Array:
        return jnp.matmul(values, weights[name][:-1], precision="highest") + weights[name][-1]

    def smooth_ramp(values: Array) -> Array:
        return (values + jnp.sqrt(values * values + 1)) / 2 - 0.5

    first = smooth_ramp(layer("first", inputs))
    second = first + smooth_ramp(layer("second", first))
    return layer("last", second) + layer("shortcut", inputs)


_applied = Kernel(applied, x64=False)


def predicted(weights: Weights, inputs: np.ndarray) -> np.ndarray:
    rows = inputs.astype(np.float32)
    return in_batches(lambda batch, _: _applied(weights, batch), rows, 1024).astype(float)


@once
def _stretch_kernel(loss: Loss) -> Kernel:
    def mean_loss(weights: Weights, inputs: Array, targets: Array) -> Array:
        return jax.vmap(loss)(applied(weights, inputs), targets).mean()

    def stretch(weights: Weights, moments: Any, batches: Any, decay: Array, held_out: Any) -> Any:
        import optax  # Only while tracing: it is slow to import.

        adam = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
        layout = jax.tree.structure(adam.init(weights))

        def step(carry: Any, batch: Any) -> tuple[Any, None]:
            (weights, state), (inputs, targets, rate) = carry, batch
            moves, state = adam.update(jax.grad(mean_loss)(weights, inputs, targets), state)
            return (
                jax.tree.map(lambda w, m: w - rate * (m + decay * w), weights, moves),
                state,
            ), None

        weights, state = lax.scan(step, (weights, jax.tree.unflatten(layout, moments)), batches)[0]
        return weights, jax.tree.leaves(state), mean_loss(weights, *held_out)

    return Kernel(stretch, x64=False)


def trained(
    weights: Weights,
    loss: Loss,
    data: tuple[np.ndarray, np.ndarray],
    is_held_out: np.ndarray,
    training: Training,
    random: np.random.Generator,
    advance: Callable[[float], None],
) -> Weights:
    """The weights with the lowest loss on the held-out rows. The rate falls along a cosine."""
    inputs, targets = (np.asarray(part, np.float32) for part in data)
    held = np.resize(random.permutation(np.flatnonzero(is_held_out)), MOST_HELD_OUT)
    usable, held_out = np.flatnonzero(~is_held_out), (inputs[held], targets[held])
    zeros = [np.zeros_like(one) for one in jax.tree.leaves(weights)]
    moments, best, decay = (
        [np.int32(0), *zeros, *zeros],
        (np.inf, weights),
        np.float32(training.decay),
    )
    for first in range(0, training.steps, STRETCH):
        steps, rows = first + np.arange(STRETCH), random.choice(usable, (STRETCH, BATCH))
        rates = np.minimum((steps + 1) / STRETCH, (1 + np.cos(np.pi * steps / training.steps)) / 2)
        batches = (inputs[rows], targets[rows], (training.rate * rates).astype(np.float32))
        weights, moments, found = _stretch_kernel(loss)(weights, moments, batches, decay, held_out)
        best = (float(found), weights) if found < best[0] else best
        advance(STRETCH)
    return jax.device_get(best[1])


def folds_of(groups: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows of one group, which share their parameters, stay together."""
    labels, places = np.unique(groups, return_inverse=True)
    return (random.permutation(len(labels)) % count)[places]
