"""95% intervals by profile likelihood, widened or narrowed by the sandwich estimate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from lvfit.core.estimates import Estimate, Unbounded
from lvfit.inference.optimise.lbfgs import inverse_root, minimise
from lvfit.inference.optimise.objective import MANY_OBSERVATIONS
from lvfit.inference.optimise.search import Optimum, polish
from lvfit.inference.uncertainty.constrained import Constrained
from lvfit.inference.uncertainty.quantities import Coordinate, Quantity

REACH = 7.0  # An interval that passes this distance, a factor of 1,000, is open.
FAR_OUT = 1.25  # Times the interval's root deviance: beyond it a profile need not be shown.
MOST_EXCESS = 1.03  # The factor by which a search may aim beyond its goal.
ENOUGH_CLUSTERS = 6
FEW_CLUSTERS, BLOCKS = 16, 48
ONE_CLUSTER = 0.25  # Degrees of freedom below which a sandwich is one outlier, not a variance.
ENOUGH_OBSERVATIONS = 200
TWO_FREEDOMS = float(np.sqrt(chdtri(2, 0.05) / chdtri(1, 0.05)))


def _between(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The variance of the scores' total, from their sums by label, and its degrees of freedom."""
    share = np.bincount(labels, scores**2) + 1e-300
    share /= share.sum()
    variance = (np.bincount(labels, scores) ** 2 / (1 - np.minimum(share, 0.75))).sum()
    return float(variance), float(1 / (share @ share) - 1)


class BetterOptimum(Exception):
    """A profile came upon a higher likelihood than the fit's."""

    def __init__(self, point: np.ndarray) -> None:
        self.point = point


class _ProfilePoint(NamedTuple):
    distance: float
    root: float  # The square root of the deviance.
    point: np.ndarray
    stalled: bool = False


@dataclass(frozen=True)
class Uncertainty:
    """Intervals around an optimum. With `robust` off, the likelihood is taken at its word."""

    optimum: Optimum
    robust: bool = True
    wald: bool = False  # Take the likelihood as quadratic.
    stops_at_better: bool = False  # Raise `BetterOptimum` on finding one.

    @cached_property
    def inverse_hessian(self) -> np.ndarray:
        root = inverse_root(self.optimum.hessian, 1e-4)
        return root @ root.T

    @cached_property
    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self.optimum.objective.scores(self.optimum.point)

    @cached_property
    def _as_wald(self) -> "Uncertainty":
        return replace(self, wald=True)

    @cached_property
    def penalty_curvature(self) -> np.ndarray:
        return self.optimum.objective.penalty_curvature(self.optimum.point)

    @cached_property
    def effective_unknowns(self) -> float:
        """The trace of the hat matrix: a penalty makes its parameters count for less than one."""
        held_back = np.trace(self.inverse_hessian @ self.penalty_curvature)
        penalised = sum(unknown.penalised for unknown in self.optimum.objective.free)
        return len(self.optimum.point) - float(np.clip(held_back, 0, penalised))

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Few long clusters, each cut into parts. Otherwise the clusters themselves."""
        clusters = self.scores[1]
        sizes = np.bincount(clusters)
        if len(sizes) >= FEW_CLUSTERS or len(clusters) < MANY_OBSERVATIONS / 2:
            return clusters
        parts, order = -(-BLOCKS // len(sizes)), np.argsort(clusters, kind="stable")
        rank = np.argsort(order) - (np.cumsum(sizes) - sizes)[clusters]
        return clusters * parts + rank * parts // sizes[clusters]

    def _sandwich(self, direction: np.ndarray) -> tuple[float, float]:
        """The variance between clusters along a unit direction, and its degrees of freedom.

        Blocks give more degrees of freedom, and serve unless whole clusters vary more than they.
        """
        scores, clusters = self.scores
        coarse, fine = (_between(labels, scores @ direction) for labels in (clusters, self._blocks))
        differ = coarse[0] > fine[0] * chdtri(coarse[1] + 1e-9, 0.1) / (coarse[1] + 1e-9)
        variance, freedom = coarse if differ else fine
        # A prior's part is known, as in a posterior, which adds freedom by Satterthwaite's rule.
        total = variance + direction @ self.penalty_curvature @ direction
        return float(total), float(freedom * min(total / (variance + 1e-300), 1e3) ** 2)

    @cached_property
    def _local_covariance(self) -> np.ndarray:
        """A nearly flat direction is not quadratic, and would inflate the sandwich covariance."""
        root = inverse_root(self.optimum.hessian, 0.1)
        return root @ root.T

    def _direction(self, gradient: np.ndarray, local: bool = False) -> np.ndarray:
        """The step that raises the quantity most for a deviance of 1."""
        direction = (self._local_covariance if local else self.inverse_hessian) @ (
            gradient / np.abs(gradient).max()
        )
        return direction / np.sqrt(direction @ gradient / np.abs(gradient).max())

    def _is_regular(self, direction: np.ndarray, gradient: np.ndarray) -> bool:
        """Whether the data determine the quantity well, away from any limit."""
        point, reflected = self.optimum.point, self.optimum.objective.reflected
        shares = gradient * direction / (gradient @ direction)
        at_limit = reflected & (shares > 0.3) & (point < 2 * np.abs(direction))
        return (
            np.abs(direction[~reflected | (shares > 0.3)]).max(initial=0) < 0.5
            and not at_limit.any()
        )

    @cached_property
    def overall_inflation(self) -> float:
        pairs = [(self._direction(axis, True), axis) for axis in np.eye(len(self.optimum.point))]
        found = [self._sandwich(d)[0] for d, axis in pairs if self._is_regular(d, axis)]
        return float(np.median(found)) if found else 1.0

    def critical_root(self, gradient: np.ndarray) -> float:
        """The square root of the deviance at which this quantity's interval ends."""
        if not self.robust:
            return float(ndtri(0.975))
        direction, objective = self._direction(gradient, True), self.optimum.objective
        inflation, freedom = self._sandwich(direction)
        plenty = freedom >= ENOUGH_CLUSTERS and objective.observations >= ENOUGH_OBSERVATIONS
        # A covariate may have few distinct values, however many rows there are.
        plenty &= not all(objective.free[at].is_effect for at in np.flatnonzero(gradient))
        if freedom < ONE_CLUSTER or not self._is_regular(direction, gradient):
            inflation, plenty = self.overall_inflation, False
        if plenty:
            return float(stdtrit(freedom, 0.975) * np.sqrt(max(inflation, 0.1)))
        # A sandwich from little data runs low, so here it may only widen an interval.
        freedom = max(objective.observations - self.effective_unknowns, 1)
        shrinkage = objective.observations / freedom  # Fitted variances run low by this factor.
        return float(stdtrit(freedom, 0.975) * np.sqrt(max(inflation, shrinkage)))

    def wald_reach(self, gradients: np.ndarray) -> np.ndarray:
        """Half of Wald's interval for each row, with the cut-off of the middle one."""
        middle = gradients[len(gradients) // 2]
        critical = self.critical_root(middle) if middle.any() else float(ndtri(0.975))
        return critical * np.sqrt(((gradients @ self._local_covariance) * gradients).sum(axis=1))

    def likeliest_with(self, quantity: Quantity, target: float) -> np.ndarray:
        """The best point at which the quantity is near `target`."""
        objective, point = self.optimum.objective, self.optimum.point
        start = np.where(objective.reflected, np.maximum(point, 0.05), point)
        constrained = Constrained(objective, quantity, target, (30 / target) ** 2)
        return minimise(constrained, start, 0.01, restarts=3).point

    def deviances(self, quantity: Quantity, targets: np.ndarray) -> dict[float, float]:
        """The profile near each of these values above zero, outward until a search stalls."""
        objective, best = self.optimum.objective, self.optimum.point
        start = np.where(objective.reflected, np.maximum(best, 0.05), best)
        centre, gradient = quantity(best)
        farthest = (FAR_OUT * self.critical_root(gradient)) ** 2
        # A stiffer penalty is slower to minimise, and a point need only land nearer than the next.
        weights = dict(zip(targets, (3 / np.gradient(targets)) ** 2, strict=True))
        found: dict[float, float] = {}
        for side in (np.sort(targets[targets > centre]), -np.sort(-targets[targets <= centre])):
            point = start
            for target in side:
                constrained = Constrained(objective, quantity, target, weights[target])
                point, value, _ = minimise(constrained, point, 0.02, restarts=2)
                if not np.isfinite(value):
                    break
                point, stalled = constrained.refined(point)
                if stalled:
                    break
                found[quantity(point)[0]] = deviance = self._root(point) ** 2
                if deviance > farthest:
                    break
        return found

    def _root(self, point: np.ndarray) -> float:
        deviance = 2 * (self.optimum.objective.value(point) - self.optimum.value)
        if deviance < -0.1 and self.stops_at_better:
            raise BetterOptimum(point)
        return float(np.sqrt(max(deviance, 0)))

    def end(
        self, quantity: Quantity, side: int, limit: float, widening: float = 1.0
    ) -> float | None:
        """The interval's upper (`side` 1) or lower (-1) end, or None if it reaches `limit`.

        A search that stalls rules nothing out, so it too gives None.
        """
        best = self.optimum.point
        centre, gradient = quantity(best)
        room = side * (limit - centre)
        if not (room > 0 and np.isfinite(gradient).all() and gradient.any()):
            return None

        def distance(point: np.ndarray) -> float:
            return side * (quantity(point)[0] - centre)

        critical = widening * self.critical_root(gradient)
        step = side * critical * self._direction(gradient)
        if self.wald:
            reach = abs(gradient @ step)
            return centre + side * reach if reach < room else None
        # With few data, a Wald step can match the profile's height by coincidence.
        plenty = self.optimum.objective.observations >= ENOUGH_OBSERVATIONS
        if plenty and np.abs(step).max() < 1 and 0 < distance(best + step) < 0.8 * room:
            ratio, level = self._root(best + step) / critical, quantity(best + step)[0]
            is_quadratic = abs(ratio - 1) < 0.02 + 0.03 * self.robust
            held = Constrained(self.optimum.objective, quantity, level, 1e4 / (level - centre) ** 2)
            if is_quadratic and not held.stalls_at(best + step):
                return centre + side * distance(best + step / ratio)
        step /= max(1, np.abs(step).max())
        first = distance(best + step)
        first = first if 0 < first < np.inf else abs(gradient @ step)
        guess = _ProfilePoint(first, np.nan, best + step)
        found = self._follow_profile(quantity, centre, side, critical, room, guess)
        return None if found is None else centre + side * found

    def _follow_profile(
        self,
        quantity: Quantity,
        centre: float,
        side: int,
        critical: float,
        room: float,
        guess: _ProfilePoint,
    ) -> float | None:
        """Follow the profile outward until it crosses `critical`, and return the distance."""
        objective, hessian = self.optimum.objective, self.optimum.hessian
        origin = _ProfilePoint(0.0, 0.0, self.optimum.point)
        inner, outer, aim, trend = origin, None, guess.distance, guess
        closeness = 0.25 if self.robust else 0.03
        gradient = quantity(self.optimum.point)[1]
        is_large = objective.observations >= MANY_OBSERVATIONS
        easy = is_large and self._is_regular(2 * self._direction(gradient), gradient)
        # Along a curved constraint a search can creep, and so must go on through smaller gains.
        is_straight = isinstance(quantity, Coordinate)
        tolerance = closeness / (100 if is_large else 250 if is_straight else 2500)
        farthest, doubted = 0.0, -1.0  # Distances of `outer`: its greatest, and the last retried.
        excess = 1.005  # Of an aim over its goal, since the penalty lands short.
        for _ in range(30):
            aim = min(aim, room)
            constrained = Constrained(
                objective, quantity, centre + side * aim, (10 * critical / aim) ** 2
            )
            share = (aim - inner.distance) / (trend.distance - inner.distance)
            starts = [inner.point + share * (trend.point - inner.point), inner.point]
            start = min(starts, key=constrained.value)
            start = np.where(objective.reflected & (np.abs(start) < 1e-3), 1e-3, start)
            normal = np.nan_to_num(quantity(start)[1])
            curvature = hessian + constrained.weight * np.outer(normal, normal)
            found = minimise(constrained, start, tolerance, curvature, restarts=6, trusted=easy)
            if not np.isfinite(found.value):
                return None  # What cannot be computed cannot be ruled out.
            point, root, stalled = found.point, self._root(found.point), False
            if root > critical - closeness:  # Any point below is within the interval.
                point = point if is_large else constrained.restarted(point, tolerance)
                point, stalled = constrained.refined(point)
                root = root if point is found.point else self._root(point)
            reached = side * (quantity(point)[0] - centre)
            latest = _ProfilePoint(reached, root, point, stalled)
            if abs(latest.root - critical) < closeness and reached > 0:
                # Near its end the root follows a power of the distance, given by the multiplier.
                power = constrained.weight * (aim - reached) * reached / latest.root**2
                if 0.3 < power < 3 or abs(latest.root - critical) < closeness / 10:
                    end = reached * (critical / latest.root) ** (1 / np.clip(power, 0.3, 3))
                    if end < 0.9 * room or aim == room:
                        is_closed = end < room and (aim < room or latest.root > critical)
                        return end if is_closed and not stalled else None
            earlier_excess = excess
            if latest.root <= critical and reached > 0:
                excess = float(np.clip(aim / reached, excess, MOST_EXCESS))
            if latest.root > critical:
                outer = trend = latest
            elif (
                aim == room
                or outer is None
                and np.abs(point - self.optimum.point).max() > 2 * REACH
            ):
                return None
            elif reached > inner.distance:
                inner, trend = latest, outer or inner
            elif outer and excess <= earlier_excess:
                break  # The next turn would go no farther.
            if outer is None:
                aim *= float(np.clip(1.1 * critical / max(latest.root, 1e-9), 1.2, 3))
                continue
            gap, farthest = outer.distance - inner.distance, max(farthest, outer.distance)
            is_steep = gap < farthest / 4 and outer.root - inner.root > max(0.5, critical / 6)
            if is_steep and inner.distance > doubted:
                # So steep a rise may mean that a long step ended in a poorer optimum.
                aim = doubted = outer.distance
                trend, outer, farthest = guess if inner is origin else origin, None, 0.0
                continue
            share = (critical - inner.root) / (outer.root - inner.root)
            if gap < 0.01 * outer.distance:
                return None if outer.stalled else inner.distance + share * gap
            aim = (inner.distance + float(np.clip(share, 0.05, 0.95)) * gap) * excess
        is_near = outer and not outer.stalled and inner.distance > 0.9 * outer.distance
        return outer.distance if outer and is_near else None

    def of_unknown(self, index: int) -> Estimate:
        """A parameter that the data leave open at both ends has no estimate."""
        unknown, centre = self.optimum.objective.free[index], self.optimum.point[index]
        limits = (0.0 if unknown.reflected else centre - REACH, centre + REACH)
        if np.isfinite(unknown.highest):
            limits = (limits[0], min(limits[1], unknown.coordinate(unknown.highest)))
        # An array has too many elements to profile.
        uncertainty = self._as_wald if unknown.in_array else self
        low, high = (
            uncertainty.end(Coordinate(index), side, limit)
            for side, limit in zip((-1, 1), limits, strict=True)
        )
        # At zero an amplitude loses its phase too, so ruling it out has two degrees of freedom.
        if unknown.period and unknown.reflected and low is not None:
            low = uncertainty.end(Coordinate(index), -1, 0.0, TWO_FREEDOMS) and low
        with np.errstate(divide="ignore"):
            floor = 0.0 if unknown.reflected else -np.inf
            ends = sorted(
                unknown.value(np.float64(end))
                for end in (floor if low is None else low, np.inf if high is None else high)
            )
            at_limit = unknown.reflected and low is None and centre < 0.01 * (high or 1)
            estimate = unknown.value(np.float64(0.0 if at_limit else centre))
        return Estimate(
            None if low is None and high is None else estimate,
            ends[0],
            min(ends[1], unknown.highest),
        )

    def of_quantity(self, quantity: Quantity) -> Estimate:
        """For any function of the parameters, on a scale that is logarithmic when it is large.

        One that the data leave open at both ends has no estimate.
        """
        centre, gradient = quantity(self.optimum.point)
        if not np.isfinite(centre) or not np.isfinite(gradient).all():
            return Unbounded()
        if not gradient.any():
            is_constant = all(quantity(point)[0] == centre for point in self.draws(200, 3))
            return Estimate(centre, centre, centre) if is_constant else Unbounded()
        direction = self._direction(gradient)
        unit = abs(centre) + abs(gradient @ direction) / max(1, np.abs(direction).max())
        middle = np.arcsinh(centre / unit)

        def squashed(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = quantity(point)
            return np.arcsinh(value / unit), gradient / np.hypot(value, unit)

        def end(side: int) -> float | None:
            # A quantity that keeps its sign can come no nearer than zero, so look there first.
            if side * centre < 0 and (found := self.end(squashed, side, 0.0)) is not None:
                return unit * np.sinh(found)
            found = self.end(squashed, side, middle + side * REACH)
            keeps_sign = side * centre < 0 and all(
                quantity(point)[0] * centre > 0 for point in self.draws(200, 3)
            )
            return 0.0 if keeps_sign else None if found is None else unit * np.sinh(found)

        lower = end(-1)
        upper = end(1)
        # As for a parameter, a limit at zero is no bound that the data set.
        if not lower and not upper and None in (lower, upper):
            return Unbounded(None, lower, upper)
        return Estimate(centre, lower, upper)

    def draws(
        self, count: int, spread: float = 1.0, seed: int | np.random.Generator = 0
    ) -> np.ndarray:
        """Points from the normal approximation, with no coordinate's deviation much above 1."""
        root = inverse_root(self.optimum.hessian, 1.0)
        noise = np.random.default_rng(seed).normal(size=(count, len(root)))
        return self.optimum.point + spread * noise @ root.T


def settled(
    uncertainty: Uncertainty, analyse: Callable[[Uncertainty], Any]
) -> tuple[Uncertainty, Any]:
    """`analyse` at the optimum, starting over whenever a profile comes upon a better one."""
    for _ in range(4):
        try:
            return uncertainty, analyse(replace(uncertainty, stops_at_better=True))
        except BetterOptimum as better:
            optimum = polish(uncertainty.optimum.objective, better.point)
            uncertainty = replace(uncertainty, optimum=optimum)
    return uncertainty, analyse(uncertainty)


def all_estimates(
    uncertainty: Uncertainty, fixed_by_user: Mapping[str, float], profiled: bool = True
) -> dict[str, Estimate]:
    objective, values = uncertainty.optimum.objective, uncertainty.optimum.values
    found = {name: Estimate(value, value, value) for name, value in fixed_by_user.items()}
    for index, unknown in enumerate(objective.free):
        found[unknown.name] = (
            uncertainty.of_unknown(index) if profiled else Estimate(values[unknown.name])
        )
    return {u.name: found[u.name] for u in objective.unknowns if u.name in found}
