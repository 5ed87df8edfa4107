"""A negative log-likelihood as a function of free coordinates, with its derivatives."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from lvfit.core.devices import cpu
from lvfit.core.machine import cores
from lvfit.core.progress import heartbeat
from lvfit.inference.optimise.terms import BATCH, Term
from lvfit.inference.optimise.unknowns import Transform, Unknown

FARTHEST = 30.0
MOST_PATIENCE = 16.0  # A factor on the integrator's limit of steps.
MANY_OBSERVATIONS = 1000
MOST_SCORES = 20_000
WORTH_THREADS = 4000  # Rows times parameter sets or derivatives.


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


class Slope(NamedTuple):
    """`information()` stands in for the Hessian: the outer product of the rows' scores.

    It includes the curvature of any penalties.
    """

    value: float
    gradient: np.ndarray
    information: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Objective:
    """`observations` counts the data values. `settings` go to every term."""

    terms: Sequence[Term]
    unknowns: Sequence[Unknown]
    observations: int
    fixed: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, float] = field(default_factory=lambda: {"stride": 1.0, "patience": 1.0})
    device: Any = field(default_factory=cpu)
    pool: Any = None  # Where several optimisations share their batches.

    @cached_property
    def free(self) -> list[Unknown]:
        return [unknown for unknown in self.unknowns if unknown.name not in self.fixed]

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.free)

    @property
    def reflected(self) -> np.ndarray:
        return self.transform.reflected

    @cached_property
    def _places(self) -> dict[str, int]:
        """In a vector of the free parameters and then the fixed ones."""
        names = [*(unknown.name for unknown in self.free), *self.fixed]
        return {name: index for index, name in enumerate(names)}

    @cached_property
    def _known_places(self) -> dict[tuple[str, ...], np.ndarray]:
        return {}

    def places(self, names: Sequence[str]) -> np.ndarray:
        """Callers must not change the result."""
        if (key := tuple(names)) not in self._known_places:
            self._known_places[key] = np.array([self._places[name] for name in key], int)
        return self._known_places[key]

    def vector(self, points: np.ndarray) -> np.ndarray:
        vector, free = np.empty((*points.shape[:-1], len(self._places))), len(self.free)
        vector[..., :free], vector[..., free:] = (
            self.transform.values(points),
            [*self.fixed.values()],
        )
        return vector

    def by_coordinates(
        self, point: np.ndarray, names: Sequence[str], derivatives: Any
    ) -> np.ndarray:
        """The chain rule, along the first axis, for derivatives by the named parameters."""
        places, found = self.places(names), np.zeros((len(point), *derivatives.shape[1:]))
        is_free = places < len(point)
        with np.errstate(invalid="ignore", over="ignore"):
            found[places[is_free]] = derivatives[is_free]
            return (found.T * self.transform.derivatives(point)).T

    @cached_property
    def detailed_terms(self) -> list[Term]:
        """Those of the data, row by row."""
        terms = (term for term in self.terms if not term.is_penalty)
        return [
            replace(one, fixed=term.fixed)
            for term in terms
            for one in (term.detail() if term.detail else [term])
        ]

    def part(self, *, penalties: bool) -> "Objective":
        return replace(self, terms=[term for term in self.terms if term.is_penalty == penalties])

    def with_settings(self, **settings: float) -> "Objective":
        return replace(self, settings={**self.settings, **settings})

    def fixing(self, values: Mapping[str, float]) -> "Objective":
        return replace(self, fixed={**self.fixed, **values})

    def values(self, points: np.ndarray) -> dict[str, Any]:
        """Every parameter at a point, or at each row of an array of points."""
        vector = self.vector(points).T
        return {unknown.name: vector[self._places[unknown.name]] for unknown in self.unknowns}

    def point(self, values: Mapping[str, float], inside: float = 0.0) -> np.ndarray:
        """The coordinates of `values`, typical where not given, and at least `inside` any limit."""
        point = np.array(
            [
                u.coordinate(values[u.name]) if u.name in values else 1.0 * u.reflected
                for u in self.free
            ]
        )
        return np.where(self.reflected, np.maximum(point, inside), point).clip(-FARTHEST, FARTHEST)

    def _call(self, how: Callable[..., np.ndarray], term: Term, vectors: np.ndarray) -> np.ndarray:
        vectors, settings = vectors[:, self.places(term.names)], dict(self.settings)
        if self.pool is not None:
            rows = self.pool.call(how, term, vectors, settings)
        else:
            rows = how(term, vectors, settings, self.device, self.device.platform != "cpu")
        if term.weights is None:
            return rows
        with np.errstate(invalid="ignore"):
            return rows * term.weights

    def _map(self, work: Callable[[Any], Any], jobs: Sequence[Any], size: int) -> list[Any]:
        heartbeat()
        is_large = len(jobs) > 1 and size * sum(term.rows for term in self.terms) > WORTH_THREADS
        threaded = is_large and self.pool is None and self.device.platform == "cpu"
        return list((_threads().map if threaded else map)(work, jobs))

    def _is_allowed(self, points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        is_in_range = vectors[..., : len(self.free)] <= self.transform.highest
        return (is_in_range & (np.abs(points) <= FARTHEST)).all(axis=-1)

    def pointwise(self, point: np.ndarray) -> np.ndarray:
        vectors = self.vector(point[None])
        return np.concatenate([self._call(Term.evaluate, term, vectors)[0] for term in self.terms])

    def at(self, points: np.ndarray) -> np.ndarray:
        """The objective at each row of `points`. Infinite wherever it cannot be computed."""
        vectors, size = self.vector(points), BATCH if self.device.platform == "cpu" else len(points)
        jobs = [
            (term, slice(at, at + size))
            for term in self.terms
            for at in range(0, len(points), size)
        ]

        def total(job: tuple[Term, slice]) -> np.ndarray:
            with np.errstate(invalid="ignore", over="ignore"):
                return (
                    self._call(Term.evaluate, job[0], vectors[job[1]]).sum(axis=1) + job[0].constant
                )

        totals = np.concatenate(self._map(total, jobs, len(points))).reshape(len(self.terms), -1)
        with np.errstate(invalid="ignore"):
            found = totals.sum(axis=0)
        return np.where(np.isfinite(found) & self._is_allowed(points, vectors), -found, np.inf)

    def value(self, point: np.ndarray) -> float:
        return float(self.at(point[None])[0])

    def _scores(self, term: Term, vector: np.ndarray) -> np.ndarray:
        return self._call(Term.scores, term, vector[None])[0]

    def _derivatives(
        self, term: Term, point: np.ndarray, vector: np.ndarray
    ) -> tuple[float, np.ndarray, Any]:
        """A term's total and gradient, with its rows' scores if forward mode gave them."""
        if term.suits_reverse_mode:
            values = vector[self.places(term.names)]
            totals, rows = term.gradient(values, dict(self.settings), self.device), None
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                totals = (rows := self._scores(term, vector)).sum(axis=1)
        return totals[0] + term.constant, self.by_coordinates(point, term.varying, totals[1:]), rows

    def slope(self, point: np.ndarray) -> Slope:
        vector = self.vector(point)
        found = self._map(lambda one: self._derivatives(one, point, vector), self.terms, len(point))
        with np.errstate(invalid="ignore", over="ignore"):
            value = -sum(total for total, _, _ in found)
            gradient = -sum((gradient for _, gradient, _ in found), np.zeros(len(point)))
            is_sound = np.isfinite(value + gradient @ gradient) and self._is_allowed(point, vector)

        def information() -> np.ndarray:
            total = self.penalty_curvature(point)
            for term, (_, _, rows) in zip(self.terms, found, strict=True):
                if not term.is_penalty:
                    scores = (self._scores(term, vector) if rows is None else rows)[1:]
                    with np.errstate(invalid="ignore", over="ignore"):
                        half = self.by_coordinates(point, term.varying, scores @ scores.T)
                    total += self.by_coordinates(point, term.varying, half.T)
            return np.nan_to_num(total, posinf=1e100, neginf=-1e100)

        return Slope(value if is_sound else np.inf, gradient, information)

    def scores(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score of every row of the data, and its cluster, numbered from zero.

        Where rows are very many, neighbours in a cluster are summed to save memory.
        """
        together = -(-sum(term.rows for term in self.detailed_terms) // MOST_SCORES)
        vector = self.vector(point)

        def of_term(term: Term) -> tuple[np.ndarray, np.ndarray]:
            is_first = (np.arange(term.rows) % together == 0) | (
                np.diff(term.clusters, prepend=0) != 0
            )
            rows = np.add.reduceat(self._scores(term, vector)[1:], np.flatnonzero(is_first), axis=1)
            return self.by_coordinates(point, term.varying, rows).T, term.clusters[is_first]

        scores, clusters = zip(*self._map(of_term, self.detailed_terms, len(point)), strict=True)
        return np.concatenate(scores), np.unique(np.concatenate(clusters), return_inverse=True)[1]

    def _gradient(self, point: np.ndarray) -> np.ndarray:
        vector = self.vector(point)
        return -np.sum([self._derivatives(term, point, vector)[1] for term in self.terms], axis=0)

    def penalty_curvature(self, point: np.ndarray) -> np.ndarray:
        penalties, curvature = self.part(penalties=True), np.zeros((len(point),) * 2)
        places = [index for index, unknown in enumerate(self.free) if unknown.penalised]
        if penalties.terms and places:
            here, steps = penalties._gradient(point), 1e-5 * np.eye(len(point))[places]
            curvature[places] = [(penalties._gradient(point + s) - here) / 1e-5 for s in steps]
        return np.nan_to_num(curvature + curvature.T) / 2

    def hessian(self, point: np.ndarray, information: np.ndarray) -> np.ndarray:
        """From exact gradients a small part of a standard error away.

        Second derivatives of the filter would take far longer to compile than these take to run.
        With many data the likelihood is so nearly quadratic that one side of the point will do,
        along the principal axes.
        """
        size, is_one_sided = len(point), self.observations >= MANY_OBSERVATIONS
        curvatures, axes = (
            np.linalg.eigh(information) if is_one_sided else (np.diag(information), np.eye(size))
        )
        part = 0.002 if is_one_sided else 0.02
        lengths = part * np.minimum(1 / np.sqrt(np.abs(curvatures) + 1e-12), 0.1)
        steps = axes.T * lengths[:, None]
        ends = [*(point + steps), *([point] if is_one_sided else point - steps)]
        with np.errstate(invalid="ignore"):
            gradients = np.reshape(self._map(self._gradient, ends, size**2), (len(ends), size))
            rises = (gradients[:size] - gradients[size:]) / (1 if is_one_sided else 2)
            hessian = axes @ (rises / lengths[:, None])
        return (hessian + hessian.T) / 2 if np.isfinite(hessian).all() else information
