"""From several starts to the best optimum, with the integration error checked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from lvfit.core.progress import name_stage
from lvfit.inference.optimise.lockstep import side_by_side, width_for
from lvfit.inference.optimise.objective import MOST_PATIENCE, Objective
from lvfit.numerics import lbfgs
from lvfit.numerics.minimise import FLAT, Expansion, Minimum, Status, inverse_root, minimise

Start = TypeVar("Start")
ROUGHLY = 1e-3  # Of a log-likelihood.
MOST_SADDLES = 3
FINEST_SHIFT = 5e-5  # In standard errors. Rounding hides anything less.
MOST_TO_POLISH = 50  # Evaluations.
SAME_OPTIMUM = 0.05  # A difference in log-likelihood.
ROUGHLY_SAME = 0.3  # The same, if a search has stalled.
RIVAL = 5.0  # An optimum that is no poorer than this may lie within an interval.
ELSEWHERE = 0.5  # In some coordinate.
WORTH_PATIENCE = 5.0  # Less gain than this comes of fitting noise by cycles too fast to be seen.
SHORTER = 0.7  # A factor on the stride. It cuts an error of order 4 to a quarter.
SHORTEST_STRIDE = 0.005
RACERS = 4
HEAT = 12  # Evaluations of each, after which the two best go on.


class OutOfTime(Exception):
    """The objective's deadline has passed. `best` is where a search for its optimum had got to."""

    def __init__(self, best: "Optimum | None" = None) -> None:
        self.best = best


@dataclass(frozen=True, eq=False)
class Optimum:
    """`value` is the least of `objective`, at `point`. `others` are further local optima."""

    objective: Objective
    point: np.ndarray
    value: float
    converged: bool
    others: Sequence[np.ndarray] = ()
    is_settled: bool = True  # Or else the likelihood still promises a gain that no step finds.

    @cached_property
    def expansion(self) -> Expansion:
        return self.objective.expand(self.point)

    @cached_property
    def hessian(self) -> np.ndarray:
        """That of this very point: in a curved valley, one from close by is far off."""
        if not self.converged:
            return np.eye(len(self.point))
        return self.objective.hessian(self.point, self.expansion)

    @cached_property
    def correction(self) -> np.ndarray:
        """What the information lacks of the Hessian, for a search from here."""
        is_free = ~self.objective.is_on_bound(self.point)
        return (self.hessian - self.expansion.curvature) * np.outer(is_free, is_free)

    @cached_property
    def rivals(self) -> list[tuple[np.ndarray, float]]:
        return [(point, self.objective.value(point)) for point in self.others]

    def gain_at(self, point: np.ndarray) -> float:
        """With finer steps, since far from here an apparent gain may be the integrator's error."""
        finer = _finer(self.objective, 2)
        return finer.value(self.point) - finer.value(point)

    @property
    def log_likelihood(self) -> float:
        """Without any penalty, and with finer steps than finding the optimum needs."""
        of_data = self.objective.part(penalties=False)
        found = (-_finer(of_data, factor).value(self.point) for factor in (4, 1))
        return next(filter(np.isfinite, found), -np.inf)  # Finer steps may be too many.

    @property
    def values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.objective.values(self.point).items()}


class StartCounts(NamedTuple):
    """How the starts fared."""

    tried: int = 0
    failed: int = 0
    agreed: int = 0
    others: Sequence[np.ndarray] = ()  # Where those ended that came near the best, but elsewhere.


def descend(objective: Objective, start: np.ndarray, tolerance: float = ROUGHLY) -> Minimum:
    """By Fisher scoring. With many unknowns, as a network has, L-BFGS goes most of the way."""
    if objective.has_many_unknowns:
        start = lbfgs.descend(objective.problem, objective.value_and_gradient, start, tolerance)
    return minimise(objective.problem, start, tolerance)


def _agree(one: Minimum, best: Minimum) -> bool:
    """A search that has stalled knows its optimum's value only roughly."""
    has_stalled = Status.STALLED in (one.status, best.status)
    return bool(one.value < best.value + (ROUGHLY_SAME if has_stalled else SAME_OPTIMUM))


def best_of(
    search: Callable[[Objective, Start], Minimum],
    objective: Objective,
    starts: Iterator[Start],
    agreement: int,
) -> tuple[Minimum, StartCounts]:
    """Try starts until `agreement` of them have reached the best optimum so far."""
    found: list[Minimum] = []
    while batch := list(islice(starts, width_for(objective))):
        found += side_by_side(search, objective, batch)
        best = min(found, key=lambda one: one.value)
        agreed = sum(_agree(one, best) for one in found)
        name_stage(f"start {len(found)}", -best.value)
        if agreed >= agreement or found[-1].status is Status.OUT_OF_TIME:
            break
    failed = sum(not np.isfinite(one.value) for one in found)
    near = (one.point for one in found if one.value < best.value + RIVAL)
    others = [point for point in near if np.abs(point - best.point).max(initial=0) > ELSEWHERE]
    return best, StartCounts(len(found), failed, agreed, others)


def race(objective: Objective, starts: Iterator[np.ndarray]) -> tuple[Minimum, StartCounts]:
    """For a costly likelihood: follow a few starts a short way, and then only the two best."""

    def follow(evaluations: int, objective: Objective, start: np.ndarray) -> Minimum:
        return minimise(objective.problem, start, SAME_OPTIMUM / 2, evaluations)

    heats = side_by_side(partial(follow, HEAT), objective, islice(starts, RACERS))
    leaders = (one.point for one in sorted(heats, key=lambda one: one.value)[:2])
    best, counts = best_of(partial(follow, 3 * HEAT), objective, leaders, agreement=2)
    failed = sum(not np.isfinite(one.value) for one in heats)
    return best, counts._replace(tried=len(heats), failed=failed)


def _with_enough_steps(objective: Objective, point: np.ndarray) -> Objective:
    """Raise the limit on the integrator's steps, until this point leaves some to spare."""
    while (patience := objective.settings["patience"]) < MOST_PATIENCE:
        if np.isfinite(objective.with_settings(patience=patience / 1.5).value(point)):
            break
        objective = objective.with_settings(patience=2 * patience)
    return objective


def _beyond_step_limit(objective: Objective, found: Minimum) -> tuple[Objective, Minimum]:
    """Go on from a search that has come up against the integrator's limit, while that pays."""
    while (patient := _with_enough_steps(objective, found.point)) is not objective:
        further = descend(patient, found.point)
        if not (further.converged or further.value < found.value - WORTH_PATIENCE):
            break
        objective = patient
        found = further
    return objective, found


def _shift_by_error(objective: Objective, point: np.ndarray) -> float:
    """How far halving the stride would move the optimum, in standard errors. NaN if undefined."""
    is_free = ~objective.is_on_bound(point)
    coarse = objective.expand(point)
    fine = _finer(objective, 2).expand(point)
    if not np.isfinite(coarse.value + fine.value):
        return np.nan
    whitening = inverse_root(coarse.curvature[np.ix_(is_free, is_free)], 1.0)
    return float(np.linalg.norm((fine.gradient - coarse.gradient)[is_free] @ whitening))


def _accurate(objective: Objective, point: np.ndarray) -> Objective:
    """Shorten the integrator's stride until halving it would hardly move the optimum.

    A stride whose steps pass the integrator's limit ends the search, and is not used.
    """
    best = objective
    least = shift = _shift_by_error(objective, point)
    while shift > objective.most_shift and objective.settings["stride"] > SHORTEST_STRIDE:
        stride = objective.settings["stride"] * SHORTER
        objective = _with_enough_steps(objective.with_settings(stride=stride), point)
        shift = _shift_by_error(objective, point)
        if shift < least:
            best = objective
            least = shift
    return best


def _finer(objective: Objective, factor: float) -> Objective:
    stride = objective.settings["stride"] / factor
    return objective.with_settings(stride=stride, patience=4 * MOST_PATIENCE)


def coarser(objective: Objective) -> Objective:
    """With the next longer stride, if it has been shortened. That will do until `polish`."""
    return objective.with_settings(stride=min(objective.settings["stride"] / SHORTER, 1.0))


def optimum_at(objective: Objective, values: Mapping[str, float]) -> Optimum:
    """From the values that an earlier search found."""
    point = objective.point(values)
    objective = _with_enough_steps(objective, point)
    return Optimum(objective, point, objective.value(point), True)


def polish(objective: Objective, point: np.ndarray, others: Sequence[np.ndarray] = ()) -> Optimum:
    """Converge tightly, with an accurate integrator, and leave any saddle.

    A search that does not settle is on an endless ridge or among many optima, and is left there.
    """
    for _ in range(MOST_SADDLES):
        objective, found = _beyond_step_limit(objective, descend(objective, point))
        if found.is_within(RIVAL):
            objective = _accurate(objective, found.point)
            tolerance = max(objective.most_shift / 200, FINEST_SHIFT) ** 2
            found = minimise(objective.problem, found.point, tolerance, MOST_TO_POLISH)
        if found.status is Status.OUT_OF_TIME:
            raise OutOfTime(Optimum(objective, found.point, found.value, False, (), False))
        has_ended = found.status is not Status.UNDEFINED
        optimum = Optimum(objective, found.point, found.value, has_ended, others)
        if not found.is_within(SAME_OPTIMUM):
            optimum = _by_newton(optimum) if has_ended else optimum
            if not (has_ended and _newton_gain(optimum) < SAME_OPTIMUM):
                return replace(optimum, is_settled=False)
        if (lower := _below_saddle(optimum)) is None:
            break
        point = lower
    return optimum


def _newton_gain(optimum: Optimum) -> float:
    """By the Hessian itself. Where events follow from each other, the scores understate it."""
    is_held = optimum.objective.problem.is_held(optimum.point, -optimum.expansion.gradient)
    whitened = (optimum.expansion.gradient * ~is_held) @ inverse_root(optimum.hessian, FLAT)
    return float(whitened @ whitened / 2)


def _by_newton(optimum: Optimum) -> Optimum:
    """With a new Hessian each time, for as long as the gain that it promises falls quickly."""
    most = RIVAL
    while SAME_OPTIMUM <= (gain := _newton_gain(optimum)) < most:
        optimum = _after_newton(optimum)
        most = gain / 4
    return optimum


def _after_newton(optimum: Optimum) -> Optimum:
    """Go on with the Hessian itself, where the information is a poor guide along a valley."""
    problem = optimum.objective.problem
    curvatures, axes = np.linalg.eigh(optimum.hessian)
    hessian = axes * np.abs(curvatures) @ axes.T

    def expand(point: np.ndarray) -> Expansion:
        return problem.expand(point)._replace(curvature=hessian)

    found = minimise(replace(problem, expand=expand), optimum.point, ROUGHLY, MOST_TO_POLISH)
    return replace(optimum, point=found.point, value=found.value)


def _below_saddle(optimum: Optimum) -> np.ndarray | None:
    """A better point along any direction of negative curvature, or one that the objective knows."""
    objective = optimum.objective
    curvatures, axes = np.linalg.eigh(optimum.hessian)
    if not (curvatures < -1e-6).any():
        return next(iter(objective.escapes(optimum.point)), None)
    trials = optimum.point + np.outer([-0.3, -0.03, 0.03, 0.3], axes[:, 0])
    best = min(
        trials.clip(objective.transform.lower, objective.transform.upper), key=objective.value
    )
    return best if objective.value(best) < optimum.value - ROUGHLY else None
