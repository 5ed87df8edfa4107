"""Fit equations to a series: choose the method, estimate, and judge the threshold."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError, choose, valid_seed
from lvfit.core.estimates import Estimate, Threshold
from lvfit.core.progress import progress
from lvfit.core.text import counted, number
from lvfit.equations.model import Equations
from lvfit.equations.models import as_equations
from lvfit.inference import events, likelihoods, verdict
from lvfit.inference.data import Data
from lvfit.inference.estimation import estimate, prepared
from lvfit.inference.fitted import Fit
from lvfit.inference.intervals import Uncertainty, gradient_of
from lvfit.inference.noise import COUNT_NOISES, NOISES
from lvfit.inference.options import METHODS, Options
from lvfit.inference.result import all_estimates, settled
from lvfit.inference.search import Tally
from lvfit.series.read import read_series
from lvfit.series.trials import Trials

MOST_ROWS = 20_000_000
PERSISTENT = 1.3  # A ratio of variances. Smaller faults are in every model, given enough data.


def _with_method(
    equations: type[Equations], series: xr.Dataset, data: Data, asked: Options
) -> tuple[Options, list[str]]:
    """Settle the method and the noise, and say why wherever a choice was made."""
    obstacle, notes = events.obstacle(equations, data), []
    if obstacle is None and "step" in series.coords and (np.diff(series["step"]) > 1).any():
        obstacle = "the tallies span several of the model's steps"
    if asked.method == "events" and obstacle:
        raise InputError(f"the events method cannot be used: {obstacle}; use the filter")
    for_counts = asked.noise or asked.shared_sigma or asked.drop_zeros or asked.kills
    method = asked.method or ("filter" if obstacle or for_counts else "events")
    if method == "events" and for_counts:
        raise InputError(
            "the events method takes counts as exact, so options for their error do not apply"
        )
    if asked.kills and (method != "filter" or "kills" not in data.runs[0].tallies):
        raise InputError("a joint fit with kill tallies needs the filter, and a column named kills")
    if "kills" in data.runs[0].tallies and method == "filter" and not asked.kills:
        why = f", since {obstacle}" if obstacle and not asked.method else ""
        notes.append(f"Fitted the counts without the tallies{why}; `kills=True` adds the kills.")

    noise = asked.noise or likelihoods.default_noise(data, method)
    if noise == "normal" and method == "filter":
        raise InputError(
            "normal noise is for the trajectory method; the filter works on log counts"
        )
    if noise in COUNT_NOISES and np.nansum(data.counts % 1) > 0:
        raise InputError(f"{noise} noise needs whole counts; for densities use lognormal")
    if zeros := int((data.counts == 0).sum()) * (method != "events"):
        how = (
            "below half the smallest positive value" if noise == "lognormal" else f"{noise} samples"
        )
        notes.append(f"Took {counted(zeros, 'zero')} as {how}.")
    return replace(asked, method=method, noise=noise), notes


def _identified_pairs(uncertainty: Uncertainty, parameters: Mapping[str, Estimate]) -> list[str]:
    """Notes on parameters that are open alone, and on products or ratios of them that are not."""
    optimum = uncertainty.optimum
    names = [own.name for own in optimum.objective.free]
    lost = [
        n
        for n in names
        if parameters[n].estimate is None
        and not parameters[n].lower
        and parameters[n].upper is None
    ]
    notes = [f"The data cannot tell {', '.join(lost)}."] if lost else []
    signed = [
        own.name
        for own in optimum.objective.free
        if own.name in lost and own.kind != "deviation" and own.lowest == 0 and own.kind != "real"
    ]
    for first, second in combinations(signed[:6], 2):
        for power, sign in ((1, "*"), (-1, "/")):

            def log_combined(points: np.ndarray, pair: Any = (first, second, power)) -> np.ndarray:
                values = optimum.objective.values(points)
                return np.log(values[pair[0]]) + pair[2] * np.log(values[pair[1]])

            centre, gradient = gradient_of(log_combined, optimum.point)
            if gradient @ uncertainty.inverse_hessian @ gradient < 0.5**2:
                ends = [uncertainty.end(log_combined, side, centre + 7 * side) for side in (-1, 1)]
                if ends[0] is not None and ends[1] is not None:
                    combined = Estimate(*np.exp([centre, ends[0], ends[1]]))
                    notes.append(
                        f"Only {first} {sign} {second} = {combined} is identified, not its parts."
                    )
    return notes


def _search_notes(tally: Tally) -> list[str]:
    notes = [f"{tally.failed} of {counted(tally.tried, 'start')} failed."] if tally.failed else []
    if tally.agreed == 1 < tally.tried:
        notes.append(
            f"Only one of {tally.tried} starts reached this optimum; another `seed=` may find a "
            "better."
        )
    return notes


def _persistence(fit: Fit) -> float:
    """How many times too much the residuals add up over an eighth of a cycle. 0 if by chance.

    The errors of equations that describe the data are independent, so the ratio is then 1.
    """
    data = fit.data
    width = max(3, round(verdict.time_scale(fit.equations, data, fit.values) / 8 / data.spacing))
    found = [0.0]
    for residuals in fit.residuals().data_vars.values():
        runs = [run[np.isfinite(run)] for run in residuals.values]
        totals = [np.cumsum(np.append(0, run)) for run in runs if len(run) >= width]
        if totals:
            sums = np.concatenate([total[width:] - total[:-width] for total in totals])
            ratio = np.mean(sums**2) / width / (np.mean(np.concatenate(runs) ** 2) + 0.01)
            error = np.sqrt(2 * (2 * width - 1) * (width - 1) / (3 * width * len(sums)))
            found.append(ratio if ratio > max(PERSISTENT, (1 + error) ** 3) else 0.0)
    return max(found)


def _checked(fit: Fit) -> Fit:
    """The fit with its threshold held against its residuals, and other horizons and methods."""
    found, notes = fit.threshold, fit.notes
    if fit.method != "events" and (ratio := _persistence(fit)):
        doubt = f"the fit's errors persist, adding up {ratio:.1f} times as much as chance allows"
        remedy = "; the filter allows for noise" if fit.method == "trajectory" else ""
        notes = [*notes, f"The equations miss something in these data: {doubt}{remedy}."]
        if found.status == "found":
            reason = f"{doubt}, so the nominal {number(found.estimate)} cannot be trusted{remedy}"
            found = Threshold(parameter=found.parameter, status="unsupported", reason=reason)
        elif found.status == "unidentified":
            found = replace(found, lower=None, upper=None)
        return replace(fit, threshold=found, notes=notes, supported=False)
    if found.status != "found" and (fit.method == "trajectory" or found.lower is None):
        return fit
    checks = verdict.checks(fit.equations, fit.data, fit.options, fit.values, found)
    judged = verdict.judged(found, fit.method, checks)
    return replace(fit, threshold=judged, checks=checks, supported=judged is found)


def fit(
    equations: type[Equations] | str,
    series: Any,
    *,
    method: str | None = None,
    response: str | None = None,
    fix: Mapping[str, float] | None = None,
    trials: Trials | None = None,
    kills: bool = False,
    noise: str | None = None,
    shared_sigma: bool = False,
    drop_zeros: bool = False,
    pool: bool = False,
    vary: str | None = None,
    seed: int = 0,
    check: bool = True,
    intervals: bool = True,
    device: str = "cpu",
) -> Fit:
    """Fit equations to a series, or to anything that `lvfit.read` opens. No start is needed.

    `method` is "events" where exact tallies exist for every step, and otherwise "filter".
    "trajectory" matches one solution to each run, as most papers do; it suits only populations
    without noise. `response` gives Rosenzweig-MacArthur another functional response. `fix` holds
    parameters at given values. `trials` and `kills` add feeding trials and kill tallies.

    `noise` is the distribution of the observation error, and `shared_sigma` gives both species
    the same. `drop_zeros` treats zeros as missing. `pool` allows runs made under different
    settings. `vary` is the parameter in which the threshold is stated. `seed` varies the starts.

    `check=False` skips the refits that can find the threshold unsupported. `intervals=False`
    gives an interval for the threshold alone. Both save time in large studies.
    """
    equations, series = as_equations(equations, response), read_series(series)
    if series["prey"].size > MOST_ROWS:
        raise InputError(f"a fit takes at most {MOST_ROWS:,} rows; use fewer runs or times")
    if trials is not None and (not isinstance(trials, Trials) or len(equations.states) > 2):
        raise InputError(
            "trials must come from lvfit.read_trials, and need equations with two states"
        )
    options = Options(
        "" if method is None else choose("method", method, METHODS),
        None if noise is None else choose("noise", noise, NOISES),
        dict(fix or {}),
        shared_sigma,
        drop_zeros,
        kills,
        pool,
        equations.hopf_parameter if vary is None else choose("parameter", vary, equations.declared),
        valid_seed(seed),
        device,
    )
    data = prepared(equations, series, options)
    options, notes = _with_method(equations, series, data, options)
    notes = [*data.notes, *(trials.notes if trials is not None else []), *notes]

    with progress(f"fitting {equations.name}"):
        optimum, tally = estimate(equations, data, trials, options)
        known = {name: optimum.objective.fixed[name] for name in options.fix}
        bare = Fit(
            **Fit.fields_of(optimum),
            name=equations.name,
            runs=len(data.runs),
            parameters={own.name: Estimate() for own in optimum.objective.free},
            threshold=Threshold(
                parameter=options.vary, status="unidentified", reason="the fit failed"
            ),
            checks=[],
            notes=notes + _search_notes(tally),
            options=replace(options, fix=known),
            series=series,
            trials=trials,
            definition=equations,
        )
        if not optimum.converged:
            advice = "No start converged; fix some parameters, or try another `seed=`."
            return replace(bare, notes=[*bare.notes, advice])
        vars(bare)["data"] = data
        # Where one solution misses long runs, profiles take very long and mean no more than Wald's.
        misses = options.method == "trajectory" and len(data.counts) > 100 and _persistence(bare)
        uncertainty, (threshold, parameters) = settled(
            Uncertainty(optimum, straight=bool(misses)),
            lambda own: (
                verdict.threshold(equations, own, options.vary),
                all_estimates(own, known, intervals),
            ),
        )
        notes = bare.notes + (_identified_pairs(uncertainty, parameters) if intervals else [])
        if uncertainty.optimum.values.get(events.TURNOVER):
            notes.append(
                f"Prey also die at a rate, {events.TURNOVER}, that further births make up for."
            )
        fields = Fit.fields_of(uncertainty.optimum)
        result = replace(bare, **fields, parameters=parameters, threshold=threshold, notes=notes)
        vars(result)["data"] = data
        result = _checked(result) if check else result
    vars(result).update(data=data, uncertainty=uncertainty)
    return result
