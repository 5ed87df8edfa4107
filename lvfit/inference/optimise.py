"""Minimisation by optax's L-BFGS, in coordinates that make the problem round."""

from functools import cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import optax

from lvfit.core.devices import in_double_precision
from lvfit.core.kernels import Kernel
from lvfit.inference.objective import Slope

ROUND = 30  # Iterations before the coordinates are rescaled.
LONGEST_STEP = 1.5

_lbfgs = optax.scale_by_lbfgs(memory_size=15)
_direction = Kernel(_lbfgs.update, x64=True, scalar=True)


class Problem(Protocol):
    def value(self, point: np.ndarray) -> float: ...
    def slope(self, point: np.ndarray) -> Slope: ...


class Minimum(NamedTuple):
    point: np.ndarray
    value: float
    converged: bool


@cache
def _blank_memory(length: int) -> Any:
    with in_double_precision():
        return jax.tree.map(np.asarray, _lbfgs.init(np.zeros(length)))


def inverse_root(curvature: np.ndarray, floor: float) -> np.ndarray:
    """W with W W' the inverse of `curvature`, after making each eigenvalue at least `floor`."""
    values, vectors = np.linalg.eigh(curvature)
    return vectors / np.sqrt(np.maximum(np.abs(values), floor))


def _line_search(
    problem: Problem, point: np.ndarray, value: float, step: np.ndarray, descent: float
) -> float:
    """A multiple of `step` that lowers the value enough (Armijo's rule), or 0."""
    longest = LONGEST_STEP / np.abs(step).max()
    scale = min(1.0, longest)
    for attempt in range(25):
        change = problem.value(point + scale * step) - value
        if change <= 1e-4 * scale * descent:
            # Where the fall is still nearly straight, the step was too short to learn curvature.
            while attempt == 0 and change < 0.85 * scale * descent and scale < longest:
                farther = min(4 * scale, longest)
                farther_change = problem.value(point + farther * step) - value
                if not farther_change < change:
                    break
                scale, change = farther, farther_change
            return scale
        parabola = -descent * scale / (2 * (change - scale * descent))
        scale *= float(np.clip(parabola, 0.1, 0.5))
    return 0.0


def _round(
    problem: Problem, point: np.ndarray, slope: Slope, whitening: np.ndarray, tolerance: float
) -> tuple[np.ndarray, Slope, bool]:
    """Where the round ended, and whether that was because little more was to be gained."""
    size = len(point)
    length = -(-size // 16) * 16  # Few distinct lengths, since each compiles anew.
    memory, position, gradient = _blank_memory(length), np.zeros(length), np.zeros(length)
    small_gains = 0
    for iteration in range(ROUND):
        gradient = np.pad(whitening.T @ slope.gradient, (0, length - size))
        direction, memory = _direction(gradient, memory, position)
        direction = -(np.asarray(direction) if iteration else gradient)
        descent = float(direction @ gradient)
        if not descent < -tolerance / 5:
            return point, slope, descent <= 0
        step = whitening @ direction[:size]
        scale = _line_search(problem, point, slope.value, step, descent)
        if not scale or not (later := problem.slope(point + scale * step)).value <= slope.value:
            break
        small_gains = small_gains + 1 if slope.value - later.value < tolerance else 0
        point, position, slope = point + scale * step, position + scale * direction, later
        if small_gains == 2:
            break
    return point, slope, False


def minimise(
    problem: Problem,
    point: np.ndarray,
    tolerance: float = 1e-6,
    curvature: np.ndarray | None = None,
    rounds: int = 25,
    trusted: bool = False,
) -> Minimum:
    """Descend from `point` until a fresh round gains next to nothing.

    `curvature` is a Hessian to scale the first round by; later ones use the scores. If it is
    `trusted` to hold along the way, that round may be the only one.
    """
    slope = problem.slope(point)
    if not np.isfinite(slope.value) or not len(point):
        return Minimum(point, slope.value, bool(np.isfinite(slope.value)))
    gain = np.inf
    for _ in range(rounds):
        before = slope.value
        whitening = inverse_root(
            slope.information if curvature is None else curvature, 1.0 if curvature is None else 0.1
        )
        point, slope, settled = _round(problem, point, slope, whitening, tolerance)
        gain, curvature, trusted = 0.0 if trusted and settled else before - slope.value, None, False
        if gain < 10 * tolerance:
            break
    return Minimum(point, slope.value, gain < max(0.01, 10 * tolerance))
