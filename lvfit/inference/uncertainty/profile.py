"""95% intervals by profile likelihood, with a cut-off from the sandwich estimate."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.special import chdtri

from lvfit.core.estimates import Estimate, Unbounded
from lvfit.core.machine import together
from lvfit.core.progress import name_stage
from lvfit.inference.optimise.search import OutOfTime, polish
from lvfit.inference.uncertainty.normal import ENOUGH_OBSERVATIONS, NormalApproximation
from lvfit.inference.uncertainty.quantities import Coordinate
from lvfit.numerics.profile import LOWER_MINIMUM, Aim, Crossing, Outcome, Profile, Quantity

REACH = 7.0  # An interval that passes this distance, a factor of 1,000, is open.
# For the parameters of a long series. Their cut-off is itself uncertain by about a tenth.
ROUGH_PRECISION = 0.01
FAR_OUT = 1.25  # Times the interval's root deviance: beyond it a profile need not be shown.
LONGEST_FIRST_STEP = 1.2  # In any coordinate.
NEAR_ZERO = 0.02  # Of a coordinate that may vanish.
OFF_ZERO = 0.2
TWO_FREEDOMS = float(np.sqrt(chdtri(2, 0.05) / chdtri(1, 0.05)))
MOST_RESTARTS = 2
MOST_EVALUATIONS = 150  # For a parameter's end. A regular likelihood takes about ten.
USUAL_EVALUATIONS = 20
NO_ROOM = 1e-6  # Of Wald's half-width. A quantity so near its limit lies on it.
FAR_OFF = 30  # A factor between an estimate and its interval's only end.
AS_GOOD = 0.02  # A loss of log-likelihood.


class BetterOptimum(Exception):
    """A profile came upon a higher likelihood than the fit's."""

    def __init__(self, point: np.ndarray) -> None:
        self.point = point


@dataclass(frozen=True)
class Uncertainty(NormalApproximation):
    """Intervals around an optimum."""

    wald: bool = False  # Take the likelihood as quadratic.
    stops_at_better: bool = False  # Raise `BetterOptimum` on finding one.
    most_evaluations: int = 2 * MOST_EVALUATIONS  # For an end of a derived quantity.
    precision: float = 0.002  # Of an end, as a share of its root deviance.

    @cached_property
    def _as_wald(self) -> "Uncertainty":
        return replace(self, wald=True)

    def _other_starts(self, point: np.ndarray) -> list[np.ndarray]:
        """Few data can put their noise down to the counting or to the process, in two optima."""
        objective = self.optimum.objective
        is_zero = objective.may_vanish & (point < NEAR_ZERO)
        if objective.observations >= ENOUGH_OBSERVATIONS or not is_zero.any():
            return objective.escapes(point)
        return [np.where(is_zero, OFF_ZERO, point)]

    def _profile(self, quantity: Quantity, side: int) -> Profile:
        optimum = self.optimum
        problem = optimum.objective.problem
        precision = self.precision if self.robust else 1e-4
        return Profile(
            problem,
            optimum.point,
            optimum.expansion,
            quantity,
            side,
            optimum.correction,
            self._other_starts,
            optimum.rivals,
            precision,
            retraces=not isinstance(quantity, Coordinate),  # Parameters are too many for it.
        )

    def likeliest_with(self, quantity: Quantity, target: float) -> np.ndarray:
        """The best point at which the quantity is near `target`."""
        distance = target - quantity(self.optimum.point)[0]
        profile = self._profile(quantity, int(np.sign(distance)))
        width = min(abs(distance), abs(target))
        return profile.solve(self.optimum.point, Aim(abs(distance), width, 2.0)).search.point

    def deviances(self, quantity: Quantity, targets: np.ndarray) -> dict[float, float]:
        """The profile near each of these values, outward until it is far beyond the interval."""
        centre, gradient = quantity(self.optimum.point)
        critical = self.critical_root(gradient)
        found: dict[float, float] = {}
        for side in (1, -1):
            distances = np.sort(side * (targets - centre))
            for point in self._profile(quantity, side).points(distances[distances > 0], critical):
                found[centre + side * point.distance] = max(point.root, 0) ** 2
                if point.root > FAR_OUT * critical:
                    break
        return found

    def _crossing(
        self, quantity: Quantity, side: int, limit: float, widening: float, evaluations: int
    ) -> Crossing:
        best = self.optimum.point
        centre, gradient = quantity(best)
        room = side * (limit - centre)
        if not (room > 0 and np.isfinite(gradient).all() and gradient.any()):
            return Crossing(Outcome.OPEN, best, 0)
        critical = widening * self.critical_root(gradient)
        step = critical * self._direction(gradient)
        reach = abs(gradient @ step)
        if room < NO_ROOM * reach:
            return Crossing(Outcome.OPEN, best, 0)
        if self.wald and reach < room:
            return Crossing(Outcome.CROSSED, best, 0, centre + side * reach)
        if self.wald:
            return Crossing(Outcome.STALLED, best, 0)
        guess = reach / max(1, np.abs(step).max() / LONGEST_FIRST_STEP)
        found = self._profile(quantity, side).crossing(critical, guess, room, evaluations)
        if found.outcome is Outcome.OUT_OF_TIME:
            raise OutOfTime
        is_lower = found.outcome is Outcome.LOWER_MINIMUM and self.stops_at_better
        if is_lower and self.optimum.gain_at(found.point) > LOWER_MINIMUM * critical**2 / 2:
            raise BetterOptimum(found.point)
        return found

    def end(
        self,
        quantity: Quantity,
        side: int,
        limit: float,
        widening: float = 1.0,
    ) -> float | None:
        """The interval's upper (`side` 1) or lower (-1) end, or None if it reaches `limit`.

        A search that stalls rules nothing out, so it too gives None.
        """
        return self._crossing(quantity, side, limit, widening, self.most_evaluations).value

    def _end_of_unknown(self, index: int, side: int, evaluations: int) -> Crossing:
        objective = self.optimum.objective
        unknown = objective.free[index]
        bound = (objective.transform.upper if side > 0 else objective.transform.lower)[index]
        outward = side * self.optimum.point[index]
        # One that may vanish is half the log of a variance or the like, and is typically 1.
        from_typical = 1 + REACH / 2 if unknown.may_vanish else REACH
        limit = side * min(side * bound, max(from_typical, outward + REACH / 2))
        # An array has too many elements to profile.
        crossing = (self._as_wald if unknown.in_array else self)._crossing
        found = crossing(Coordinate(index), side, limit, 1.0, evaluations)
        # At zero an amplitude loses its phase too, so ruling it out has two degrees of freedom.
        if unknown.period and unknown.may_vanish and side < 0 and found.value is not None:
            wider = crossing(Coordinate(index), side, limit, TWO_FREEDOMS, evaluations)
            return wider if wider.value is None else found
        return found

    def _estimate(self, index: int, crossings: Sequence[Crossing]) -> Estimate:
        """An open end is the parameter's limit, and so is an estimate that runs to it."""
        optimum = self.optimum
        unknown = optimum.objective.free[index]
        estimate: float | None = unknown.value(optimum.point[index])
        ends = sorted(unknown.limits, key=unknown.coordinate)
        for side, (found, other) in enumerate([crossings, crossings[::-1]]):
            if found.value is not None:
                ends[side] = unknown.value(found.value)
            elif self._runs_to_limit(index, found, other):
                estimate = ends[side]
        if all(found.value is None for found in crossings):
            estimate = None
        return Estimate(estimate, *sorted(ends))

    def _runs_to_limit(self, index: int, found: Crossing, opposite: Crossing) -> bool:
        """A search reaches a bound, but stops far short of a limit that is infinitely far."""
        optimum = self.optimum
        if found.outcome is not Outcome.OPEN or opposite.value is None:
            return False
        if optimum.objective.free[index].kind != "positive":
            return found.point is optimum.point
        is_far = abs(opposite.value - optimum.point[index]) > np.log(FAR_OFF)
        return is_far or optimum.objective.value(found.point) < optimum.value + AS_GOOD

    def _ends_of_unknowns(self, indices: Sequence[int]) -> dict[int, list[Crossing]]:
        """They share their evaluations, which bounds the work where all of them are hard."""
        found: dict[int, list[Crossing]] = {index: [] for index in indices}
        spare = MOST_EVALUATIONS // 2
        for index, side in product(indices, (-1, 1)):
            name_stage(
                f"interval of {self.optimum.objective.free[index].name}", -self.optimum.value
            )
            spare = max(spare, 0) + USUAL_EVALUATIONS
            found[index].append(self._end_of_unknown(index, side, min(spare, MOST_EVALUATIONS)))
            spare -= found[index][-1].evaluations
        return found

    def of_unknowns(self) -> tuple[dict[str, Estimate], list[str]]:
        """The estimate of each free unknown, and the names of those whose profile stalled."""
        free = {at: one for at, one in enumerate(self.optimum.objective.free) if not one.latent}
        halves = (partial(self._ends_of_unknowns, list(free)[first::2]) for first in (0, 1))
        found = operator.or_(*together(*halves))
        estimates = {one.name: self._estimate(index, found[index]) for index, one in free.items()}
        stalled = [
            one.name
            for index, one in free.items()
            if any(end.outcome is Outcome.STALLED and end.evaluations for end in found[index])
        ]
        return estimates, stalled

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


def settled(
    uncertainty: Uncertainty, analyse: Callable[[Uncertainty], Any]
) -> tuple[Uncertainty, Any]:
    """`analyse` at the optimum, starting over whenever a profile comes upon a better one."""
    for _ in range(MOST_RESTARTS):
        try:
            return uncertainty, analyse(replace(uncertainty, stops_at_better=True))
        except BetterOptimum as better:
            optimum = polish(
                uncertainty.optimum.objective, better.point, uncertainty.optimum.others
            )
            uncertainty = replace(uncertainty, optimum=optimum)
    return uncertainty, analyse(uncertainty)


def all_estimates(
    uncertainty: Uncertainty, fixed_by_user: Mapping[str, float], profiled: bool = True
) -> tuple[dict[str, Estimate], list[str]]:
    """Those of the free unknowns and of the fixed ones, and a note if any profile stalled."""
    objective = uncertainty.optimum.objective
    values = uncertainty.optimum.values
    found = {u.name: Estimate(values[u.name]) for u in objective.free if not u.latent}
    stalled: list[str] = []
    if objective.observations >= ENOUGH_OBSERVATIONS:
        uncertainty = replace(uncertainty, precision=ROUGH_PRECISION)
    if profiled:
        found, stalled = uncertainty.of_unknowns()
    found |= {name: Estimate(value, value, value) for name, value in fixed_by_user.items()}
    estimates = {u.name: found[u.name] for u in objective.unknowns if u.name in found}
    names = ", ".join(stalled)
    note = f"An end is left open where the likelihood is too irregular to follow: {names}."
    return estimates, [note] if stalled else []
