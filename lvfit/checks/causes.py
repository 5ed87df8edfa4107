"""Causes of a failed check.

A fit can trade a plain fault for obscure ones, as by taking a species' swings for noise. These
tests name the plain one. They are made only once a check has failed, so they reject no model.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc, chdtrc, chdtri

from lvfit.checks.comparison import Z95, Check, as_check
from lvfit.checks.statistics import TOLERATED_LOG_RATIO, Names, Runs
from lvfit.core.text import duration, number

TOLERATED_PHASE = np.pi / 4  # An eighth of a cycle. Damping alone shifts a lag by less.
STRAY_CYCLES = 0.15  # The share whose phase noise alone may put beyond that.
ALPHA = 0.02
HARMONIC_TERMS = 3  # A mean, a cosine and a sine.
SCARCE = np.log(10)  # Below a species' median log count.


def response_phase(jacobian: np.ndarray, prey: int, predator: int, period: float) -> float:
    """The angle by which one state follows small swings of another: that of a transfer function."""
    others = np.delete(np.arange(len(jacobian)), prey)
    resolvent = 2j * np.pi / period * np.eye(len(others)) - jacobian[np.ix_(others, others)]
    response = np.linalg.lstsq(resolvent, jacobian[others, prey])[0]
    return -float(np.angle(response[others == predator][0]))


def _phases(runs: Runs, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The angle by which the second species follows the first in each cycle, and its error."""
    waves, sizes, noises = [], [], []
    for run in runs:
        cycles = (run.time - run.time[0]) / period
        is_counted = np.isfinite(run.logs[0]).all(axis=1)
        for cycle in range(round(cycles[-1])):
            rows = is_counted & (cycles.astype(int) == cycle)
            logs, angles = run.logs[0, rows], 2 * np.pi * cycles[rows]
            if len(logs) < HARMONIC_TERMS or np.ptp(angles) < np.pi or not np.ptp(logs, 0).all():
                continue
            design = np.column_stack([np.ones_like(angles), np.cos(angles), np.sin(angles)])
            terms = np.linalg.lstsq(design, logs)[0]
            waves.append(terms[1] + 1j * terms[2])
            sizes.append([len(logs)])
            if freedom := len(logs) - HARMONIC_TERMS:
                noises.append(((logs - design @ terms) ** 2).sum(axis=0) / chdtri(freedom, 0.5))
    if not noises:
        return np.empty(0), np.empty(0)
    noise = np.median(noises, axis=0)  # A mean would follow the first cycles, which are no sines.
    variances = 2 * noise / (np.array(sizes) * np.abs(waves) ** 2 + 1e-300)
    return np.diff(np.angle(waves))[:, 0], np.sqrt(variances.sum(axis=1))


def phase(
    runs: Runs, species: Names, period: float, needed: float, unit: str | None
) -> Iterator[Check]:
    """Whether too many of the data's cycles miss the angle `needed`, and their mean does too."""
    angles, errors = _phases(runs, period)
    if not len(angles):
        return
    offsets = np.exp(1j * (angles - needed))
    gap = np.angle(offsets.mean())
    misses = (np.abs(np.angle(offsets)) > np.maximum(TOLERATED_PHASE, Z95 * errors)).sum()
    agrees = abs(gap) <= TOLERATED_PHASE or bdtrc(misses - 1, len(angles), STRAY_CYCLES) > ALPHA
    lags = (needed + np.array([gap, 0, -TOLERATED_PHASE, TOLERATED_PHASE])) * period / (2 * np.pi)
    seen, model = (
        f"{duration(abs(lag), unit)} {'after' if lag >= 0 else 'before'}" for lag in lags[:2]
    )
    prey, predator = species
    fault = (
        f"in a cycle of {duration(period, unit)}, {predator} peaks on average {seen} {prey}, but "
        f"the equations need {model} ({misses} of {len(angles)} cycles clearly miss that), as if "
        "something else drove the cycle"
    )
    about = f"lag of {predator} behind {prey}"
    yield as_check("phase", about, lags, agrees, abs(gap) / TOLERATED_PHASE, fault)


def recovery(runs: Runs, species: Names, rows: float, unit: str | None) -> Iterator[Check]:
    """Whether a species that starts scarce outgrows its copies, by Fisher's sum over the runs."""
    row = max(1, round(rows / 4))
    medians = np.nanmedian(np.concatenate([run.logs[0] for run in runs]), axis=0)
    for index, name in enumerate(species):
        low = medians[index] - SCARCE
        long = (run for run in runs if len(run.time) > row and np.isfinite(run.logs[0, row, index]))
        if not (scarce := [run for run in long if run.logs[0, 0, index] < low]):
            continue
        gains = np.array([run.logs[:, row, index] - run.logs[0, 0, index] for run in scarce])
        if not len(lasting := gains[:, 1:][np.isfinite(gains[:, 1:])]):
            continue
        ranks = (gains >= gains[:, :1]).mean(axis=1)
        p_value = chdtrc(2 * len(ranks), -2 * np.log(ranks).sum())
        size = (gains[:, 0].mean() - np.median(lasting)) / TOLERATED_LOG_RATIO
        factors = np.exp([gains[:, 0].mean(), *np.quantile(lasting, [0.5, 0.025, 0.975])])
        time = duration(np.mean([run.time[row] - run.time[0] for run in scarce]), unit)
        fault = (
            f"where {name} starts scarce it multiplies by {number(factors[0], 2)} in {time}, "
            f"but in the model's runs by {number(factors[1], 2)}, so the equations lack the growth "
            "that establishes it"
        )
        about = f"first growth of {name}"
        yield as_check("recovery", about, factors, size < 1 or p_value > ALPHA, max(size, 0), fault)
