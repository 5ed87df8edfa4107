"""What a fit says about the true populations: smoothed states, residuals and simulated runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from lvfit.equations import stochastic
from lvfit.equations.model import Equations
from lvfit.inference.likelihoods.kalman import Track
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.likelihoods.noise import COUNT_NOISES, LEAST_ERROR
from lvfit.series import schema
from lvfit.series.runs import Rows, joined

Z95 = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class FittedProcess:
    """A method at some values of its unknowns. Results lie on the times in `axis`."""

    method: Method
    values: Mapping[str, Any]
    stride: float
    axis: np.ndarray

    @property
    def model(self) -> Equations:
        return model_at(self.method.equations, self.values, self.method.data.mean_covariates)

    def track(self, run: int) -> Track:
        return self.method.track(self.values, run, self.stride / 2)

    def _levels(self, role: str) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*self.method.noise_levels(self.values, role)), -1)

    def _series(self, columns: list[dict[str, np.ndarray]]) -> xr.Dataset:
        data = self.method.data
        parts = [
            Rows(run.label, run.time, found) for run, found in zip(data.runs, columns, strict=True)
        ]
        return schema.with_species(joined(parts, axis=self.axis), data.species)

    def smoothed(self) -> xr.Dataset:
        columns = []
        for run in range(len(self.method.data.runs)):
            mean, covariance = self.method.smoothed(self.values, run, self.stride / 2)
            spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(0))
            columns.append(
                {
                    state + suffix: np.exp(mean[:, index] + side * Z95 * spread[:, index])
                    for index, state in enumerate(self.method.data.states)
                    for suffix, side in (("", 0), ("_lower", -1), ("_upper", 1))
                }
            )
        return self._series(columns)

    def residuals_of(self, index: int) -> dict[str, np.ndarray]:
        data, noise, sigma = self.method.data, self.method.options.noise, self._levels("sigma")
        counts, track = data.runs[index].counts, self.track(index)
        mean, variance = track.predicted, np.diagonal(track.predicted_covariance, axis1=1, axis2=2)
        expected = np.exp(mean + variance / 2)
        if noise in COUNT_NOISES:
            spread = expected + expected**2 * ((1 + sigma**2) * np.exp(variance) - 1)
            scores = (counts - expected) / np.sqrt(spread)
        elif noise == "normal":
            scores = (counts - expected) / sigma
        else:
            logs = np.log(np.where(counts > 0, counts, np.nan))
            scores = (logs - mean) / np.sqrt(variance + sigma**2 + LEAST_ERROR**2)
        if self.method.has_process_noise:
            scores[0] = np.nan
        return {state: scores[:, i] for i, state in enumerate(data.states) if data.observed[i]}

    def residuals(self) -> xr.Dataset:
        return self._series([self.residuals_of(run) for run in range(len(self.method.data.runs))])

    def paths(
        self,
        starts: np.ndarray,
        times: np.ndarray,
        covariates: Mapping[str, np.ndarray],
        random: np.random.Generator,
    ) -> np.ndarray:
        """Runs of the fitted stochastic model, shape (run, time, state)."""
        noise = self._levels("demographic"), self._levels("environmental")
        return stochastic.paths(
            self.method.equations, self.values, starts, times, *noise, random, covariates
        )

    def observed(self, states: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`states` with the fitted observation error."""
        noise, sigma = (
            self.method.options.noise,
            self._levels("sigma").reshape(-1, 1, states.shape[2]),
        )
        if noise in COUNT_NOISES:
            size = 1 / (sigma**2 + 1e-12)
            means = np.minimum(states * random.gamma(size, 1 / size, states.shape), 1e15)
            return random.poisson(means).astype(float)
        error = sigma * random.normal(size=states.shape)
        return states + error if noise == "normal" else states * np.exp(error)
