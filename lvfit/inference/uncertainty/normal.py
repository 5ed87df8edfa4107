"""The normal approximation about an optimum, with the sandwich estimate (White 1982)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from lvfit.inference.optimise.objective import MANY_OBSERVATIONS
from lvfit.inference.optimise.search import Optimum
from lvfit.numerics.minimise import inverse_root

ENOUGH_CLUSTERS = 6  # Degrees of freedom. A noisier sandwich may only widen an interval.
FEW_CLUSTERS = 16  # Fewer give a noisy variance, so long ones are also cut into blocks.
BLOCKS = 48
ONE_CLUSTER = 0.25  # Degrees of freedom below which a sandwich is one outlier, not a variance.
ENOUGH_OBSERVATIONS = 200  # Fewer cannot tell counting error from noise, nor narrow by a sandwich.


def _between(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The variance of the scores' total, from their sums by label, and its degrees of freedom."""
    share = np.bincount(labels, scores**2) + 1e-300
    share /= share.sum()
    variance = (np.bincount(labels, scores) ** 2 / (1 - np.minimum(share, 0.75))).sum()
    return float(variance), float(1 / (share @ share) - 1)


@dataclass(frozen=True)
class NormalApproximation:
    """With `robust` off, the likelihood is taken at its word."""

    optimum: Optimum
    robust: bool = True

    @cached_property
    def inverse_hessian(self) -> np.ndarray:
        root = inverse_root(self.optimum.hessian, 1e-4)
        return root @ root.T

    @cached_property
    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        return self.optimum.objective.scores(self.optimum.point)

    @cached_property
    def prior_curvature(self) -> np.ndarray:
        return self.optimum.objective.prior_curvature(self.optimum.point)

    @property
    def _is_latent(self) -> np.ndarray:
        return self.optimum.objective.is_latent

    @cached_property
    def effective_unknowns(self) -> float:
        """The trace of the hat matrix: a penalty makes its parameters count for less than one."""
        shares = (self.inverse_hessian * self.prior_curvature).sum(axis=1)[~self._is_latent]
        penalised = sum(u.penalised and not u.latent for u in self.optimum.objective.free)
        return len(shares) - float(np.clip(shares.sum(), 0, penalised))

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
        prior = direction @ self.prior_curvature @ direction
        total = variance + prior + 1e-300
        freedom *= min(total / (variance + 1e-300), 1e3) ** 2
        # Regular data can narrow only their own share of an interval, however the Hessian bends.
        return float(max(total, prior / total)), float(freedom)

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
        may_vanish = self.optimum.objective.may_vanish
        shares = gradient * direction / (gradient @ direction)
        matters = shares > 0.3
        is_near_zero = may_vanish & matters & (self.optimum.point < np.abs(direction))
        is_loose = (~may_vanish | matters) & (np.abs(direction) >= 0.5) & ~self._is_latent
        return not (is_near_zero | is_loose).any()

    @cached_property
    def overall_inflation(self) -> float:
        axes = np.eye(len(self.optimum.point))[~self._is_latent]
        pairs = [(self._direction(axis, True), axis) for axis in axes]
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
        plenty &= not self._is_latent.any()  # A label's deviation absorbs much of its score.
        if freedom < ONE_CLUSTER or not self._is_regular(direction, gradient):
            inflation, plenty = self.overall_inflation, False
        if plenty:
            return float(stdtrit(freedom, 0.975) * np.sqrt(max(inflation, 0.1)))
        # A sandwich from little data runs low, so here it may only widen an interval.
        freedom = max(objective.observations - self.effective_unknowns, 1)
        shrinkage = objective.observations / freedom  # Fitted variances run low by this factor.
        widening = max(inflation, shrinkage) * objective.widening(direction)
        return float(stdtrit(freedom, 0.975) * np.sqrt(widening))

    def wald_reach(self, gradients: np.ndarray) -> np.ndarray:
        """Half of Wald's interval for each row, with the cut-off of the middle one."""
        middle = gradients[len(gradients) // 2]
        critical = self.critical_root(middle) if middle.any() else float(ndtri(0.975))
        return critical * np.sqrt(((gradients @ self._local_covariance) * gradients).sum(axis=1))

    def steps(self, count: int, spread: float, seed: int | np.random.Generator) -> np.ndarray:
        """Normal ones from the optimum, with no coordinate's deviation much above 1."""
        root = inverse_root(self.optimum.hessian, 1.0)
        return spread * np.random.default_rng(seed).normal(size=(count, len(root))) @ root.T

    def draws(
        self, count: int, spread: float = 1.0, seed: int | np.random.Generator = 0
    ) -> np.ndarray:
        """Points from the normal approximation."""
        return self.optimum.objective.stepped(self.optimum.point, self.steps(count, spread, seed))
