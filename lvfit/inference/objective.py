"""A negative log-likelihood as a function of free coordinates, with its derivatives.

Derivatives are finite differences. On these small scalar loops XLA's own derivatives run no
faster and take ten times as long to compile.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from lvfit.core.devices import cpu
from lvfit.core.machine import cores
from lvfit.core.progress import heartbeat
from lvfit.inference.terms import BATCH, Term
from lvfit.inference.unknowns import Unknown

NUDGE = 2e-8  # About the square root of the rounding error.
FARTHEST = 30.0
WORTH_THREADS = 4000  # Rows times parameter sets.


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores())


class Slope(NamedTuple):
    value: float
    gradient: np.ndarray
    information: np.ndarray  # The outer product of the rows' scores: a stand-in for the Hessian.


@dataclass(frozen=True)
class Objective:
    """`observations` counts the data values. `settings` go to every term."""

    terms: Sequence[Term]
    unknowns: Sequence[Unknown]
    observations: int
    fixed: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, float] = field(default_factory=lambda: {"stride": 1.0})
    device: Any = field(default_factory=cpu)
    pool: Any = None  # Where several optimisations share their batches.

    @cached_property
    def free(self) -> list[Unknown]:
        return [unknown for unknown in self.unknowns if unknown.name not in self.fixed]

    @cached_property
    def folded(self) -> np.ndarray:
        return np.array([unknown.folded for unknown in self.free], bool)

    @cached_property
    def detailed_terms(self) -> list[Term]:
        return [one for term in self.terms for one in (term.detail() if term.detail else [term])]

    def with_settings(self, **settings: float) -> "Objective":
        return replace(self, settings={**self.settings, **settings})

    def fixing(self, values: Mapping[str, float]) -> "Objective":
        return replace(self, fixed={**self.fixed, **values})

    def values(self, points: np.ndarray) -> dict[str, Any]:
        """Every parameter at a point, or at each row of an array of points."""
        with np.errstate(divide="ignore", over="ignore"):
            free = {own.name: own.value(points[..., i]) for i, own in enumerate(self.free)}
        fixed = {name: np.full(points.shape[:-1], value) for name, value in self.fixed.items()}
        return {own.name: (free | fixed)[own.name][()] for own in self.unknowns}

    def point(self, values: Mapping[str, float], inside: float = 0.0) -> np.ndarray:
        """The coordinates of `values`, typical where not given, and at least `inside` any limit."""
        point = np.array(
            [own.coordinate(values.get(own.name, own.value(1.0 * own.folded))) for own in self.free]
        )
        return np.where(self.folded, np.maximum(point, inside), point).clip(-FARTHEST, FARTHEST)

    def _rows(
        self, points: np.ndarray, terms: Sequence[Term]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each term, its rows at the distinct values that it sees, and which is whose."""
        heartbeat()
        values, jobs, owners = self.values(points), [], []
        wide = self.pool is not None or self.device.platform != "cpu"
        threaded = not wide and len(points) * sum(term.rows for term in terms) > WORTH_THREADS
        for index, term in enumerate(terms):
            own, whose = np.stack([values[name] for name in term.names], 1), np.arange(len(points))
            if len(points) > 1 and not {unknown.name for unknown in self.free} <= set(term.names):
                own, whose = np.unique(own, axis=0, return_inverse=True)
            owners.append(whose.ravel())
            size = min(BATCH, -(-len(own) // cores())) if threaded else len(own) if wide else BATCH
            jobs += [(index, own[at : at + size]) for at in range(0, len(own), size)]
        summed = len(points) > 2 * len(self.free) + 1  # Only scores need the rows themselves.

        def run(job: tuple[int, np.ndarray]) -> np.ndarray:
            term, settings = terms[job[0]], dict(self.settings)
            if self.pool is not None:
                rows = self.pool.evaluate(term, job[1], settings)
            else:
                rows = (term.evaluate_wide if wide else term.evaluate)(
                    job[1], settings, self.device
                )
            with np.errstate(invalid="ignore"):
                rows = rows if term.weights is None else rows * term.weights
                return rows.sum(axis=1, keepdims=True) if summed else rows

        results: list[list[np.ndarray]] = [[] for _ in terms]
        for job, rows in zip(jobs, (_threads().map if threaded else map)(run, jobs), strict=True):
            results[job[0]].append(rows)
        return [
            (np.concatenate(parts), whose) for parts, whose in zip(results, owners, strict=True)
        ]

    def pointwise(self, point: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[0] for rows, _ in self._rows(point[None], self.terms)])

    def at(self, points: np.ndarray) -> np.ndarray:
        """The objective at each row of `points`. Infinite wherever it cannot be computed."""
        with np.errstate(invalid="ignore"):
            total = sum(rows.sum(axis=1)[whose] for rows, whose in self._rows(points, self.terms))
        total = total + sum(term.constant for term in self.terms)
        allowed = np.isfinite(total) & (np.abs(points) <= FARTHEST).all(axis=1)
        for index, own in enumerate(self.free):
            if own.highest < np.inf:
                allowed &= own.value(points[:, index]) <= own.highest
        return np.where(allowed, -total, np.inf)

    def value(self, point: np.ndarray) -> float:
        return float(self.at(point[None])[0])

    def _scores(
        self, point: np.ndarray, terms: Sequence[Term]
    ) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """For each term: its total, the coordinates that it depends on, and its rows' scores."""
        points = point + NUDGE * np.eye(len(point) + 1, len(point), -1)
        found = []
        with np.errstate(invalid="ignore"):
            for rows, whose in self._rows(points, terms):
                moved = np.flatnonzero(whose[1:] != whose[0])
                scores = (rows[whose[1:][moved]] - rows[whose[0]]) / NUDGE
                found.append((rows[whose[0]].sum(), moved, scores))
        return found

    def slope(self, point: np.ndarray) -> Slope:
        value = -sum(term.constant for term in self.terms)
        gradient, information = np.zeros(len(point)), np.zeros((len(point),) * 2)
        with np.errstate(invalid="ignore", over="ignore"):
            for total, moved, scores in self._scores(point, self.terms):
                value -= total
                gradient[moved] -= scores.sum(axis=1)
                information[np.ix_(moved, moved)] += np.einsum("ir,jr->ij", scores, scores)
        sound = np.isfinite(value) and np.isfinite(information).all()
        return Slope(value if sound else np.inf, gradient, information)

    def scores(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score of every row of the data, and its cluster, numbered from zero."""
        terms, blocks = self.detailed_terms, []
        for term, (_, moved, scores) in zip(terms, self._scores(point, terms), strict=True):
            blocks.append(np.zeros((term.rows, len(point))))
            blocks[-1][:, moved] = scores.T
        clusters = np.concatenate([term.clusters for term in terms])
        return np.concatenate(blocks), np.unique(clusters, return_inverse=True)[1]

    def hessian(self, point: np.ndarray, information: np.ndarray) -> np.ndarray:
        """By central differences, in steps of a small part of each coordinate's error."""
        steps = np.diag(np.minimum(0.02 / np.sqrt(np.diag(information) + 1e-12), 2e-3))
        first, second = np.triu_indices(len(point), 1)
        offsets = np.vstack([np.zeros(len(point)), steps, steps[first] + steps[second]])
        both = self.at(point + np.vstack([offsets, -offsets])).reshape(2, -1).sum(axis=0)
        with np.errstate(invalid="ignore"):
            single, paired = np.split(both[1:] - both[0], [len(point)])
            hessian = np.diag(single)
            hessian[first, second] = hessian[second, first] = (
                paired - single[first] - single[second]
            ) / 2
        hessian /= np.outer(np.diag(steps), np.diag(steps))
        return hessian if np.isfinite(hessian).all() else information
