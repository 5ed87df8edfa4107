"""What a fit says about the true populations: smoothed states, residuals and simulated runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lvfit.checks.comparison import Z95
from lvfit.equations.dynamics import TIME
from lvfit.equations.extensions.removals import LEAST_LEFT, removal_of, share_of
from lvfit.equations.model import Equations
from lvfit.equations.solving import stochastic
from lvfit.equations.solving.derived import log_moments
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.likelihoods.noise import COUNT_NOISES, LEAST_ERROR, log_variance
from lvfit.inference.likelihoods.smoother import Track
from lvfit.series import schema
from lvfit.series.runs import Rows, join_runs

BAND_RUNS = 300
BAND_TIMES = (120, 300)  # The fewest and the most.
BAND_TIMES_A_RADIAN = 8


@dataclass(frozen=True)
class FittedProcess:
    """A method at some values of its unknowns. Results lie on the times in `axis`."""

    method: Method
    values: Mapping[str, Any]
    stride: float
    axis: np.ndarray

    @property
    def model(self) -> Equations:
        return model_at(self.method.equations, self.values, self.method.data.held)

    def track(self, run: int) -> Track:
        return self.method.track(self.values, run, self.stride / 2)

    def _levels(self, role: str) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*self.method.noise_levels(self.values, role)), -1)

    def _series(
        self, columns_of: Callable[["FittedProcess", int], dict[str, np.ndarray]], if_absent: float
    ) -> xr.Dataset:
        """Every fitted row of every run, with `if_absent` for the species that it lacks."""
        data = self.method.data
        frames: dict[int, list[pd.DataFrame]] = {}
        for number, run in enumerate(data.runs):
            frames[run.place] = [pd.DataFrame(columns_of(self, number), run.time)]
        names = frames[data.runs[0].place][0].columns
        for part in data.alone:
            process = replace(self, method=self.method.for_part(part))
            for number, run in enumerate(part.runs):
                frame = pd.DataFrame(columns_of(process, number), run.time)
                frame = frame.reindex(columns=names, fill_value=if_absent)
                frames.setdefault(run.place, []).append(frame.iloc[int(part.continues) :])
        labels = {run.place: run.label for part in (data, *data.alone) for run in part.runs}
        parts = []
        for place, pieces in frames.items():
            frame = pd.concat(pieces).sort_index()
            columns = {name: frame[name].values for name in names}
            parts.append(Rows(labels[place], frame.index.values, columns))
        return schema.with_species(join_runs(parts, axis=self.axis), data.species)

    def _of_columns(
        self, index: int, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each column's log along a run, from those of the log states."""
        equations = self.method.equations
        run = self.method.data.runs[index]
        inputs = {name: run.covariate_at(name, run.time) for name in run.covariates}
        values = [self.values[name] for name in equations.flat_names]
        return log_moments(equations, values, mean, covariance, {TIME: run.time} | inputs)

    def smoothed_of(self, index: int) -> dict[str, np.ndarray]:
        smoothed = self.method.smoothed(self.values, index, self.stride / 2)
        mean, variance = self._of_columns(index, *smoothed)
        spread = np.sqrt(variance.clip(0))
        return {
            state + suffix: np.exp(mean[:, place] + side * Z95 * spread[:, place])
            for place, state in enumerate(self.method.data.columns)
            for suffix, side in (("", 0), ("_lower", -1), ("_upper", 1))
        }

    def smoothed(self) -> xr.Dataset:
        return self._series(FittedProcess.smoothed_of, 0.0)

    def residuals_of(self, index: int) -> dict[str, np.ndarray]:
        data = self.method.data
        noise = self.method.options.noise
        sigma = self._levels("sigma")
        counts = data.runs[index].counts
        track = self.track(index)
        mean, variance = self._of_columns(index, track.predicted, track.predicted_covariance)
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
        return {state: scores[:, i] for i, state in enumerate(data.columns) if data.observed[i]}

    def residuals(self) -> xr.Dataset:
        return self._series(FittedProcess.residuals_of, np.nan)

    def paths(
        self,
        starts: np.ndarray,
        times: np.ndarray,
        covariates: Mapping[str, np.ndarray],
        random: np.random.Generator,
        extinct_below: np.ndarray | float = 0.0,
        **options: Any,
    ) -> np.ndarray:
        """Runs of the fitted stochastic model, shape (run, time, column)."""
        noise = self._levels("demographic"), self._levels("environmental")
        model = self.method.equations, self.values
        return stochastic.paths(
            *model, starts, times, *noise, random, covariates, extinct_below, **options
        )

    def starts(self, run: int, copies: int, random: np.random.Generator) -> np.ndarray:
        """First states. A first count has its error too, and that sets the size of a swing."""
        method = self.method
        states = len(method.data.states)
        counts = method.data.runs[run].counts[0, :states]
        if not (method.has_process_noise and (counts > 0).all()):
            track = self.track(run)
            # A start that the data leave open may be fitted as less than one animal.
            centre = np.maximum(np.exp(track.filtered[0]), self._levels("demographic"))
            variance = np.diag(track.filtered_covariance[0]).clip(0) * (counts > 0)
        elif method.noises:
            centre = counts
            variance = log_variance(method.options.noise, counts, self._levels("sigma")[:states])
        else:
            return np.tile(counts, (copies, 1))
        return centre * np.exp(np.sqrt(variance) * random.normal(size=(copies, len(counts))))

    def inputs_like(self, number: int, times: np.ndarray) -> dict[str, np.ndarray]:
        """For a copy of a run. It loses the same shares, since real harvests follow the counts."""
        run = self.method.data.runs[number]
        found = {name: run.covariate_at(name, times) for name in run.covariates}
        for index, name in enumerate(self.method.data.states):
            if removal_of(name) in found:
                sizes = run.counts[:, index]
                if (~(sizes > 0) & (run.covariates[removal_of(name)] > 0)).any():
                    logs = self.method.smoothed(self.values, number, self.stride / 2)[0]
                    sizes = np.where(sizes > 0, sizes, np.exp(logs[:, index]))
                counts = np.interp(times, run.time, np.where(sizes > 0, sizes, 1.0))
                found[share_of(name)] = (found[removal_of(name)] / counts).clip(0, 1 - LEAST_LEFT)
                found[removal_of(name)] = np.minimum(found[removal_of(name)], 0)
        return found

    @cached_property
    def predictive(self) -> tuple[np.ndarray, ...]:
        """Times over the first run, its solution without noise, and a 95% band for its counts."""
        run = self.method.data.runs[0]
        random = np.random.default_rng(0)
        count = BAND_TIMES_A_RADIAN * self.method.data.frequency * np.ptp(run.time)
        times = np.linspace(run.time[0], run.time[-1], int(np.clip(count, *BAND_TIMES)))
        times = np.union1d(times, run.time) if self.method.data.is_driven else times
        inputs = {n: np.tile(v, (BAND_RUNS, 1)) for n, v in self.inputs_like(0, times).items()}
        is_known = not self.method.noises and (run.counts[0] > 0).all()
        start = run.counts[0] if is_known else np.exp(self.track(0).filtered[0])
        starts = np.tile(start, (BAND_RUNS, 1))
        is_noisy = np.arange(BAND_RUNS)[:, None] > 0
        noise = is_noisy * self._levels("demographic"), is_noisy * self._levels("environmental")
        equations = self.method.equations
        paths = stochastic.paths(equations, self.values, starts, times, *noise, random, inputs)
        return times, paths[0], *np.quantile(self.observed(paths[1:], random), [0.025, 0.975], 0)

    def observed(self, states: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`states` with the fitted observation error."""
        noise = self.method.options.noise
        sigma = self._levels("sigma").reshape(-1, 1, states.shape[2])
        if noise in COUNT_NOISES:
            size = 1 / (sigma**2 + 1e-12)
            means = np.minimum(states * random.gamma(size, 1 / size, states.shape), 1e15)
            return random.poisson(means).astype(float)
        error = sigma * random.normal(size=states.shape)
        return states + error if noise == "normal" else states * np.exp(error)
