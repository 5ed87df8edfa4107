"""Linear stability: the growth and period of small swings, with profile intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lvfit.core.estimates import Estimate, Threshold, Unbounded
from lvfit.core.machine import together
from lvfit.core.progress import name_stage
from lvfit.equations.stability import equilibria, periodic
from lvfit.equations.stability.linearisation import system_of
from lvfit.inference.diagnostics import stability as regimes
from lvfit.inference.diagnostics.search import ThresholdSearch
from lvfit.inference.diagnostics.stability import Stability, with_open_ends
from lvfit.inference.uncertainty.quantities import Quantity
from lvfit.numerics.continuation import corrected
from lvfit.numerics.roots import MOST_STEPS
from lvfit.numerics.spectrum import Point

WIDEST = 30  # Times the modulus of an exponent. An interval that passes this is open.
INFINITE_CAPACITY = 1e6  # Times its usual size. A fitted capacity beyond it has run to infinity.
# The limit for one end, which takes about ten where the data bound it, lies between these.
EVALUATIONS = (100, 200)
MOST_WORK = 300_000  # Evaluations times observations times unknowns: about a second.
ALIASED = "the best fit swings faster than the counts can show"
NEUTRAL = 1e-9  # Of the modulus. A smaller growth is rounding.
Measure = Callable[[Point], tuple[float, np.ndarray]]  # A value and its derivatives.


def _leading_growth(point: Point) -> tuple[float, np.ndarray]:
    return float(point.exponents[0].real), point.exponent_slopes(0).real


def _squared_frequency(point: Point) -> tuple[float, np.ndarray]:
    """That of the least damped mode. It passes smoothly below zero where the pair turns real."""
    exponents = point.exponents
    turning = np.flatnonzero(exponents.imag > 0)
    first = int(turning[0] if len(turning) else 0)
    if len(exponents) < 2:
        return np.nan, np.zeros(point.slopes.shape[1])
    gap = exponents[first] - exponents[first + 1]
    slopes = point.exponent_slopes(first) - point.exponent_slopes(first + 1)
    return float(-(gap**2).real / 4), -(gap * slopes).real / 2


def _squared_angle(turns: int, point: Point) -> tuple[float, np.ndarray]:
    """The squared phase gained in one period of forcing. A multiplier omits whole `turns`."""
    angle = 2 * np.pi * turns + point.exponents[0].imag
    return float(angle**2), 2 * angle * point.exponent_slopes(0).imag


def _nyquist(search: ThresholdSearch) -> float:
    """The highest angular frequency that counts at the usual spacing can tell from a lower one."""
    return np.pi / search.method.data.spacing


@dataclass(frozen=True)
class _Linearisation:
    """Small swings about the equilibrium or forced orbit that is nearest the data."""

    search: ThresholdSearch

    @cached_property
    def _attractor(self) -> tuple[np.ndarray, int] | None:
        """Its log states, and the steps of a period if it is forced."""
        model = self.search.model
        near = [np.log(self.search.centres)]
        if periodic.is_forced(model):
            return periodic.find_orbit(model, near)
        state = equilibria.find_equilibrium(model, near)
        return None if state is None else (np.log(state), 0)

    @property
    def _time(self) -> float:
        """That over which a point's exponents are taken."""
        return self.search.model.forcing_period if self.best and self.best.is_map else 1.0

    def _point(self, vector: np.ndarray | None) -> Point | None:
        if self._attractor is None:
            return None
        logs, steps = self._attractor
        model = self.search.model
        system = system_of(model, vector=vector, steps=steps)
        guess = equilibria.with_hidden_at_rest(model, system, np.append(logs, 0.0))
        return corrected(system, guess, steps=MOST_STEPS)

    @cached_property
    def best(self) -> Point | None:
        return self._point(None)

    @property
    def is_aliased(self) -> bool:
        if not self.search.model.is_autonomous or self.best is None:
            return False
        return _squared_frequency(self.best)[0] > _nyquist(self.search) ** 2

    def _quantity(self, measure: Measure) -> Quantity:
        def at(vector: np.ndarray) -> tuple[float, np.ndarray]:
            point = self._point(vector)
            if point is None or not np.isfinite(point.exponents).all():
                return np.nan, np.zeros(len(vector))
            value, slopes = measure(point)
            return value, point.total_slopes(slopes)[1:]

        return self.search.quantity(at)

    def _interval(self, measure: Measure, limits: tuple[float, float]) -> Estimate:
        uncertainty = self.search.uncertainty
        quantity = self._quantity(measure)
        centre, gradient = quantity(uncertainty.optimum.point)
        if not gradient.any():
            return Estimate(centre, centre, centre)
        lower, upper = limits
        ends = uncertainty.end(quantity, -1, lower), uncertainty.end(quantity, 1, upper)
        return with_open_ends(centre, *ends)

    @property
    def _size(self) -> float:
        assert self.best
        return float(np.abs(self.best.exponents[:2]).max())

    def growth(self) -> Estimate:
        assert self.best
        if abs(self.best.exponents[0].real) < NEUTRAL * self._size:
            return Estimate(0, 0, 0)
        found = self._interval(_leading_growth, (-WIDEST * self._size, WIDEST * self._size))
        return with_open_ends(*np.divide(found.numbers, self._time))

    def _whole_turns(self) -> int | None:
        """The turns that bring the frequency nearest its mean with the season held still."""
        assert self.best
        model = self.search.model
        angle = self.best.exponents[0].imag
        frozen = (model.with_inputs(t=float(t)) for t in np.arange(4) / 4 * self._time)
        periods = list(filter(None, map(equilibria.small_cycle_period, frozen)))
        if not (periods and 0 < angle < np.pi):
            return None
        usual = 2 * np.pi * self._time * np.mean(np.reciprocal(periods))
        candidates = [round((side * usual - angle) / (2 * np.pi)) for side in (1, -1)]
        return min(candidates, key=lambda turns: abs(abs(2 * np.pi * turns + angle) - usual))

    def squared_frequency(self) -> Estimate:
        assert self.best
        if not self.best.is_map:
            return self._interval(_squared_frequency, (0, _nyquist(self.search) ** 2))
        if (turns := self._whole_turns()) is None:
            return Unbounded()
        # Beyond these the swing locks to the forcing, and the multipliers turn real.
        low, high = sorted((2 * np.pi * (turns + half)) ** 2 for half in (0, 0.5))
        found = self._interval(partial(_squared_angle, turns), (low, high))
        return with_open_ends(*np.divide(found.numbers, self._time**2))


def is_aliased(search: ThresholdSearch) -> bool:
    """Whether the fit swings more than once in two counts, as one that follows mere noise may."""
    return _Linearisation(search).is_aliased


def unless_aliased(found: Threshold, search: ThresholdSearch) -> Threshold:
    """A threshold of swings that the counts cannot show is no finding."""
    if found.status == "found" and search.method.tallied is None and is_aliased(search):
        return Threshold(parameter=found.parameter, status="unidentified", reason=ALIASED)
    return found


def _as_period(squared_frequency: Estimate) -> Estimate:
    estimate, lower, upper = (
        2 * np.pi / np.sqrt(value) if 0 < value < np.inf else None
        for value in squared_frequency.numbers
    )
    return with_open_ends(estimate, upper, lower)


def _relative_capacity(search: ThresholdSearch, threshold: Threshold) -> Estimate:
    """It has a profile of its own where the parameter is fitted, since the two move together."""
    if threshold.status == "none" or search.why_undefined or search.unit:
        return Unbounded()
    value = search.model.value_of(search.varied)
    if search.varied in (one.name for one in search.uncertainty.optimum.objective.free):
        if not np.isfinite(value) or abs(value) > INFINITE_CAPACITY * abs(search.scale):
            return Unbounded()
        threshold = search.threshold(relative=True)
        value = 1.0
    estimate, lower, upper = threshold.numbers
    if not lower > 0:
        return with_open_ends(value / estimate, value / upper or None, None)
    return with_open_ends(value / estimate, value / upper, value / lower)


def _within_budget(search: ThresholdSearch) -> ThresholdSearch:
    optimum = search.uncertainty.optimum
    affordable = MOST_WORK // (optimum.objective.observations * max(len(optimum.point), 1))
    evaluations = int(np.clip(affordable, *EVALUATIONS))
    return replace(search, uncertainty=replace(search.uncertainty, most_evaluations=evaluations))


def _regime(growth: Estimate, squared_frequency: Estimate) -> tuple[str, str]:
    """With the reason for it, where that is not the usual one."""
    _, slowest, fastest = growth.numbers
    best, least, most = squared_frequency.numbers
    if slowest > 0:
        return regimes.LIMIT_CYCLE, ""
    if slowest == fastest == 0:
        return regimes.UNDECIDED, "by the form of these equations, swings keep their size"
    if not fastest < 0:
        return regimes.UNDECIDED, ""
    if least > 0:
        return regimes.NOISE_SUSTAINED, ""
    if best > 0:
        return regimes.NOISE_SUSTAINED, "swings die away, and perhaps too fast to make a cycle"
    if most < 0:
        return regimes.NO_CYCLES, ""
    return regimes.UNDECIDED, "the populations are stable, and may settle with or without swings"


def stability_of(search: ThresholdSearch) -> Stability:
    """At the optimum of `search`, without its `relative_capacity`."""
    optimum = search.uncertainty.optimum
    name_stage("stability", -optimum.value)
    if not (optimum.converged and optimum.is_settled):
        return Stability(reason=f"the likelihood{search.qualifier} has no clear maximum")
    if not (search.model.is_autonomous or periodic.is_forced(search.model)):
        return Stability(reason="the rates change with time, and have no period")
    swings = _Linearisation(_within_budget(search))
    if swings.is_aliased:
        return Stability(reason=ALIASED)
    if swings.best is None or swings.best.is_saddle and not swings.best.is_map:
        reason = f"the best fit{search.qualifier} has no state of coexistence to swing about"
        return Stability(reason=reason)
    growth, squared_frequency = together(swings.growth, swings.squared_frequency)
    regime, reason = _regime(growth, squared_frequency)
    return Stability(regime, growth, _as_period(squared_frequency), reason=reason)


def with_relative_capacity(
    found: Stability, search: ThresholdSearch, threshold: Threshold
) -> Stability:
    """Unless the data bound neither the growth's sign nor the `threshold` of `search`."""
    is_bounded = threshold.lower or threshold.upper or not found.growth.covers(0)
    if found.growth.estimate is None or not is_bounded:
        return found
    return replace(found, relative_capacity=_relative_capacity(_within_budget(search), threshold))
