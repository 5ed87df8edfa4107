"""Minimisation within bounds, for functions that can approximate their own Hessian."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

FLAT = 0.01  # The least curvature that a step assumes, so that no search walks along a plain.
FIRST_RADIUS = 1.0
LONGEST_RADIUS = 2.0
NOISE = 0.003  # Changes of value below this may be an integrator's error.
MOST_CORRECTIONS = 3
PATIENCE = 12  # A search stalls if this many steps together gain little more than its tolerance.
SHORT_PATIENCE = 3  # The same, if a full step promises under `LITTLE_LEFT` times the tolerance.
LITTLE_LEFT = 10
# The share of a problem's curvature that no correction may cancel, until steps prove too short. One
# that was learned on the side of a curved valley would otherwise send a step far across it.
KEPT_CURVATURE = 0.3


class Expansion(NamedTuple):
    """A function about a point, to second order.

    Attributes:
        value: Infinite where the function cannot be computed.
        gradient: Its first derivatives.
        curvature: A positive semidefinite approximation to its Hessian, such as Fisher's
            information or the Gauss-Newton matrix.
    """

    value: float
    gradient: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True)
class Problem:
    """A function of coordinates in which 1 is a long step, and whose changes matter from 0.01.

    Attributes:
        expand: From a point to the expansion there.
        lower: The least value of each coordinate.
        upper: The greatest.
        deadline: The `time.monotonic()` at which any search stops.
        preview: From an expanded point and another, to a cheap estimate of the other's expansion,
            whose value errs low. A step that fails even by this costs no evaluation.
    """

    expand: Callable[[np.ndarray], Expansion]
    lower: np.ndarray
    upper: np.ndarray
    deadline: float = np.inf
    preview: Callable[[np.ndarray, np.ndarray], Expansion] | None = None

    def is_held(self, point: np.ndarray, descent: np.ndarray) -> np.ndarray:
        """Which coordinates lie on a bound that stops them from moving along `descent`."""
        return (point <= self.lower) & (descent < 0) | (point >= self.upper) & (descent > 0)


class Status(Enum):
    """Why a search ended."""

    CONVERGED = auto()
    STALLED = auto()  # The gradient promises a gain that the steps do not achieve.
    EXHAUSTED = auto()  # It used all its evaluations.
    OUT_OF_TIME = auto()
    UNDEFINED = auto()  # The function cannot be computed at the start.


class Minimum(NamedTuple):
    """Where a search ended.

    Attributes:
        point: The best that was found.
        value: The function's value there.
        status: Why the search ended.
        next_step: The step that it would have tried next, if it were free to choose its length.
        next_gain: The fall in value that this step promises.
    """

    point: np.ndarray
    value: float
    status: Status
    next_step: np.ndarray
    next_gain: float

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    def is_within(self, gain: float) -> bool:
        """Whether no more than this is left to gain, whatever ended the search."""
        return self.next_gain < gain


def inverse_root(curvature: np.ndarray, floor: float) -> np.ndarray:
    """W with W W' the inverse of `curvature`, after making each eigenvalue at least `floor`."""
    values, vectors = np.linalg.eigh(curvature)
    return vectors / np.sqrt(np.maximum(np.abs(values), floor))


def _corrected(curvature: np.ndarray, correction: np.ndarray, share: float) -> np.ndarray:
    """Their sum, but nowhere below this share of the first."""
    kept = share * curvature
    values, axes = np.linalg.eigh(curvature - kept + correction)
    return kept + axes * np.maximum(values, 0) @ axes.T


def _newton_step(gradient: np.ndarray, hessian: np.ndarray, radius: float) -> np.ndarray:
    """Damped until it is within about `radius`, by Hebden's iteration."""
    curvatures, axes = np.linalg.eigh(hessian)
    curvatures = np.abs(curvatures) + FLAT
    slopes = gradient @ axes
    step = slopes / curvatures
    while (squared := step @ step) > (1.1 * radius) ** 2:
        curvatures += (np.sqrt(squared) / radius - 1) * squared / (step @ (step / curvatures))
        step = slopes / curvatures
    return -axes @ step


def _bounded_step(
    problem: Problem, point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, radius: float
) -> np.ndarray:
    """Newton's step by an active set: a coordinate that meets its bound stays on it."""
    step = np.zeros(len(point))
    is_free = ~problem.is_held(point, -gradient)
    while is_free.any():
        slope = gradient + hessian @ (step * ~is_free)
        goal = step.copy()
        goal[is_free] = _newton_step(slope[is_free], hessian[is_free][:, is_free], radius)
        allowed = np.clip(goal, problem.lower - point, problem.upper - point)
        crossing = np.flatnonzero(allowed != goal)
        if not len(crossing):
            return goal
        shares = (allowed - step)[crossing] / (goal - step)[crossing]
        first = crossing[shares.argmin()]
        step += shares.min() * (goal - step)
        step[first] = allowed[first]
        is_free[first] = False
    return step


def _promised_gain(gradient: np.ndarray, hessian: np.ndarray, step: np.ndarray) -> float:
    return float(-gradient @ step - step @ hessian @ step / 2)


def _moved(problem: Problem, point: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Exactly onto a bound, where rounding would leave the point beside it."""
    moved = np.where(step <= problem.lower - point, problem.lower, point + step)
    return np.where(step >= problem.upper - point, problem.upper, moved)


def _tried(
    problem: Problem, point: np.ndarray, step: np.ndarray, value: float, promised: float
) -> tuple[np.ndarray, Expansion, int]:
    """Where a step leads, the expansion there, and the evaluations that it took.

    A straight step climbs a curved valley's side. Second-order corrections then move back down, in
    directions that are much stiffer than the step's own, for as long as they may make it a success.
    """
    damping = 10 * promised / (step @ step) * np.eye(len(point))
    expanded = point
    evaluations = 0
    for corrections in range(MOST_CORRECTIONS + 1):
        point = _moved(problem, point, step)
        estimated = problem.preview(expanded, point) if problem.preview else None
        if estimated and estimated.value > value + NOISE:
            there = estimated
        else:
            there = problem.expand(point)
            expanded = point
            evaluations += 1
        if corrections == MOST_CORRECTIONS or not value + NOISE < there.value < np.inf:
            break
        step = _bounded_step(
            problem, point, there.gradient, there.curvature + damping, FIRST_RADIUS
        )
        if _promised_gain(there.gradient, there.curvature, step) < 0.8 * (there.value - value):
            break
    return point, there, evaluations


def _secant_update(
    correction: np.ndarray, step: np.ndarray, here: Expansion, there: Expansion
) -> np.ndarray:
    """What the approximate Hessian leaves out, as in Dennis, Gay and Welsch's NL2SOL (1981)."""
    curvature = (here.curvature + there.curvature) / 2
    missing = there.gradient - here.gradient - curvature @ step
    known = step @ correction @ step
    if abs(known) > abs(step @ missing):  # Oren and Luenberger's sizing.
        correction = correction * abs(step @ missing / known)
    weighted = curvature @ step + FLAT * step
    weighted /= step @ weighted
    residual = missing - correction @ step
    half = np.outer(residual - (residual @ step) / 2 * weighted, weighted)
    return correction + half + half.T


def _has_stalled(values: list[float], tolerance: float, promised: float) -> bool:
    def gains_under(least: float, steps: int) -> bool:
        return len(values) > steps and values[-1 - steps] - values[-1] < least

    if promised < LITTLE_LEFT * tolerance and gains_under(
        SHORT_PATIENCE * tolerance, SHORT_PATIENCE
    ):
        return True
    return gains_under(max(PATIENCE * tolerance, NOISE), PATIENCE)


def minimise(
    problem: Problem,
    start: np.ndarray,
    tolerance: float = 1e-6,
    most_evaluations: int = 150,
    correction: np.ndarray | None = None,
) -> Minimum:
    """A trust-region Gauss-Newton method, which for a likelihood is Fisher scoring.

    A secant update learns the part of the Hessian that the problem's curvature lacks, and is used
    whenever it predicted the last step better (Nocedal and Wright 2006, Numerical Optimization,
    chapters 4, 10.3 and 15.5).

    Args:
        problem: The function and its bounds.
        start: The first point. It is moved within the bounds.
        tolerance: The search ends when a full step promises less gain than this.
        most_evaluations: It ends after about this many.
        correction: The Hessian less the problem's curvature near `start`, if it is known.
    """
    point = np.clip(start, problem.lower, problem.upper)
    here = problem.expand(point)
    if not np.isfinite(here.value):
        return Minimum(point, np.inf, Status.UNDEFINED, 0 * point, np.inf)
    is_corrected = correction is not None
    correction = np.zeros_like(here.curvature) if correction is None else correction
    radius = FIRST_RADIUS
    kept = KEPT_CURVATURE
    evaluations = 1
    values = []
    while True:
        values.append(here.value)
        hessian = _corrected(here.curvature, correction, kept) if is_corrected else here.curvature
        full_step = _bounded_step(problem, point, here.gradient, hessian, max(radius, FIRST_RADIUS))
        full_gain = _promised_gain(here.gradient, hessian, full_step)
        endings = {
            Status.CONVERGED: full_gain < tolerance,
            Status.STALLED: _has_stalled(values, tolerance, full_gain),
            Status.OUT_OF_TIME: time.monotonic() > problem.deadline,
            Status.EXHAUSTED: evaluations >= most_evaluations,
        }
        if status := next((status for status, holds in endings.items() if holds), None):
            return Minimum(point, here.value, status, full_step, full_gain)

        step = full_step
        if step @ step > radius**2 < FIRST_RADIUS**2:
            step = _bounded_step(problem, point, here.gradient, hessian, radius)
        promised = max(_promised_gain(here.gradient, hessian, step), 1e-300)
        length = float(np.sqrt(step @ step))
        trial, there, used = _tried(problem, point, step, here.value, promised)
        evaluations += used
        if not np.isfinite(there.value):
            radius = length / 4
            continue

        step = trial - point
        gain = here.value - there.value
        if abs(gain) < NOISE > promised:  # The gradients then measure it better than the values.
            gain = -(here.gradient + there.gradient) @ step / 2
        surprise = _promised_gain(here.gradient, here.curvature, step) - gain
        is_corrected = abs(surprise - step @ correction @ step / 2) < abs(surprise)
        if gain < promised / 4:
            radius = length / 3
            kept = KEPT_CURVATURE
        elif gain > promised / 2:
            radius = min(max(radius, 2 * length), LONGEST_RADIUS)
        if gain > 1.5 * promised:
            kept /= 4
        if gain > 0:
            correction = _secant_update(correction, step, here, there)
            point = trial
            here = there
