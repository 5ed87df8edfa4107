"""A negative log-likelihood as a function of free coordinates, with its derivatives."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from lvfit.core.devices import cpu
from lvfit.core.machine import cores
from lvfit.core.progress import heartbeat
from lvfit.inference.optimise.terms import BATCH, WORTH_THREADS, Term
from lvfit.inference.optimise.unknowns import Transform, Unknown
from lvfit.numerics.minimise import Expansion, Problem

MOST_PATIENCE = 16.0  # A factor on the integrator's limit of steps.
MANY_OBSERVATIONS = 1000
FEW_UNKNOWNS = 14
MOST_SCORES = 20_000


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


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
    most_shift: float = 0.002  # Of the optimum by the integrator's error, in standard errors.
    deadline: float = np.inf  # The `time.monotonic()` at which any search stops.

    @cached_property
    def free(self) -> list[Unknown]:
        return [unknown for unknown in self.unknowns if unknown.name not in self.fixed]

    @cached_property
    def transform(self) -> Transform:
        return Transform(self.free)

    @property
    def may_vanish(self) -> np.ndarray:
        return self.transform.may_vanish

    @property
    def problem(self) -> Problem:
        return Problem(self.expand, self.transform.lower, self.transform.upper, self.deadline)

    @property
    def has_many_unknowns(self) -> bool:
        return any(term.has_many_unknowns for term in self.terms if not term.is_penalty)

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
        vector = np.empty((*points.shape[:-1], len(self._places)))
        vector[..., : len(self.free)] = self.transform.values(points)
        vector[..., len(self.free) :] = list(self.fixed.values())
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

    def is_on_bound(self, point: np.ndarray) -> np.ndarray:
        return (point < self.transform.lower + 1e-7) | (point > self.transform.upper - 1e-7)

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
        """The coordinates of `values`, typical where not given, and at least `inside` from 0."""
        point = np.array(
            [
                u.coordinate(values[u.name]) if u.name in values else 1.0 * u.may_vanish
                for u in self.free
            ]
        )
        point = np.where(self.may_vanish, np.maximum(point, inside), point)
        return point.clip(self.transform.lower, self.transform.upper)

    def _call(self, how: Callable[..., np.ndarray], term: Term, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors[:, self.places(term.names)]
        if self.pool is not None:
            return self.pool.call(how, term, vectors, dict(self.settings))
        return how(term, vectors, dict(self.settings), self.device, self.device.platform != "cpu")

    def _map(self, work: Callable[[Any], Any], jobs: Sequence[Any], size: int) -> list[Any]:
        heartbeat()
        is_large = len(jobs) > 1 and size * sum(term.rows for term in self.terms) > WORTH_THREADS
        threaded = is_large and self.pool is None and self.device.platform == "cpu"
        return list((_threads().map if threaded else map)(work, jobs))

    def at(self, points: np.ndarray) -> np.ndarray:
        """The objective at each row of `points`. Infinite wherever it cannot be computed."""
        vectors, size = self.vector(points), BATCH if self.device.platform == "cpu" else len(points)
        jobs = [
            (term, slice(at, at + size))
            for term in self.terms
            for at in range(0, len(points), size)
        ]

        @np.errstate(invalid="ignore", over="ignore")
        def total(job: tuple[Term, slice]) -> np.ndarray:
            term, some = job
            return term.total(self._call(Term.evaluate, term, vectors[some]))

        totals = np.concatenate(self._map(total, jobs, len(points))).reshape(len(self.terms), -1)
        with np.errstate(invalid="ignore"):
            found = totals.sum(axis=0) + self._constant
        return np.where(np.isfinite(found) & self.transform.allows(points), -found, np.inf)

    def value(self, point: np.ndarray) -> float:
        return float(self.at(point[None])[0])

    @cached_property
    def _constant(self) -> float:
        return sum(term.constant for term in self.terms)

    def _scores(self, term: Term, vector: np.ndarray) -> np.ndarray:
        return self._call(Term.scores, term, vector[None])[0]

    @np.errstate(invalid="ignore", over="ignore")
    def _summed(self, point: np.ndarray, totals: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
        """The objective and its gradient, from each term's total followed by its derivatives."""
        value = -self._constant - sum(total[0] for total in totals)
        gradient = np.zeros(len(self._places))
        for term, total in zip(self.terms, totals, strict=True):
            gradient[self.places(term.varying)] -= total[1:]
        gradient = gradient[: len(point)] * self.transform.derivatives(point)
        return (value if np.isfinite(value + gradient @ gradient) else np.inf), gradient

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        vector = self.vector(point)

        @np.errstate(invalid="ignore", over="ignore")
        def totals(term: Term) -> np.ndarray:
            if not term.has_many_unknowns:
                return term.totals(self._scores(term, vector))
            return term.gradient(vector[self.places(term.names)], dict(self.settings), self.device)

        return self._summed(point, self._map(totals, self.terms, len(point)))

    def expand(self, point: np.ndarray) -> Expansion:
        """The value and gradient, and Fisher's information plus any penalties' curvature."""
        vector = self.vector(point)

        @np.errstate(invalid="ignore", over="ignore")
        def of_term(term: Term) -> tuple[np.ndarray, np.ndarray]:
            scores = self._scores(term, vector)
            return term.totals(scores), term.information(scores)

        found = self._map(of_term, self.terms, len(point))
        value, gradient = self._summed(point, [totals for totals, _ in found])
        information = np.zeros((len(vector), len(vector)))
        with np.errstate(invalid="ignore", over="ignore"):
            for term, (_, of_one) in zip(self.terms, found, strict=True):
                places = self.places(term.varying)
                information[places[:, None], places] += of_one
            stretch = self.transform.derivatives(point)
            information = information[: len(point), : len(point)] * stretch * stretch[:, None]
        if not (np.abs(information) < 1e100).all():
            value = np.inf
        return Expansion(value, gradient, information + self.usual_penalty_curvature)

    def scores(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score of every row of the data, and its cluster, numbered from zero.

        Where rows are very many, neighbours in a cluster are summed to save memory.
        """
        together = -(-sum(term.rows for term in self.detailed_terms) // MOST_SCORES)
        vector = self.vector(point)

        def of_term(term: Term) -> tuple[np.ndarray, np.ndarray]:
            is_first = np.arange(term.rows) % together == 0
            is_first |= np.diff(term.clusters, prepend=0) != 0
            scores = term.by_row(self._scores(term, vector))
            rows = np.add.reduceat(scores, np.flatnonzero(is_first), axis=1)
            return self.by_coordinates(point, term.varying, rows).T, term.clusters[is_first]

        scores, clusters = zip(*self._map(of_term, self.detailed_terms, len(point)), strict=True)
        return np.concatenate(scores), np.unique(np.concatenate(clusters), return_inverse=True)[1]

    def _gradient(self, point: np.ndarray) -> np.ndarray:
        return self.value_and_gradient(point)[1]

    def penalty_curvature(self, point: np.ndarray) -> np.ndarray:
        penalties = self.part(penalties=True)
        curvature = np.zeros((len(point), len(point)))
        places = [index for index, u in enumerate(self.free) if u.penalised and not u.latent]
        if penalties.terms and places:
            gradient = penalties._gradient(point)
            steps = 1e-5 * np.eye(len(point))[places]
            curvature[places] = [(penalties._gradient(point + s) - gradient) / 1e-5 for s in steps]
        return np.nan_to_num(curvature + curvature.T) / 2

    def prior_curvature(self, point: np.ndarray) -> np.ndarray:
        """All that the rows' scores leave out of the information."""
        return self.penalty_curvature(point)

    def widening(self, direction: np.ndarray) -> float:
        """A factor on the critical deviance, for the quantity that this unit step raises most."""
        return 1.0

    def escapes(self, point: np.ndarray) -> list[np.ndarray]:
        """Better points, to which neither the gradient nor the Hessian leads from this one."""
        return []

    def stepped(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Where each of these steps of the normal approximation leads."""
        return point + steps

    def given_latents(self) -> "Objective":
        """With any latent unknowns as parameters, and not integrated out."""
        return self

    @cached_property
    def is_latent(self) -> np.ndarray:
        return np.array([unknown.latent for unknown in self.free], bool)

    @property
    def is_of_spread(self) -> np.ndarray:
        """Which coordinates say how widely the latent unknowns vary."""
        return np.zeros(len(self.free), bool)

    @property
    def trusts_information(self) -> bool:
        """With few data for many unknowns, it is a steadier estimate than the Hessian itself."""
        return len(self.free) > FEW_UNKNOWNS and self.observations < MANY_OBSERVATIONS

    @cached_property
    def usual_penalty_curvature(self) -> np.ndarray:
        """That of a normal prior is the same everywhere. For another, a search corrects it."""
        return self.penalty_curvature(self.point({}) + 0.1)

    def hessian(self, point: np.ndarray, here: Expansion) -> np.ndarray:
        """From exact gradients a small part of a standard error away.

        Second derivatives of the filter would take far longer to compile than these take to run.
        They are taken along the information's principal axes. With many data the likelihood is so
        nearly quadratic that one side of the point will do.

        A coordinate that lies on a bound stands apart from the rest. Its slope g there raises
        the deviance to 4 as soon as a curvature of g squared would, and so counts as that.
        """
        is_free = ~self.is_on_bound(point)
        free = np.ix_(is_free, is_free)
        hessian = np.diag(np.diag(here.curvature) + here.gradient**2)
        hessian[free] = here.curvature[free]
        if self.trusts_information:
            return hessian
        curvatures, axes = np.linalg.eigh(hessian[free])
        is_one_sided = self.observations >= MANY_OBSERVATIONS
        share = 0.002 if is_one_sided else 0.02
        lengths = share * np.minimum(1 / np.sqrt(np.abs(curvatures) + 1e-12), 0.1)

        def rise(axis: int) -> np.ndarray:
            step = np.zeros(len(point))
            step[is_free] = axes[:, axis] * lengths[axis]
            # Differences must not cross zero, where the slope is mirrored.
            room = np.min(point / (np.abs(step) + 1e-300), where=self.may_vanish, initial=np.inf)
            step *= min(1, room / 2)
            behind = here.gradient if is_one_sided else self._gradient(point - step)
            span = np.linalg.norm(step) * (1 if is_one_sided else 2)
            return (self._gradient(point + step) - behind)[is_free] / span

        with np.errstate(invalid="ignore"):
            found = axes @ np.reshape([rise(axis) for axis in range(len(axes))], axes.shape)
        if np.isfinite(found).all():
            hessian[free] = (found + found.T) / 2
        return hessian
