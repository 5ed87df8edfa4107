"""Runs of a fitted model: at any times, and onward from the last counts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError, choose, valid_seed, whole
from lvfit.inference.data import Data
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.series import schema


def _given(
    data: Data, covariates: Mapping[str, Any], shape: tuple[int, int]
) -> dict[str, np.ndarray]:
    found = {}
    for name, values in covariates.items():
        choose("covariate", name, data.mean_covariates)
        fits = np.shape(values) in ((), shape[1:], shape)
        if (
            not fits
            or not np.isfinite(
                np.asarray(values, float)[..., :-1] if np.ndim(values) else values
            ).all()
        ):
            raise InputError(f"{name} needs one number, or one for each of the {shape[1]} times")
        found[name] = np.broadcast_to(np.asarray(values, float), shape)
    return found


def simulated(
    process: FittedProcess,
    starts: np.ndarray,
    times: np.ndarray,
    covariates: Mapping[str, Any],
    seed: int,
) -> xr.Dataset:
    """Covariates that are not given are those of the fitted runs in turn."""
    data, random = process.method.data, np.random.default_rng(valid_seed(seed))
    given = _given(data, covariates, (len(starts), len(times)))
    runs = [data.runs[index % len(data.runs)] for index in range(len(starts))]
    recorded, fine = [name for name in data.mean_covariates if name not in given], times
    if recorded:
        known = np.unique(np.concatenate([run.time for run in data.runs[: len(starts)]]))
        if times[0] < process.axis.min() or times[-1] > process.axis.max():
            raise InputError(
                f"the data have no {recorded[0]} for these times; give it in `covariates=`"
            )
        fine = np.union1d(times, known[(times[0] < known) & (known < times[-1])])
    held = {
        name: values[:, np.searchsorted(times, fine, "right") - 1] for name, values in given.items()
    }
    for name in recorded:
        held[name] = np.stack([run.covariate_at(name, fine) for run in runs])
    shown = np.searchsorted(fine, times)
    seen = process.observed(process.paths(starts, fine, held, random)[:, shown], random)
    variables = {name: (schema.DIMS, seen[:, :, index]) for index, name in enumerate(data.states)}
    variables |= {name: (schema.DIMS, values[:, shown]) for name, values in held.items()}
    return xr.Dataset(variables, {"run": np.arange(len(starts)), "time": times})


def _plausible_parameters(
    uncertainty: Uncertainty, count: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Normal draws about the optimum. With few data, Metropolis steps follow the likelihood."""
    objective, centre = uncertainty.optimum.objective, uncertainty.optimum.point
    if objective.observations > 2000 or not len(centre):
        return objective.values(uncertainty.draws(count, 1.0, random))

    def cost(points: np.ndarray) -> np.ndarray:
        return objective.at(points) + ((points - centre) ** 2).sum(axis=1) / 8

    points = uncertainty.draws(count, 0.1, random)
    costs = cost(points)
    for _ in range(60):
        jumps = uncertainty.draws(count, 1.5 / np.sqrt(len(centre)), random) - centre
        proposed = cost(points + jumps)
        accepted = proposed < costs + random.exponential(size=count)
        points[accepted], costs[accepted] = (points + jumps)[accepted], proposed[accepted]
    return objective.values(points)


def forecast(
    process: FittedProcess,
    uncertainty: Uncertainty,
    times: Any,
    label: Any,
    covariates: Mapping[str, Any],
    draws: int,
    seed: int,
) -> xr.Dataset:
    data = process.method.data
    labels = [run.label for run in data.runs]
    if label is not None and label not in labels:
        raise InputError(f"run {label!r} is not among the fitted runs")
    index, draws = 0 if label is None else labels.index(label), whole("draws", draws, 40, 100_000)
    run, times = data.runs[index], np.atleast_1d(np.asarray(times, float))
    if not (np.isfinite(times).all() and (np.diff(times, prepend=run.time[-1]) > 0).all()):
        raise InputError(
            f"forecast times must rise, and come after the last fitted time, {run.time[-1]:g}"
        )
    future = _given(data, covariates, (draws, len(times)))
    if lacking := [name for name in run.covariates if name not in future]:
        raise InputError(f"a forecast needs the future values of {lacking[0]}, in `covariates=`")
    held = {
        name: np.insert(future[name], 0, run.covariate_at(name, run.time[-1:]), axis=1)
        for name in future
    }

    random = np.random.default_rng(valid_seed(seed))
    values, logs = _plausible_parameters(uncertainty, draws, random), []
    for draw in range(draws):
        drawn = replace(process, values={name: column[draw] for name, column in values.items()})
        mean, covariance = (part[-1] for part in drawn.track(index)[2:])
        logs.append(random.multivariate_normal(mean, covariance, check_valid="ignore"))
    is_extinct = (run.counts[-1] == 0) & (not process.method.noises)
    varied, starts = replace(process, values=values), np.where(is_extinct, 0.0, np.exp(logs))
    states = varied.paths(starts, np.append(run.time[-1], times), held, random)[:, 1:]
    variables = {}
    for name, sample in (("", states), ("_observed", varied.observed(states, random))):
        bands = np.quantile(sample, [0.5, 0.025, 0.975], axis=0, method="nearest")
        for column, state in enumerate(data.states):
            for suffix, band in zip(("", "_lower", "_upper"), bands, strict=True):
                variables[state + name + suffix] = ("time", band[:, column])
    return xr.Dataset(variables, {"time": times})
