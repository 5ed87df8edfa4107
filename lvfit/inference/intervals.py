"""95% intervals by profile likelihood, widened or narrowed by the sandwich estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from lvfit.core.estimates import Estimate
from lvfit.inference.objective import Objective, Slope
from lvfit.inference.optimise import inverse_root, minimise
from lvfit.inference.search import Optimum

# A quantity at each row of an array of points.
Quantity = Callable[[np.ndarray], np.ndarray]

REACH = 7.0  # An interval that passes this distance, a factor of 1,000, is open.
ENOUGH_CLUSTERS = 6
ONE_CLUSTER = 0.25  # Degrees of freedom below which a sandwich is one outlier, not a variance.
ENOUGH_OBSERVATIONS = 200


class BetterOptimum(Exception):
    """A profile came upon a higher likelihood than the fit's."""

    def __init__(self, point: np.ndarray) -> None:
        self.point = point


def gradient_of(quantity: Quantity, point: np.ndarray) -> tuple[float, np.ndarray]:
    steps = 1e-6 * np.eye(len(point))
    values = quantity(np.vstack([point, point + steps, point - steps]))
    with np.errstate(invalid="ignore"):
        return float(values[0]), np.subtract(*np.split(values[1:], 2)) / 2e-6


@dataclass(frozen=True)
class _Tethered:
    """The objective with a spring that pulls a quantity toward `target`.

    Wherever the minimum lands, it is an exact point of the quantity's profile.
    """

    objective: Objective
    quantity: Quantity
    target: float
    stiffness: float

    def value(self, point: np.ndarray) -> float:
        miss = self.quantity(point[None])[0] - self.target
        return (
            self.objective.value(point) + self.stiffness * miss**2 / 2
            if np.isfinite(miss)
            else np.inf
        )

    def slope(self, point: np.ndarray) -> Slope:
        value, gradient, information = self.objective.slope(point)
        level, pull = gradient_of(self.quantity, point)
        if not np.isfinite(pull).all():
            return Slope(np.inf, gradient, information)
        miss = level - self.target
        return Slope(
            value + self.stiffness * miss**2 / 2,
            gradient + self.stiffness * miss * pull,
            information + self.stiffness * np.outer(pull, pull),
        )


class _Mark(NamedTuple):
    distance: float
    root: float  # The square root of the deviance.
    point: np.ndarray


@dataclass(frozen=True)
class Uncertainty:
    """Intervals around an optimum. With `robust` off, the likelihood is taken at its word."""

    optimum: Optimum
    robust: bool = True
    straight: bool = False  # Take the likelihood as quadratic, as Wald's intervals do.
    watchful: bool = False  # Raise `BetterOptimum` on finding one.

    @cached_property
    def inverse_hessian(self) -> np.ndarray:
        root = inverse_root(self.optimum.hessian, 1e-4)
        return root @ root.T

    @cached_property
    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self.optimum.objective.scores(self.optimum.point)

    def _sandwich(self, direction: np.ndarray) -> tuple[float, float]:
        """The variance between clusters along a unit direction, and its degrees of freedom."""
        scores, clusters = self._scores
        along = scores @ direction
        share = np.bincount(clusters, along**2) + 1e-300
        share /= share.sum()
        variance = (np.bincount(clusters, along) ** 2 / (1 - np.minimum(share, 0.75))).sum()
        return float(variance), float(1 / (share @ share) - 1)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """The step that raises the quantity most for a deviance of 1."""
        direction = self.inverse_hessian @ (gradient / np.abs(gradient).max())
        return direction / np.sqrt(direction @ gradient / np.abs(gradient).max())

    def _is_regular(self, direction: np.ndarray, gradient: np.ndarray) -> bool:
        """Whether the data determine the quantity well, away from any limit."""
        point, folded = self.optimum.point, self.optimum.objective.folded
        shares = gradient * direction / (gradient @ direction)
        at_limit = folded & (shares > 0.3) & (point < 2 * np.abs(direction))
        return (
            np.abs(direction[~folded | (shares > 0.3)]).max(initial=0) < 0.5 and not at_limit.any()
        )

    @cached_property
    def _overall_inflation(self) -> float:
        pairs = [(self._direction(axis), axis) for axis in np.eye(len(self.optimum.point))]
        found = [self._sandwich(d)[0] for d, axis in pairs if self._is_regular(d, axis)]
        return float(np.median(found)) if found else 1.0

    def critical_root(self, gradient: np.ndarray) -> float:
        """The square root of the deviance at which this quantity's interval ends."""
        if not self.robust:
            return float(stats.norm.ppf(0.975))
        direction, objective = self._direction(gradient), self.optimum.objective
        inflation, freedom = self._sandwich(direction)
        plenty = freedom >= ENOUGH_CLUSTERS and objective.observations >= ENOUGH_OBSERVATIONS
        if freedom < ONE_CLUSTER or not self._is_regular(direction, gradient):
            inflation, plenty = self._overall_inflation, False
        if plenty:
            return float(stats.t.ppf(0.975, freedom) * np.sqrt(max(inflation, 0.1)))
        # A sandwich from little data runs low, so here it may only widen an interval.
        freedom = max(objective.observations - len(gradient), 1)
        shrinkage = objective.observations / freedom  # Fitted variances run low by this factor.
        return float(stats.t.ppf(0.975, freedom) * np.sqrt(max(inflation, shrinkage)))

    def _root(self, point: np.ndarray) -> float:
        deviance = 2 * (self.optimum.objective.value(point) - self.optimum.value)
        if deviance < -0.1 and self.watchful:
            raise BetterOptimum(point)
        return float(np.sqrt(max(deviance, 0)))

    def end(self, quantity: Quantity, side: int, limit: float) -> float | None:
        """The interval's upper (`side` 1) or lower (-1) end, or None if it reaches `limit`."""
        best = self.optimum.point
        centre, gradient = gradient_of(quantity, best)
        room = side * (limit - centre)
        if not (room > 0 and np.isfinite(gradient).all() and gradient.any()):
            return None

        def distance(point: np.ndarray) -> float:
            return side * (float(quantity(point[None])[0]) - centre)

        critical = self.critical_root(gradient)
        step = side * critical * self._direction(gradient)
        if self.straight:
            reach = abs(gradient @ step)
            return centre + side * reach if reach < room else None
        # With few data, the straight way can match the profile's height by coincidence.
        plenty = self.optimum.objective.observations >= ENOUGH_OBSERVATIONS
        if plenty and np.abs(step).max() < 1 and 0 < distance(best + step) < 0.8 * room:
            ratio = self._root(best + step) / critical
            if (
                abs(ratio - 1) < 0.02 + 0.03 * self.robust
            ):  # The likelihood is as good as quadratic.
                return centre + side * distance(best + step / ratio)
        step /= max(1, np.abs(step).max())
        first = distance(best + step)
        first = first if 0 < first < np.inf else abs(gradient @ step)
        found = self._walk(
            quantity, centre, side, critical, room, _Mark(first, np.nan, best + step)
        )
        return None if found is None else centre + side * found

    def _walk(
        self,
        quantity: Quantity,
        centre: float,
        side: int,
        critical: float,
        room: float,
        guess: _Mark,
    ) -> float | None:
        """Follow the profile outward until it crosses `critical`, and return the distance."""
        objective, hessian = self.optimum.objective, self.optimum.hessian
        inner, outer, aim, trend = _Mark(0.0, 0.0, self.optimum.point), None, guess.distance, guess
        closeness = 0.25 if self.robust else 0.03
        gradient = gradient_of(quantity, self.optimum.point)[1]
        easy = objective.observations >= 5 * ENOUGH_OBSERVATIONS
        easy &= self._is_regular(2 * self._direction(gradient), gradient)
        for _ in range(20):
            aim = min(aim, room)
            tethered = _Tethered(
                objective, quantity, centre + side * aim, (10 * critical / aim) ** 2
            )
            share = (aim - inner.distance) / (trend.distance - inner.distance)
            starts = [inner.point + share * (trend.point - inner.point), inner.point]
            start = min(starts, key=tethered.value)
            start = np.where(objective.folded & (np.abs(start) < 1e-3), 1e-3, start)
            pull = np.nan_to_num(gradient_of(quantity, start)[1])
            curvature = hessian + tethered.stiffness * np.outer(pull, pull)
            tolerance = closeness / (100 if easy else 2500)
            found = minimise(tethered, start, tolerance, curvature, rounds=6, trusted=easy)
            if not np.isfinite(found.value):
                return None  # What cannot be computed cannot be ruled out.
            reached = side * (float(quantity(found.point[None])[0]) - centre)
            mark = _Mark(reached, self._root(found.point), found.point)
            if abs(mark.root - critical) < closeness and reached > 0:
                # Near its end the root follows a power of the distance, read off the spring.
                power = tethered.stiffness * (aim - reached) * reached / mark.root**2
                if 0.3 < power < 3 or abs(mark.root - critical) < closeness / 10:
                    end = reached * (critical / mark.root) ** (1 / np.clip(power, 0.3, 3))
                    if end < 0.9 * room or aim == room:
                        return end if end < room and (aim < room or mark.root > critical) else None
            if mark.root > critical:
                outer = trend = mark
            elif (
                aim == room
                or outer is None
                and np.abs(found.point - self.optimum.point).max() > 2 * REACH
            ):
                return None
            elif reached > inner.distance:
                inner, trend = mark, outer or inner
            if outer is None:
                aim *= float(np.clip(1.1 * critical / max(mark.root, 1e-9), 1.2, 3))
                continue
            gap = outer.distance - inner.distance
            share = (critical - inner.root) / (outer.root - inner.root)
            if gap < 0.01 * outer.distance:
                return inner.distance + share * gap
            aim = (inner.distance + float(np.clip(share, 0.05, 0.95)) * gap) * 1.005
        return outer.distance if outer else None

    def of_unknown(self, index: int) -> Estimate:
        """A parameter that the data leave open at both ends has no estimate."""
        unknown, centre = self.optimum.objective.free[index], self.optimum.point[index]
        limits = (0.0 if unknown.folded else centre - REACH, centre + REACH)
        if np.isfinite(unknown.highest):
            limits = (limits[0], min(limits[1], unknown.coordinate(unknown.highest)))
        low, high = (
            self.end(lambda points: points[:, index], side, limit)
            for side, limit in zip((-1, 1), limits, strict=True)
        )
        with np.errstate(divide="ignore"):
            floor = 0.0 if unknown.folded else -np.inf
            ends = sorted(
                unknown.value(np.float64(end))
                for end in (floor if low is None else low, np.inf if high is None else high)
            )
            at_limit = unknown.folded and low is None and centre < 0.01 * (high or 1)
            estimate = unknown.value(np.float64(0.0 if at_limit else centre))
        return Estimate(
            None if low is None and high is None else estimate,
            ends[0],
            min(ends[1], unknown.highest),
        )

    def of_quantity(self, quantity: Quantity) -> Estimate:
        """For any function of the parameters, on a scale that is logarithmic when it is large."""
        centre, gradient = gradient_of(quantity, self.optimum.point)
        if not np.isfinite(centre) or not np.isfinite(gradient).all() or not gradient.any():
            certain = centre if np.isfinite(gradient).all() else None
            return Estimate(centre, certain, certain)
        direction = self._direction(gradient)
        unit = abs(centre) + abs(gradient @ direction) / max(1, np.abs(direction).max())
        middle = np.arcsinh(centre / unit)

        def squashed(points: np.ndarray) -> np.ndarray:
            return np.arcsinh(quantity(points) / unit)

        def end(side: int) -> float | None:
            # A quantity that keeps its sign can come no nearer than zero, so look there first.
            if side * centre < 0 and (found := self.end(squashed, side, 0.0)) is not None:
                return unit * np.sinh(found)
            found = self.end(squashed, side, middle + side * REACH)
            keeps_sign = (
                side * centre < 0
                and (np.sign(quantity(self.draws(200, 3))) == np.sign(centre)).all()
            )
            return 0.0 if keeps_sign else None if found is None else unit * np.sinh(found)

        return Estimate(centre, end(-1), end(1))

    def draws(
        self, count: int, spread: float = 1.0, seed: int | np.random.Generator = 0
    ) -> np.ndarray:
        """Points from the normal approximation, with no coordinate's deviation much above 1."""
        root = inverse_root(self.optimum.hessian, 1.0)
        noise = np.random.default_rng(seed).normal(size=(count, len(root)))
        return self.optimum.point + spread * noise @ root.T
