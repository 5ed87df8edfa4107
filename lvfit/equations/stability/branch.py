"""The equilibria, or the forced orbits, of a model as one parameter changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any, Self

import numpy as np

from lvfit.core.derivatives import refuse_tracers
from lvfit.core.errors import InputError
from lvfit.core.parameters import Parameter
from lvfit.equations.dynamics import Dynamics
from lvfit.equations.stability import equilibria, periodic
from lvfit.equations.stability.axes import Axis, LinearAxis
from lvfit.equations.stability.linearisation import system_of
from lvfit.numerics import continuation
from lvfit.numerics.continuation import ROUGH, Crossing, System, crossing_near
from lvfit.numerics.spectrum import Point

REACH = 100.0  # The factor by which a search goes either way.
VANISHED = 26.0  # A log state this far below its highest value has died out.
WIDEST_STEP = 0.4  # Of a search, along its axis.
SHIFTS = np.array([0, 0.01, -0.7, 0.7, -1.5, 1.5])  # Along the axis, until a search has a start.
NEWTON_STEPS = 30
OTHER_VALUES = 15  # At which to look for an equilibrium, if the model's own value has none.
FEW_TRIES = 6  # Random starts at each of them.


def axis_for(
    model: Dynamics, parameter: str | None, between: Sequence[float] | None = None
) -> Axis:
    """`between` two values, or a factor of 100 either way within the parameter's limits."""
    name = model.variable(parameter)
    declared = model.declared.get(name, Parameter())
    refuse_tracers("a bifurcation analysis", "hopf_threshold", model)
    if declared.shape:
        raise InputError(f"{name} is an array, and only a number can be varied")
    if between is None:
        value = model.value_of(name)
        if np.isinf(value):
            state = equilibria.equilibrium(model)
            value = 1.0 if state is None else 50 * state[0]
        low, high = value / REACH, value * REACH
        if value <= 0:
            high = 10 * (abs(value) or 0.1)
            low = -high
        for floor in (declared.at_least, declared.above):
            if floor is not None:
                low = max(low, floor + 1e-9 * high)
        between = low, min(high, np.inf if declared.at_most is None else declared.at_most)
    low, high = declared.checked_range(name, between)
    if low > 0:
        return Axis(name, low, high)
    return LinearAxis(name, low, high, 0.0, (high - low) / (2 * np.log(REACH)))


def is_capacity(model: Dynamics | type[Dynamics], name: str) -> bool:
    """Whether this is declared as the threshold's usual parameter is, and may be infinite."""
    usual = model.declared.get(model.hopf_parameter)
    return usual is not None and usual.infinite and model.declared.get(name) == usual


def with_value(model: Dynamics, parameter: str, value: Any) -> Dynamics:
    return model.with_values(**{parameter: value})


@dataclass(frozen=True)
class Branch:
    """A place on it is the log states, followed by the coordinate on the axis.

    Its methods take a `vector` of parameters near the model's, in the order of `flat_names`.

    Attributes:
        model: The equations. If the axis is a covariate, they hold it.
        axis: The parameter that changes.
        start: A place near the branch, from which searches begin. NaN if none is known.
        steps: Those of the period map, for forced orbits. 0 for equilibria.
        euler_step: If above 0, stability is that of taking the rates in steps this long.
        one_way: Whether cycles lie at higher values, so that a search need not look both ways.
    """

    model: Dynamics
    axis: Axis
    start: np.ndarray
    steps: int = 0
    euler_step: float = 0.0
    one_way: bool = False

    @classmethod
    def through(cls, model: Dynamics, axis: Axis, hints: Sequence[np.ndarray] = ()) -> Self:
        """The branch through the model's own equilibrium or orbit, or else the nearest one.

        The search for it begins at the `hints`, which are log states.
        """
        value = model.value_of(axis.name)
        model = with_value(model, axis.name, value)
        with np.errstate(divide="ignore", invalid="ignore"):
            own = np.clip(np.nan_to_num(axis.coordinate(value), nan=-np.inf), *axis.bounds)
        if periodic.is_forced(model):
            if orbit := periodic.find_orbit(model, hints):
                return cls(model, axis, np.append(orbit[0], own), orbit[1])
        else:
            others = np.linspace(*axis.bounds, OTHER_VALUES)
            tries = equilibria.TRIES
            for at in (own, *sorted(others, key=lambda other: abs(other - own))):
                changed = with_value(model, axis.name, axis.value(at))
                if (state := equilibria.find_equilibrium(changed, hints, tries)) is not None:
                    branch = cls(model, axis, np.append(np.log(state), at))
                    if branch.point_at(branch.system(), at):  # Not so where a state just vanishes.
                        return branch
                tries = FEW_TRIES
        return cls(model, axis, np.append(np.full(len(model.states), np.nan), own))

    def system(self, vector: np.ndarray | None = None) -> System:
        return system_of(self.model, self.axis, vector, self.steps, self.euler_step)

    def value(self, point: Point) -> float:
        return self.axis.value(point.place[-1])

    def point_at(self, system: System, coordinate: float) -> Point | None:
        """The solution there that Newton's method reaches from the states of the start."""
        guess = np.append(self.start[:-1], coordinate)
        guess = equilibria.with_hidden_at_rest(self.model, system, guess)
        return continuation.corrected(system, guess, steps=NEWTON_STEPS)

    def follow(self, system: System, start: Point, side: int, *sizes: float) -> Iterator[Point]:
        """The points on one side of `start`, until the axis ends or a state vanishes.

        The `sizes` are `widest` and `tolerance` of `continuation.follow`.
        """
        highest = start.place[:-1]
        for point in continuation.follow(system, start, side, self.axis.bounds, *sizes):
            yield point
            logs = point.place[:-1]
            highest = np.maximum(highest, logs)
            if (highest - logs).max() > VANISHED or (logs - start.place[:-1]).max() > 2 * VANISHED:
                return

    def _is_threshold(self, crossing: Crossing) -> bool:
        return crossing.index == 0 and (crossing.kind == "hopf" or self.steps > 0)

    def _is_start(self, point: Point) -> bool:
        return point.unstable_modes is not None and not (self.one_way and point.is_saddle)

    def _distance_from_start(self, crossing: Crossing) -> float:
        """In the log of the axis's `inverse`, so that a crossing beyond infinity comes last."""
        inverse = max(self.axis.inverse(crossing.point.place[-1])[0], 1e-300)
        return abs(np.log(inverse / max(self.axis.inverse(self.start[-1])[0], 1e-100)))

    def search(self, vector: np.ndarray | None = None) -> Crossing | Point | None:
        """The threshold nearest the start, or else the point that comes nearest to being one."""
        system = self.system(vector)
        shifted = np.clip(self.start[-1] + SHIFTS, *self.axis.bounds)
        starts = filter(None, (self.point_at(system, coordinate) for coordinate in shifted))
        if (first := next(filter(self._is_start, starts), None)) is None:
            return None
        toward_onset = -1 if first.unstable_modes else 1
        sides = [toward_onset] if self.one_way else [-1, 1]
        found: list[Crossing] = []
        visited: list[Point] = []
        for side in sides:
            points = self.follow(system, first, side, WIDEST_STEP, ROUGH)
            # Going down from an unstable start, skip narrow windows of stability.
            if not (self.one_way and first.unstable_modes):
                points = continuation.with_extrema(system, points)
            points, again = tee(points)
            found += islice(filter(self._is_threshold, continuation.crossings(system, points)), 1)
            if not found:
                visited += (point for point in again if np.isfinite(point.instability[0]))
        if found:
            return min(found, key=self._distance_from_start)
        miss = min(visited, key=lambda point: abs(point.instability[0]), default=None)
        return miss and continuation.corrected(system, miss.place)

    def search_near(self, vector: np.ndarray, known: Crossing | None) -> Crossing | Point | None:
        """`search`, but quick if Newton's method finds a threshold like a `known` one.

        That may pass a nearer window of cycles, so a cheap search in one way is made in full.
        """
        if known and (self.steps or not self.one_way):
            found = crossing_near(self.system(vector), known.point.place, known.exponent)
            is_like = found and self._is_threshold(found) and found.rises == known.rises
            low, high = self.axis.bounds
            if found and is_like and low <= found.point.place[-1] <= high:
                return found
        return self.search(vector)

    def instability(self, vector: np.ndarray, coordinate: float) -> tuple[float, np.ndarray]:
        """That of the solution near the start's states, and its gradient. NaN without one."""
        return instability(self.point_at(self.system(vector), coordinate), len(vector))


def instability(point: Point | None, size: int) -> tuple[float, np.ndarray]:
    """That of an equilibrium or orbit, and its gradient by `size` parameters. NaN without one."""
    if point is None or np.isnan(point.instability[0]):
        return np.nan, np.zeros(size)
    level, slopes = point.instability
    return level, point.total_slopes(slopes)[1:]
