"""Statistics of log counts, each for the data and for every simulated copy of them.

A statistic is a function that yields a `Statistic`, and is listed in `compare_runs`.
"""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lvfit.checks import faults
from lvfit.checks.comparison import BEYOND_CHANCE, Statistic
from lvfit.core.text import duration, number
from lvfit.series.periods import BULK, dominant_period

TAIL = 0.05
FEWEST_PAIRS = 8
LEAST_KEPT = 0.4  # The share of the copies that is compared, however early they die.
MOST_FREQUENCIES = 2000
TOLERATED_LOG_RATIO = np.log(1.4)  # Of two sds or ranges, and so 2 in variance.
TOLERATED_CORRELATION = 0.3
TOLERATED_SHARE = 0.05  # Of the variance of growth that the counts leave unexplained.
TOLERATED_LOG_PERIOD = np.log(1.2)
SHARES_BEYOND_CHANCE = 4.7  # As likely as `BEYOND_CHANCE`, for their exponential tails.
SHARE_LIMITS = (TOLERATED_SHARE, SHARES_BEYOND_CHANCE)
PERIOD_BEYOND_CHANCE = 2.2  # The period matters most, so it gets half of the false alarms.
# A lag of one cycle is chosen where the data repeat best, and the copies have no such advantage.
CYCLE_BEYOND_CHANCE = 4.7
FEWEST_ROWS = 12  # For a period.


class Replicates(NamedTuple):
    """One run. `logs` is (copy, row, species): copy 0 is the data, and the rest are simulated.

    Attributes:
        time: Of the rows.
        logs: NaN where the data have a gap, and from where a species is zero for good.
        lost: For each copy, whether the counts show that a species died out.
        died: Whether one truly did, since last counts can miss a species.
        lifetime: For each copy, the time until it is `lost`, or until the last row.
    """

    time: np.ndarray
    logs: np.ndarray
    lost: np.ndarray
    died: np.ndarray
    lifetime: np.ndarray


Runs = Sequence[Replicates]
Names = Sequence[str]


def compare_runs(runs: Runs, species: Names, rows: float, unit: str | None) -> list[Statistic]:
    """Every statistic that these runs define. A cycle takes about `rows` rows."""
    lived = np.sum([run.lifetime for run in runs], axis=0)
    long = np.quantile(lived[1:], 1 - LEAST_KEPT)
    # Copies that died early would stretch every band until anything passed.
    runs = [run._replace(logs=run.logs[lived >= min(lived[0] / 2, long)]) for run in runs]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of empty copies.
        found = list(ranges(runs, species))
        if long >= lived[0] / 3:  # A short life has a period of its own.
            found += period(runs)
        central = winsorise(runs)
        found += seasons(central, species, unit)
        found += variogram(central, species, rows, unit)
        found += cross_correlations(central, species, rows, unit)
        found += memory(central, species, rows)
    return [one for one in found if one.is_defined]


def _lagged_logs(runs: Runs, lag: int, length: int = 2) -> list[np.ndarray]:
    """Delay coordinates: the log counts, those `lag` rows later, and so on to `length` arrays."""
    span = (length - 1) * lag
    return [
        np.concatenate([run.logs[:, step:][:, : max(0, len(run.time) - span)] for run in runs], 1)
        for step in range(0, span + 1, lag)
    ]


def _time_of(rows: float, runs: Runs, unit: str | None) -> str:
    return duration(rows * np.median(np.diff(runs[0].time)), unit)


def ranges(runs: Runs, species: Names) -> Iterator[Statistic]:
    logs = np.concatenate([run.logs for run in runs], axis=1)
    low, middle, high = np.nanquantile(logs, [TAIL, 0.5, 1 - TAIL], axis=1)
    for index, name in enumerate(species):
        width = high[:, index] - low[:, index] + 1e-3
        about = f"log range of {name}"
        words = partial(faults.of_range, name)
        yield Statistic(
            "range", about, np.log(width), TOLERATED_LOG_RATIO, is_log=True, fault=words
        )
        about = f"median of {name}"
        yield Statistic("level", about, middle[:, index], width[0] / 2, is_log=True)


def period(runs: Runs) -> Iterator[Statistic]:
    if long := [(run.time, run.logs) for run in runs if len(run.time) >= FEWEST_ROWS]:
        values = np.log(dominant_period(long, BULK))
        limits = (TOLERATED_LOG_PERIOD, PERIOD_BEYOND_CHANCE)
        yield Statistic("period", "mean period", values, *limits, is_log=True, is_normal=True)


def winsorise(runs: Runs) -> list[Replicates]:
    """Each copy kept within its own range, so that one run's collapse does not decide."""
    logs = np.concatenate([run.logs for run in runs], axis=1)
    low, high = np.nanquantile(logs, [TAIL, 1 - TAIL], axis=1, keepdims=True)
    return [run._replace(logs=run.logs.clip(low, high)) for run in runs]


def variogram(runs: Runs, species: Names, rows: float, unit: str | None) -> Iterator[Statistic]:
    """The variogram, which is the spectrum's transform, at lags up to a cycle of `rows`."""
    spread = np.nanstd(np.concatenate([run.logs for run in runs], axis=1), axis=1) + 1e-3
    for lag in np.unique(np.rint(rows * np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])).clip(1)):
        earlier, later = _lagged_logs(runs, int(lag))
        sizes = np.log(np.sqrt(np.nanmean((later - earlier) ** 2, axis=1) + 1e-6) / spread).T
        for index, name in enumerate(species):
            if np.isfinite(later - earlier)[0, :, index].sum() >= FEWEST_PAIRS:
                about = f"change of {name} over {duration(lag / rows, 'cycle')}, in sds"
                words = partial(faults.of_changes, name, _time_of(lag, runs, unit), lag / rows)
                cut_off = CYCLE_BEYOND_CHANCE if lag > 0.75 * rows else BEYOND_CHANCE
                limits = TOLERATED_LOG_RATIO, cut_off
                yield Statistic("spectrum", about, sizes[index], *limits, is_log=True, fault=words)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's, in each copy, over the rows that have both values."""
    is_pair = np.isfinite(first + second)
    first, second = (np.where(is_pair, one, np.nan) for one in (first, second))
    first, second = (one - np.nanmean(one, axis=1, keepdims=True) for one in (first, second))
    sizes = np.nanmean(first**2, axis=1) * np.nanmean(second**2, axis=1)
    return np.nanmean(first * second, axis=1) / np.sqrt(sizes + 1e-12)


def cross_correlations(
    runs: Runs, species: Names, rows: float, unit: str | None
) -> Iterator[Statistic]:
    """The cosine and the sine of each species' phase behind the one before it."""
    lag = max(1, round(rows / 4))
    earlier, later = _lagged_logs(runs, lag)
    for (eaten, prey), (eater, predator) in pairwise(enumerate(species)):
        for when, followers in (("at once", earlier), ("a quarter cycle later", later)):
            if np.isfinite(earlier[0, :, eaten] + followers[0, :, eater]).sum() >= FEWEST_PAIRS:
                values = _correlation(earlier[..., eaten], followers[..., eater])
                name = f"correlation of {prey} with {predator} {when}"
                delay = when if followers is earlier else f"{_time_of(lag, runs, unit)} later"
                words = partial(faults.of_timing, prey, predator, delay)
                yield Statistic("lag", name, values, TOLERATED_CORRELATION, fault=words)


def _residuals(outcome: np.ndarray, *regressors: np.ndarray) -> np.ndarray:
    """Of least squares in each copy, with an intercept. Zero where the outcome is missing."""
    design = np.concatenate([np.ones_like(outcome)[..., None], *regressors], axis=2)
    design = np.nan_to_num(design) * np.isfinite(outcome)[..., None]
    transposed = design.swapaxes(1, 2)
    outcome = np.nan_to_num(outcome)[..., None]
    fitted = design @ np.linalg.pinv(transposed @ design, hermitian=True) @ (transposed @ outcome)
    return (outcome - fitted)[..., 0]


def _cubic_terms(logs: np.ndarray) -> np.ndarray:
    """Regressors: a cubic in each centred log count, and the products of neighbouring species."""
    logs = logs - np.nanmean(logs, axis=1, keepdims=True)
    return np.concatenate([logs, logs**2, logs**3, logs[..., 1:] * logs[..., :-1]], axis=2)


def memory(runs: Runs, species: Names, rows: float) -> Iterator[Statistic]:
    """What earlier counts add to present ones in predicting growth: the sign of a hidden state."""
    lag = max(1, round(rows / 8))
    oldest, older, now, later = _lagged_logs(runs, lag, 4)
    is_whole = np.isfinite(oldest + older + now + later).all(axis=2)
    if is_whole[0].sum() < 4 * FEWEST_PAIRS:
        return
    for index, name in enumerate(species):
        growth = np.where(is_whole, (later - now)[..., index], np.nan)
        before, after = (
            (_residuals(growth, _cubic_terms(now), *past) ** 2).sum(axis=1)
            for past in ((), (older - now, oldest - now))
        )
        about = f"share of the growth of {name} that only earlier counts explain"
        words = partial(faults.of_memory, name)
        yield Statistic("memory", about, 1 - after / before, *SHARE_LIMITS, fault=words)


def seasons(runs: Runs, species: Names, unit: str | None) -> Iterator[Statistic]:
    """Fisher's g: the largest share of the unexplained growth that keeps to one fixed period."""
    times, places = np.unique(np.concatenate([run.time[:-1] for run in runs]), return_inverse=True)
    span = np.ptp(runs[0].time)
    spacing = np.median(np.diff(runs[0].time))
    frequencies = np.arange(2 / span, 0.5 / spacing, 0.25 / span)[:MOST_FREQUENCIES]
    if not len(frequencies):
        return
    earlier, later = _lagged_logs(runs, 1)
    waves = np.exp(2j * np.pi * np.outer(times - times[0], frequencies))
    for index, name in enumerate(species):
        residuals = _residuals((later - earlier)[..., index], _cubic_terms(earlier))
        by_time = np.array([np.bincount(places, copy, len(times)) for copy in residuals])
        total = (residuals**2).sum(axis=1) * (residuals != 0).sum(axis=1)
        shares = 2 * np.abs(by_time @ waves) ** 2 / (total[:, None] + 1e-300)
        strongest = 1 / frequencies[shares[0].argmax()]
        about = f"share of the growth of {name} that keeps a fixed period ({number(strongest, 3)})"
        words = partial(faults.of_season, name, duration(strongest, unit))
        yield Statistic("season", about, shares.max(axis=1), *SHARE_LIMITS, fault=words)


def yearly_share(runs: Runs, year: float) -> float:
    """The largest share of a species' variance, in the data, that a sine of a year explains."""
    phases = 2 * np.pi * np.concatenate([run.time for run in runs]) / year
    design = np.column_stack([np.ones(len(phases)), np.cos(phases), np.sin(phases)])
    shares = [0.0]
    for logs in np.concatenate([run.logs[0] for run in runs]).T:
        seen = np.isfinite(logs)
        if seen.sum() >= 3 * FEWEST_PAIRS and np.ptp(logs[seen]) > 0:
            fitted = design[seen] @ np.linalg.lstsq(design[seen], logs[seen])[0]
            shares.append(fitted.var() / logs[seen].var())
    return max(shares)
