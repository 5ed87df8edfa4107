"""The profile of a function along any quantity: its least value where the quantity is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lvfit.numerics.minimise import Expansion, Minimum, Problem, Status, minimise

Quantity = Callable[[np.ndarray], tuple[float, np.ndarray]]  # Its value and gradient at a point.
STIFFNESS = 25  # Of the penalty, over the expected slope per width.
STEEPEST_POWER = 20
MOST_EVALUATIONS = 50  # For one point.
MOST_POINTS = 30
MOST_STALLS = 2
MOST_GROWTH = 4  # Of the distance, from one point to the next, until the crossing is bracketed.
NARROW = 0.01  # A bracket of this share of its distance is as good as a point.
STALLED_GAIN = 0.1  # A search that ends with more than this in prospect has not found the profile.
# A point replaces the minimum if it is lower by this share of the level. A smaller fall only makes
# the interval a little too wide.
LOWER_MINIMUM = 0.1
CONCAVE = 0.5  # A profile is so where its `ProfilePoint.power` is below this.
RETRACED = np.array([0.1, 0.25, 0.5, 1.0, 2.0])  # Times the distance of its end.
FARTHEST = 14.0  # In any coordinate. A profile that wanders farther counts as open.


class Outcome(Enum):
    """How the search for a crossing ended. Only the first rules anything out."""

    CROSSED = auto()
    OPEN = auto()  # The profile stays below the level as far as the limit.
    STALLED = auto()  # It could not be followed.
    LOWER_MINIMUM = auto()  # It fell below the supposed minimum.
    OUT_OF_TIME = auto()


class Crossing(NamedTuple):
    """Where the search for a crossing ended.

    Attributes:
        outcome: Why it ended.
        point: The last that it reached.
        evaluations: Those of the function.
        value: The quantity's, where the profile crosses the level.
    """

    outcome: Outcome
    point: np.ndarray
    evaluations: int
    value: float | None = None


class ProfilePoint(NamedTuple):
    """A point of a profile.

    Attributes:
        distance: That of the quantity from its value at the minimum, outward.
        root: The square root of the deviance, which is twice the rise above the minimum.
        slope: The function's derivative by the distance, which is Lagrange's multiplier.
        search: The minimisation that found it.
    """

    distance: float
    root: float
    slope: float
    search: Minimum

    @property
    def is_stalled(self) -> bool:
        return not (self.search.converged or self.search.is_within(STALLED_GAIN))

    @property
    def power(self) -> float:
        """That of the distance, which the root follows here. It is 1 for a quadratic."""
        return float(np.nan_to_num(self.slope * self.distance / max(self.root**2, 1e-12), nan=1))

    def distance_to(self, root: float) -> float:
        """Where the profile has this root, by Newton's method in the logs of both."""
        return self.distance * (root / max(self.root, 1e-6)) ** (1 / np.clip(self.power, 0.3, 5))


class Aim(NamedTuple):
    """Where a search is to land, and what it should expect there.

    Attributes:
        distance: That of the quantity from its value at the minimum, outward.
        width: It lands within a small share of this, if the profile is about as expected.
        root: The expected root deviance.
        power: The expected `ProfilePoint.power`.
    """

    distance: float
    width: float
    root: float
    power: float = 1.0


class _Bracket(NamedTuple):
    """The farthest distance known to be inside the level, and the nearest that seems outside."""

    inner: float
    outer: float

    @property
    def is_narrow(self) -> bool:
        return self.inner > (1 - NARROW) * self.outer

    def narrowed(self, latest: ProfilePoint, aim: Aim) -> "_Bracket":
        if not latest.root < aim.root:
            has_landed = self.inner < latest.distance < aim.distance
            return _Bracket(self.inner, latest.distance if has_landed else aim.distance)
        is_refuted = max(aim.distance, latest.distance) >= self.outer
        return _Bracket(max(self.inner, latest.distance), np.inf if is_refuted else self.outer)

    def next_aim(self, latest: ProfilePoint, last: Aim, limit: float) -> Aim:
        """Newton's proposal if it is within the bracket, and else the middle.

        The outer end is tried again if the bracket is narrow, or if a point that is near it and
        inside does not lead up to it.
        """
        distance = np.nan_to_num(latest.distance_to(last.root))
        gap = self.outer - self.inner
        is_doubtful = latest.root < last.root and gap < min(self.outer / 4, distance - self.outer)
        if self.outer == np.inf:
            least = max((1 + NARROW) * self.inner, last.distance / 2)
            distance = np.clip(distance, least, MOST_GROWTH * last.distance)
        elif self.is_narrow or is_doubtful:
            distance = self.outer
        elif not self.inner + gap / 20 < distance < self.outer - gap / 20:
            distance = self.inner + gap / 2
        distance = float(min(distance, limit))
        power = float(np.clip(latest.power, 1, STEEPEST_POWER))
        return Aim(distance, min(distance, 3 * gap), last.root, power)


@dataclass(frozen=True)
class Profile:
    """One side of a profile, followed by a quadratic penalty with an estimated multiplier.

    Wherever a penalised minimum lands, it is an exact point of the profile, with a known slope
    (Nocedal and Wright 2006, Numerical Optimization, chapter 17).

    Attributes:
        problem: The function and its bounds.
        best: Its minimum.
        at_best: Its expansion there.
        quantity: A function of the point, with its gradient. It is NaN where it is undefined.
        side: 1 to raise the quantity, or -1 to lower it.
        correction: The Hessian at `best` less the problem's curvature there, if it is known.
        other_starts: From a point to others, from which a search may find a lower minimum.
        rivals: Other local minima and their values. Those below a level are within its crossing.
        precision: The error allowed in a crossing, as a share of its root deviance.
        retraces: Whether to look for other branches where the profile is concave.
    """

    problem: Problem
    best: np.ndarray
    at_best: Expansion
    quantity: Quantity
    side: int
    correction: np.ndarray | None = None
    other_starts: Callable[[np.ndarray], list[np.ndarray]] = lambda _: []
    rivals: Sequence[tuple[np.ndarray, float]] = ()
    precision: float = 0.002
    retraces: bool = True
    _expansions: dict[bytes, Expansion] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self._expansions[self.best.tobytes()] = self.at_best

    @cached_property
    def _centre(self) -> float:
        return self.quantity(self.best)[0]

    def _expand(self, point: np.ndarray) -> Expansion:
        """Each search starts where an earlier one ended."""
        if (key := point.tobytes()) not in self._expansions:
            self._expansions[key] = self.problem.expand(point)
        return self._expansions[key]

    def _extrapolate(self, known: np.ndarray, point: np.ndarray) -> Expansion:
        """The value is that of the tangent, which a convex function lies above."""
        value, gradient, curvature = self._expand(known)
        step = point - known
        return Expansion(value + gradient @ step, gradient + curvature @ step, curvature)

    def _distance(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.quantity(point)
        return self.side * (value - self._centre), self.side * gradient

    def solve(self, start: np.ndarray, aim: Aim) -> ProfilePoint:
        """The point of the profile that a search from `start` reaches."""
        expected_slope = aim.power * aim.root**2 / aim.distance
        weight = STIFFNESS * expected_slope / aim.width
        target = aim.distance + expected_slope / weight

        def penalised(point: np.ndarray, expand: Callable[[np.ndarray], Expansion]) -> Expansion:
            reached, normal = self._distance(point)
            if not np.isfinite(reached + normal.sum()):
                return Expansion(np.inf, normal, np.empty(0))
            value, gradient, curvature = expand(point)
            pull = weight * (reached - target)
            return Expansion(
                value + pull**2 / weight / 2,
                gradient + pull * normal,
                curvature + weight * np.outer(normal, normal),
            )

        # Many steps fail because the quantity bends or jumps, and it costs less than the function.
        problem = replace(
            self.problem,
            expand=lambda point: penalised(point, self._expand),
            preview=lambda known, point: penalised(point, partial(self._extrapolate, known)),
        )
        tolerance = self.precision * aim.root**2
        found = minimise(problem, start, tolerance, MOST_EVALUATIONS, self.correction)
        reached, normal = self._distance(found.point)
        value = found.value
        if found.converged:  # The step that was not worth taking is still worth allowing for.
            reached += normal @ found.next_step
            value -= found.next_gain
        slope = weight * (target - reached)
        rise = value - slope**2 / weight / 2 - self.at_best.value
        return ProfilePoint(reached, np.sign(rise) * np.sqrt(abs(2 * rise)), slope, found)

    def _verified(self, found: ProfilePoint, aim: Aim) -> ProfilePoint:
        """The lowest of this point and those that other starts lead to."""
        others = [self.solve(start, aim) for start in self.other_starts(found.search.point)]
        return min([found, *others], key=lambda one: one.search.value)

    def _inside_beyond(self, end: ProfilePoint, root: float, limit: float) -> ProfilePoint | None:
        """A concave profile may have several branches, so go out again, in one step and in many.

        Returns a point that is beyond the end, and yet within the level.
        """
        if not self.retraces or end.power >= CONCAVE:
            return None
        distances = np.unique(np.minimum(RETRACED * end.distance, limit))
        beyond = (1 + NARROW) * end.distance
        found = chain(self.points(distances[-1:], root), self.points(distances, root))
        return next((one for one in found if one.distance > beyond and one.root < root), None)

    def _early_outcome(self, latest: ProfilePoint, root: float) -> Outcome | None:
        if latest.search.status is Status.OUT_OF_TIME:
            return Outcome.OUT_OF_TIME
        fall = self.at_best.value - self._expand(latest.search.point).value
        if fall > LOWER_MINIMUM * root**2 / 2:
            return Outcome.LOWER_MINIMUM
        return None

    def _farthest_inside(self, root: float) -> np.ndarray:
        level = self.at_best.value + root**2 / 2
        inside = [self.best, *(point for point, value in self.rivals if value < level)]
        return max(inside, key=lambda point: np.nan_to_num(self._distance(point)[0]))

    def crossing(self, root: float, guess: float, limit: float, most_evaluations: int) -> Crossing:
        """Where the profile last rises to a level, by Newton's method within a bracket.

        A point below the level is certainly inside. One above it may be a poorer local minimum,
        so every search starts from inside, and an end is verified from other starts.

        Args:
            root: The level, as the square root of a deviance.
            guess: The distance at which to look first.
            limit: The distance beyond which the profile counts as open.
            most_evaluations: No further point is begun after these.
        """
        inside = self._farthest_inside(root)
        bracket = _Bracket(self._distance(inside)[0], np.inf)
        first = min(max(guess, 1.2 * bracket.inner), limit)
        aim = Aim(first, first, root)
        stalls = 0
        for _ in range(MOST_POINTS):
            latest = self.solve(inside, aim)
            is_retry = aim.distance >= bracket.outer
            if self._is_close(latest, root) or is_retry and latest.root > root:
                latest = self._verified(latest, aim)
            point = latest.search.point
            if outcome := self._early_outcome(latest, root):
                return self._ended(outcome, point)

            end = latest.distance_to(root)
            if self._is_close(latest, root) and bracket.inner * (1 - NARROW) < end < limit:
                if not (beyond := self._inside_beyond(latest, root, limit)):
                    return self._ended(Outcome.CROSSED, point, end)
                latest = beyond
                aim = aim._replace(distance=beyond.distance)
                point = latest.search.point
            if latest.root < root:
                has_wandered = np.abs(point - self.best).max() > FARTHEST
                is_open = has_wandered and bracket.outer == np.inf
                if is_open or max(aim.distance, latest.distance) >= limit:
                    return self._ended(Outcome.OPEN, point)
                if latest.distance > bracket.inner:
                    inside = point
            elif is_retry and bracket.is_narrow:  # The profile jumps over the level here.
                if latest.is_stalled:
                    break
                return self._ended(Outcome.CROSSED, point, bracket.outer)
            stalls += latest.is_stalled
            if len(self._expansions) > most_evaluations or stalls > MOST_STALLS:
                break
            bracket = bracket.narrowed(latest, aim)
            aim = bracket.next_aim(latest, aim, limit)
        return self._ended(Outcome.STALLED, inside)

    def _is_close(self, latest: ProfilePoint, root: float) -> bool:
        """Whether one more step of Newton's method would be precise enough."""
        miss = abs(latest.root / root - 1) / np.clip(latest.power, 0.3, 1)  # Flat is less sure.
        return miss < np.sqrt(self.precision) and not latest.is_stalled

    def _ended(self, outcome: Outcome, point: np.ndarray, distance: Any = None) -> Crossing:
        value = None if distance is None else self._centre + self.side * distance
        return Crossing(outcome, point, len(self._expansions), value)

    def points(self, distances: np.ndarray, root: float) -> Iterator[ProfilePoint]:
        """Near each of these rising distances in turn, until a search stalls.

        `root` is the root deviance that is of most interest.
        """
        start = self.best
        for distance, width in zip(distances, np.diff(distances, prepend=0), strict=True):
            latest = self.solve(start, Aim(distance, width, root))
            if latest.is_stalled:
                return
            start = latest.search.point
            yield latest
