"""Neural posterior estimation (Papamakarios and Murray 2016), with conformal intervals.

Each parameter is taken on the normal scores of its prior. There the prior is standard normal, and
an ensemble of networks gives the posterior a mean and a covariance.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, ndtri

from lvfit.core.machine import in_threads
from lvfit.core.progress import progress
from lvfit.surrogates import network
from lvfit.surrogates.posterior.census import Census
from lvfit.surrogates.posterior.summaries import summaries
from lvfit.sweeps.design import Range

Z95 = float(ndtri(0.975))
LARGEST_ERROR = 1.0  # The sd of a log count. Its prior is uniform in the root of this.
WIDTH = 64
MEMBERS = 4
EXAMPLES = 60_000  # Each data set is observed up to `MOST_COPIES` times, toward this many.
MOST_COPIES = 12
MOST_CELLS = 4e7  # Counts in all the copies.
FEWEST_SETS = 100
CALIBRATION_SETS = 1500  # Or a fifth of them all.
LEAST_SCALE = 0.7
STEPS_A_SET, RATE, DECAY = 0.5, 0.004, 0.1


def _precision_root(outputs: Any, size: int, arrays: Any) -> Any:
    """A triangular U with U'U the precision. Its rows scale together, which trains more steadily."""
    lower = outputs[..., 2 * size :].reshape(*outputs.shape[:-1], size, size)
    scales = arrays.exp(arrays.clip(outputs[..., size : 2 * size], -3, 8))
    return (np.tri(size, k=-1, dtype=np.float32) * lower + np.eye(size, dtype=np.float32)) * scales[
        ..., None, :
    ]


def _loss(outputs: Array, targets: Array) -> Array:
    size = len(targets)
    whitened = (_precision_root(outputs, size, jnp) * (targets - outputs[:size])).sum(axis=1)
    return (whitened**2).sum() / 2 - jnp.clip(outputs[size : 2 * size], -3, 8).sum()


@dataclass(frozen=True)
class Scaling:
    """Summaries with their tails drawn in, and with their strongest correlations removed."""

    centre: np.ndarray
    spread: np.ndarray
    rotation: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> "Scaling":
        sample = table[:: -(-len(table) // 5000)]
        low, centre, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0)
        spread = np.where(high > low, high - low, 3 * sample.std(axis=0)) / 1.5 + 1e-6
        variances, axes = np.linalg.eigh(np.cov(np.arcsinh((sample - centre) / spread).T))
        rotation = axes / (np.maximum(variances, 0) + 0.01) ** 0.25
        return cls(*(one.astype(np.float32) for one in (centre, spread, rotation)))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return np.arcsinh((table - self.centre) / self.spread).clip(-3, 3) @ self.rotation


@dataclass(frozen=True)
class Estimator:
    """`errors` has, for each species, the range of the root of its counting error."""

    census: Census
    ranges: Sequence[Range]
    errors: np.ndarray
    scaling: Scaling
    members: Sequence[network.Weights]
    scales: np.ndarray  # Of each sd, from the held-out sets.
    coverage: np.ndarray  # On those sets, before that correction.
    held_out: int
    trained_on: int

    @property
    def fits_errors(self) -> bool:
        return bool(np.ptp(self.errors, axis=0).any())

    def normal(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of summaries: the mean and the covariance of the normal scores."""
        size, inputs = len(self.scales), self.scaling(table)
        outputs = np.stack([network.predicted(member, inputs) for member in self.members])
        roots = np.linalg.inv(_precision_root(outputs, size, np))
        covariance = (roots @ roots.swapaxes(-1, -2)).mean(axis=0)
        return outputs[..., :size].mean(axis=0), covariance * np.outer(self.scales, self.scales)

    def values(self, scores: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The parameters and the counting errors at these normal scores."""
        shares, known = ndtr(scores), len(self.ranges)
        values = [one.value(shares[..., index]) for index, one in enumerate(self.ranges)]
        errors = shares[..., known:] if self.fits_errors else np.zeros((*shares.shape[:-1], 1))
        return values, (self.errors[0] + errors * np.ptp(self.errors, axis=0)) ** 2


def _scores(shares: Any) -> np.ndarray:
    return ndtri(np.clip(shares, 1e-5, 1 - 1e-5))


def _examples(
    census: Census, states: np.ndarray, errors: np.ndarray, copies: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Summaries, the errors' normal scores, and each example's data set and whether it lasts."""
    size = max(1, 2**20 // states[0].size)
    sets = np.tile(np.arange(len(states)), copies)
    shares, seeds = random.random((len(sets), len(census.species))), random.integers(2**63)

    def some(first: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(first, first + size)
        sigmas = (errors[0] + shares[rows] * np.ptp(errors, axis=0)) ** 2
        counts = census.observed(states[sets[rows]], sigmas, np.random.default_rng([seeds, first]))
        return summaries(census, counts)[0], census.lasts(counts)

    table, lasts = map(
        np.concatenate, zip(*in_threads(some, range(0, len(sets), size)), strict=True)
    )
    return table, _scores(shares), sets, lasts


def _calibrated(estimator: Estimator, table: np.ndarray, cells: np.ndarray, sets: int) -> Estimator:
    """`cells` has the lowest and the highest score that count as each true value."""
    mean, covariance = estimator.normal(table)
    misses = np.maximum(cells[0] - mean, mean - cells[1]) / np.sqrt(
        np.einsum("nii->ni", covariance)
    )
    needed = np.quantile(misses, min(0.95 * (1 + 1 / sets), 1), axis=0)
    scales = np.maximum(needed / Z95, LEAST_SCALE)
    return replace(estimator, scales=scales, coverage=(misses <= Z95).mean(axis=0), held_out=sets)


def learned(
    census: Census,
    ranges: Sequence[Range],
    values: np.ndarray,
    states: np.ndarray,
    points: np.ndarray,
    errors: np.ndarray,
    seed: int,
    effort: float = 1.0,
) -> Estimator:
    """From each data set's `values`, true `states`, and the number of its point in the design.

    It trains on the sets that last if the data do, and else on those that do not.
    """
    random, does_last = np.random.default_rng([seed, 1]), census.lasts(census.counts[None])[0]
    is_like = census.lasts(states) == does_last
    if is_like.sum() >= FEWEST_SETS and not census.are_samples:
        values, states, points = values[is_like], states[is_like], points[is_like]
    copies = min(effort * EXAMPLES / len(states), MOST_CELLS / states.size, MOST_COPIES)
    table, of_errors, sets, _ = _examples(census, states, errors, max(1, round(copies)), random)
    of_errors = of_errors[:, : len(census.species) * bool(np.ptp(errors, axis=0).any())]

    def scores(offsets: Callable[[], Any]) -> np.ndarray:
        moved = [
            one.share(values[sets, at] + one.whole * offsets()) for at, one in enumerate(ranges)
        ]
        return np.column_stack([*map(_scores, moved), of_errors])

    # A whole number is blurred a little, or a network could be infinitely sure of it.
    targets = scores(lambda: random.uniform(-0.25, 0.25, len(sets)))
    cells = np.stack([scores(lambda: -0.5), scores(lambda: 0.5)])
    spare = max(5, math.ceil(len(states) / CALIBRATION_SETS))
    is_spare = network.folds_of(points, spare, random)[sets] == 0
    scaling, size = Scaling.of(table[~is_spare]), targets.shape[1]
    data = scaling(table[~is_spare]), targets[~is_spare]
    folds = network.folds_of(points[sets[~is_spare]], 12, random)
    training = network.Training(
        int(np.clip(effort * STEPS_A_SET * len(states), 600, 10_000)), RATE, DECAY
    )
    members = max(2, round(effort * MEMBERS))

    def member(fold: int) -> network.Weights:
        random = np.random.default_rng([seed, 2, fold])
        first = network.fresh(table.shape[1], WIDTH, size * (2 + size), random)
        return network.trained(first, _loss, data, folds == fold, training, random, advance)

    with progress("learning the posterior", members * training.steps) as advance:
        weights = in_threads(member, range(members))
    rough = Estimator(census, ranges, errors, scaling, weights, *np.ones((2, size)), 0, len(states))
    return _calibrated(rough, table[is_spare], cells[:, is_spare], len(np.unique(sets[is_spare])))


def with_fitted_errors(census: Census, *table: Any, error: float | None, seed: int) -> Estimator:
    """A first, quick pass finds the errors that the data allow. The second trains on those alone."""
    ends = np.ones((2, len(census.species)))
    if error is not None:
        return learned(census, *table, errors=np.sqrt(error) * ends, seed=seed)  # type: ignore[misc]
    widest = np.array([[0], [np.sqrt(LARGEST_ERROR)]]) * ends
    first = learned(census, *table, errors=widest, seed=seed, effort=0.25)  # type: ignore[misc]
    mean, covariance = first.normal(summaries(census, census.counts[None])[0])
    reach = np.array([[-4], [4]]) * np.sqrt(np.diag(covariance[0]))
    errors = np.sqrt(first.values(mean + reach)[1])
    return learned(census, *table, errors=errors, seed=seed)  # type: ignore[misc]
