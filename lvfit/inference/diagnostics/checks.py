"""Checks that can find a fit's equations unsupported."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lvfit.core.estimates import Threshold
from lvfit.core.text import number
from lvfit.inference.data import Data
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.diagnostics.threshold import threshold, wald_threshold
from lvfit.inference.estimation import SPARE_OBSERVATIONS, estimate
from lvfit.inference.likelihoods.assemble import objective_for
from lvfit.inference.likelihoods.filter import Filter
from lvfit.inference.optimise.lbfgs import minimise
from lvfit.inference.options import Options
from lvfit.inference.uncertainty.profile import Uncertainty

HORIZONS = (1 / 40, 1 / 10, 1 / 4)  # As parts of a period.
FEWEST_ROWS = 25
MOST_ROWS = 12_000
TOLERATED_GAP = 1.08  # Between two intervals for the threshold, as a ratio.
PERSISTENT = 1.3  # A ratio of variances. Smaller faults are in every model, given enough data.


@dataclass(frozen=True)
class Check:
    """The threshold that the filter finds when it predicts `horizon` ahead."""

    horizon: float
    threshold: Threshold

    def to_dict(self) -> dict[str, Any]:
        return {"method": Filter.name, "horizon": self.horizon, "hopf": self.threshold}


class Verdict(NamedTuple):
    threshold: Threshold
    checks: list[Check]
    supported: bool = True
    notes: tuple[str, ...] = ()


def _time_scale(process: FittedProcess) -> float:
    """The period that the fitted equations would have without damping."""
    rates = process.model.eigenvalues()
    if rates is None:
        return 2 * np.pi / process.method.data.frequency
    turning = np.abs(rates[rates.imag > 0])
    return float(2 * np.pi / (turning[0] if len(turning) else np.exp(np.log(np.abs(rates)).mean())))


def persistence(process: FittedProcess) -> float:
    """How many times too much the residuals add up over an eighth of a cycle. 0 if by chance.

    The errors of equations that describe the data are independent, so the ratio is then 1.
    """
    data, found = process.method.data, [0.0]
    width = max(3, round(_time_scale(process) / 8 / data.spacing))
    by_run = [process.residuals_of(run) for run in range(len(data.runs))]
    for state in by_run[0]:
        runs = [run[state][np.isfinite(run[state])] for run in by_run]
        totals = [np.cumsum(np.append(0, run)) for run in runs if len(run) >= width]
        if totals:
            sums = np.concatenate([total[width:] - total[:-width] for total in totals])
            ratio = np.mean(sums**2) / width / (np.mean(np.concatenate(runs) ** 2) + 0.01)
            error = np.sqrt(2 * (2 * width - 1) * (width - 1) / (3 * width * len(sums)))
            found.append(ratio if ratio > max(PERSISTENT, (1 + error) ** 3) else 0.0)
    return max(found)


def _coarser(process: FittedProcess) -> Iterator[Data]:
    data, period = process.method.data, _time_scale(process)
    everies = {max(1, round(part * period / data.spacing)) for part in HORIZONS}
    for every in sorted(everies - {1} if process.method.name == Filter.name else everies):
        thinned = data.thinned(every)
        rows = sum(np.isfinite(run.counts).any(axis=1).sum() for run in thinned.runs)
        if rows and rows >= FEWEST_ROWS * (every > 1) and thinned.observed == data.observed:
            yield thinned.head(MOST_ROWS)


def _at_other_horizons(process: FittedProcess, found: Threshold) -> list[Check]:
    """Equations that describe a system give one threshold at every horizon and by every method."""
    method, names, asked = (
        process.method,
        process.method.equations.flat_names,
        process.method.options,
    )
    fixed = {name: value for name, value in asked.fix.items() if name in names}
    near = {n: v for n, v in process.values.items() if n in names or method.name == Filter.name}
    options, refits = Options(Filter.name, fix=fixed, vary=asked.vary, seed=asked.seed), {}
    for coarser in _coarser(process):
        refit = Filter(method.equations, coarser, options)
        refit = replace(refit, options=replace(options, noise=refit.default_noise()))
        objective, guesses = objective_for(refit, None)
        if (
            objective.observations
            < sum(not u.penalised for u in objective.free) + SPARE_OBSERVATIONS
        ):
            continue
        # The noise levels carry over from the last fit by the filter.
        starts = (objective.point(guess, inside=0.3) for guess in (near, next(guesses)))
        minimum = minimise(objective, min(starts, key=objective.value), 0.01, restarts=5)
        if np.isfinite(minimum.value):
            near = objective.values(minimum.point)
            refits[Check(coarser.spacing, wald_threshold(refit, objective, minimum.point))] = refit
    if judged(found, method.name, list(refits), TOLERATED_GAP - 0.02).status != "unsupported":
        return list(refits)
    # A disagreement must stand up to a full search and to robust intervals.
    optima = [(refit, estimate(refit, None)[0]) for refit in refits.values()]
    return [
        Check(refit.data.spacing, threshold(refit, Uncertainty(optimum)))
        for refit, optimum in optima
        if optimum.converged
    ]


def checked(process: FittedProcess, found: Threshold) -> Verdict:
    """The threshold held against the residuals, and against other horizons and methods."""
    method = process.method
    if method.noises and (ratio := persistence(process)):
        doubt = f"the fit's errors persist, adding up {ratio:.1f} times as much as chance allows"
        remedy = "" if method.has_process_noise else "; the filter allows for noise"
        if found.status == "found":
            reason = f"{doubt}, so the nominal {number(found.estimate)} cannot be trusted{remedy}"
            found = Threshold(parameter=found.parameter, status="unsupported", reason=reason)
        elif found.status == "unidentified":
            found = replace(found, lower=None, upper=None)
        return Verdict(
            found, [], False, (f"The equations miss something in these data: {doubt}{remedy}.",)
        )
    if found.status != "found" and (not method.has_process_noise or found.lower is None):
        return Verdict(found, [])
    checks = _at_other_horizons(process, found)
    verdict = judged(found, method.name, checks)
    return Verdict(verdict, checks, verdict is found)


def judged(
    found: Threshold, method: str, others: list[Check], tolerated: float = TOLERATED_GAP
) -> Threshold:
    """`found`, unless two answers lie farther apart than their errors and a tolerance allow."""
    answers = [
        (f"by {method}", found),
        *((f"at horizon {number(c.horizon, 3)}", c.threshold) for c in others),
    ]
    high = max(
        answers, key=lambda answer: np.inf if answer[1].status == "none" else answer[1].lower or 0
    )
    low = min(answers, key=lambda answer: answer[1].upper or np.inf)
    floor = np.inf if high[1].status == "none" else high[1].lower or 0
    if not floor > tolerated * (low[1].upper or np.inf):
        return found
    told = [f"{'none' if one.status == 'none' else one.interval} {how}" for how, one in (low, high)]
    reason = f"these equations do not describe the data: the threshold is {told[0]}, but {told[1]}"
    return Threshold(parameter=found.parameter, status="unsupported", reason=reason)
