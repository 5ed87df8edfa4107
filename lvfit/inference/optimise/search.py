"""From several starts to the best optimum, with the integration error checked."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from lvfit.inference.optimise.lbfgs import Minimum, inverse_root, minimise
from lvfit.inference.optimise.lockstep import side_by_side, width_for
from lvfit.inference.optimise.objective import MOST_PATIENCE, Objective

Start = TypeVar("Start")
ROUGHLY, TIGHTLY = 1e-3, 1e-8
SAME_OPTIMUM = 0.05
SHORTEST_STRIDE = 0.005


class Optimum(NamedTuple):
    objective: Objective
    point: np.ndarray
    value: float
    converged: bool
    hessian: np.ndarray

    @property
    def log_likelihood(self) -> float:
        """Without any penalty, and with finer steps than finding the optimum needs."""
        finer = self.objective.with_settings(stride=self.objective.settings["stride"] / 8)
        return -finer.part(penalties=False).value(self.point)

    @property
    def values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.objective.values(self.point).items()}


class StartCounts(NamedTuple):
    """How the starts fared."""

    tried: int = 0
    failed: int = 0
    agreed: int = 0


def best_of(
    descend: Callable[[Objective, Start], Minimum],
    objective: Objective,
    starts: Iterator[Start],
    agreement: int,
) -> tuple[Minimum, StartCounts]:
    """Try starts until `agreement` of them have reached the best optimum so far."""
    found: list[Minimum] = []
    while batch := list(islice(starts, width_for(objective))):
        found += side_by_side(descend, objective, batch)
        best = min(found, key=lambda one: one.value)
        agreed = sum(bool(one.value < best.value + SAME_OPTIMUM) for one in found)
        if agreed >= agreement:
            break
    return best, StartCounts(len(found), sum(not np.isfinite(one.value) for one in found), agreed)


def _with_enough_steps(objective: Objective, point: np.ndarray) -> Objective:
    """Raise the limit on the integrator's steps, if the fit has come up against it."""
    while (patience := objective.settings["patience"]) < MOST_PATIENCE:
        if np.isfinite(objective.with_settings(patience=patience / 1.5).value(point)):
            break
        objective = objective.with_settings(patience=4 * patience)
    return objective


def _accurate(objective: Objective, point: np.ndarray) -> Objective:
    """Halve the integrator's stride until that would move the fit by a small part of its error."""
    objective = _with_enough_steps(objective, point)
    rows = objective.pointwise(point)
    while objective.settings["stride"] > SHORTEST_STRIDE:
        finer = objective.with_settings(stride=objective.settings["stride"] / 2)
        coarse, rows = rows, finer.pointwise(point)
        change = rows - coarse
        if change @ change < 2e-5 * len(rows):
            break
        objective = finer
    return objective


def off_the_boundary(objective: Objective, point: np.ndarray) -> np.ndarray:
    """The same parameters on the positive side. Exactly at zero, every slope would vanish."""
    return np.where(objective.reflected, np.maximum(np.abs(point), 1e-5), point)


def optimum_at(objective: Objective, values: Mapping[str, float]) -> Optimum:
    """From the values that an earlier search found."""
    point = off_the_boundary(objective, objective.point(values))
    objective = _with_enough_steps(objective, point)
    slope = objective.slope(point)
    return Optimum(
        objective, point, slope.value, True, objective.hessian(point, slope.information())
    )


def polish(objective: Objective, point: np.ndarray, tolerance: float | None = None) -> Optimum:
    """Converge, by default tightly, and leave any saddle."""
    found = minimise(objective, point, ROUGHLY)
    hessian = np.eye(len(point))
    for _ in range(6):
        if not np.isfinite(found.value):
            break
        objective = _accurate(objective, found.point)
        # Any slope left across a curved valley would falsify the curvature along it.
        point = off_the_boundary(
            objective, minimise(objective, found.point, TIGHTLY, None, 1).point
        )
        slope = objective.slope(point)
        if not np.isfinite(slope.value):
            return Optimum(objective, point, np.inf, False, hessian)
        hessian = objective.hessian(point, slope.information())
        if not len(point):
            return Optimum(objective, point, slope.value, True, hessian)
        values, vectors = np.linalg.eigh(hessian)
        if values[0] < 0:
            escapes = point + np.outer([0, -0.3, -0.03, 0.03, 0.3], vectors[:, 0])
            heights = np.array([objective.value(escape) for escape in escapes])
            point = escapes[np.argmin(heights + [0, 1e-5, 1e-5, 1e-5, 1e-5])]
        found = minimise(
            objective,
            point,
            tolerance or 1e-9 * objective.observations,
            hessian,
            restarts=4,
            trusted=values[0] > 1,
        )
        moved = np.linalg.solve(inverse_root(hessian, 1e-2), found.point - point)
        if slope.value - found.value < 0.01 and moved @ moved < 0.05:
            found = found._replace(converged=True)
            break
    earlier, point = point, off_the_boundary(objective, found.point)
    if found.converged and np.abs(point - earlier).max(initial=0) > 0.02:  # Along a flat valley.
        hessian = objective.hessian(point, objective.slope(point).information())
    return Optimum(objective, point, found.value, found.converged, hessian)
