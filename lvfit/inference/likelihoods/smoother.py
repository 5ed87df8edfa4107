"""What the counts of one run say about its states, by the Kalman filter and smoother."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from lvfit.core.kernels import Kernel, once
from lvfit.equations.model import Equations
from lvfit.inference.data import Data
from lvfit.inference.likelihoods import kalman, observations
from lvfit.inference.likelihoods.moments import Belief
from lvfit.inference.likelihoods.observations import Structure
from lvfit.inference.optimise.terms import SHORTEST_LENGTH, Settings, padded, padded_length

NUDGE = 1e-6


class Track(NamedTuple):
    """Means and covariances of one run's log states, before and after each row's counts."""

    predicted: Any
    predicted_covariance: Any
    filtered: Any
    filtered_covariance: Any


@once
def _track_kernel(form: Structure, is_short: bool) -> Kernel:
    def beliefs(*given: Any) -> tuple[Belief, Belief]:
        return kalman.run_filter(form, *given)[1:]

    return Kernel(beliefs, x64=True, scalar=True, light=is_short)


@dataclass(frozen=True)
class RunFilter:
    """The filter along one run. `vector` has the parameters, and then each role's values."""

    equations: type[Equations]
    data: Data
    noise: str | None
    run: int
    vector: list[float]
    stride: float

    @cached_property
    def _arguments(self) -> tuple[Structure, np.ndarray, dict[str, Any], Settings]:
        data, run = self.data, self.data.runs[self.run]
        columns = padded(observations.columns_of([run], data), padded_length(len(run)))
        settings = {
            "limits": data.detection_limits,
            "stride": np.float64(self.stride),
            "rows": np.int32(len(run)),
        }
        form = observations.form_of(self.equations, data, self.noise)
        return form, np.array(self.vector, float), columns, settings

    def _beliefs(self, restart: np.ndarray) -> tuple[Belief, Belief]:
        """Before and after each row. Its prediction begins at its `restart`, unless that is NaN."""
        form, vector, columns, settings = self._arguments
        columns = columns | padded({"restart": restart}, len(columns["gap"]))
        kernel = _track_kernel(form, len(self.data.counts) <= SHORTEST_LENGTH)
        found = kernel(vector, columns, settings)
        return jax.tree.map(lambda part: np.asarray(part)[: len(restart)], found)

    def track(self) -> Track:
        states = len(self.data.states)
        shape = (len(self.data.runs[self.run]), states + 1, states)
        before, after = self._beliefs(np.full(shape, np.nan))
        return Track(before.mean, before.covariance, after.mean, after.covariance)

    def _transitions(self, track: Track) -> np.ndarray:
        """How each later row's predicted mean moves with the mean filtered at the row before.

        By differences, since a kernel for derivatives takes longer to compile than these take.
        """
        filtered = np.concatenate([track.filtered[:, None], track.filtered_covariance], axis=1)
        slopes = []
        for state in range(len(self.data.states)):
            nudged = np.roll(filtered, 1, axis=0)
            nudged[:, 0, state] += NUDGE
            slopes.append((self._beliefs(nudged)[0].mean - track.predicted) / NUDGE)
        return np.stack(slopes, axis=-1)[1:]

    def smoothed(self) -> tuple[np.ndarray, np.ndarray]:
        """Rauch, Tung and Striebel's backward pass."""
        track = self.track()
        mean, covariance = track.filtered.copy(), track.filtered_covariance.copy()
        inverses = np.linalg.pinv(track.predicted_covariance[1:], rcond=1e-10)
        gains = covariance[:-1] @ self._transitions(track).mT @ inverses
        for row in reversed(range(len(mean) - 1)):
            mean[row] += gains[row] @ (mean[row + 1] - track.predicted[row + 1])
            surplus = covariance[row + 1] - track.predicted_covariance[row + 1]
            covariance[row] += gains[row] @ surplus @ gains[row].T
        return mean, covariance
