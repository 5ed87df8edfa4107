"""One point of a profile: the best fit with a quantity near a given value."""

from dataclasses import dataclass

import numpy as np

from lvfit.inference.optimise.lbfgs import inverse_root, minimise
from lvfit.inference.optimise.objective import Objective, Slope
from lvfit.inference.uncertainty.quantities import Discontinuous, Quantity

STALLED = 0.1  # The log-likelihood that one more step may promise at a point of a profile.
MOST_REFINEMENTS = 4
NEAR_ZERO, OFF_ZERO = 0.1, 0.3  # Of a reflected coordinate.
PROMISING = 1.0  # The log-likelihood by which a rough search may trail, and be finished.


@dataclass(frozen=True)
class Constrained:
    """The objective with a quadratic penalty on a quantity's distance from `target`.

    Wherever the minimum lands, it is an exact point of the quantity's profile.
    """

    objective: Objective
    quantity: Quantity
    target: float
    weight: float

    def value(self, point: np.ndarray) -> float:
        miss = self.quantity(point)[0] - self.target
        return (
            self.objective.value(point) + self.weight * miss**2 / 2 if np.isfinite(miss) else np.inf
        )

    def slope(self, point: np.ndarray) -> Slope:
        value, gradient, information = self.objective.slope(point)
        level, normal = self.quantity(point)
        if not np.isfinite(level + normal.sum()):
            return Slope(np.inf, gradient, information)
        miss = level - self.target
        return Slope(
            value + self.weight * miss**2 / 2,
            gradient + self.weight * miss * normal,
            lambda: information() + self.weight * np.outer(normal, normal),
        )

    def restarted(self, point: np.ndarray, tolerance: float) -> np.ndarray:
        """Where a search ended, or a better point from a start with no parameter at zero.

        Zero is often a saddle, or the poorer of two optima: few data can put their noise down to
        the counting or to the process.
        """
        if not (is_small := self.objective.reflected & (np.abs(point) < NEAR_ZERO)).any():
            return point
        value = self.value(point)
        other = minimise(self, np.where(is_small, OFF_ZERO, point), 0.02, restarts=1)
        stays_off = np.abs(other.point[is_small]).max() > OFF_ZERO
        if other.value < value + PROMISING * stays_off:
            other = minimise(self, other.point, tolerance, restarts=6)
        return other.point if other.value < value else point

    def stalls_at(self, point: np.ndarray) -> bool:
        """A search can end on a slope, short of the profile, where the quantity jumps."""
        if not isinstance(self.quantity, Discontinuous):
            return False
        slope = self.slope(point)
        whitened = inverse_root(slope.information(), 1.0).T @ slope.gradient
        return bool(whitened @ whitened / 2 > STALLED)

    def refined(self, point: np.ndarray) -> tuple[np.ndarray, bool]:
        """Where a search ended, after finer ones if it stalled; and whether they stall too.

        With very many data a search is slow, so it goes on for as long as it gains.
        """
        for _ in range(MOST_REFINEMENTS):
            if not self.stalls_at(point):
                return point, False
            found = minimise(self, point, 1e-4, restarts=4)
            point = found.point
            if found.converged:
                break
        return point, self.stalls_at(point)
