"""From the form's optimum to all that a fit reports about the system's threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import xarray as xr

from lvfit.checks.comparison import as_check
from lvfit.core.estimates import Threshold
from lvfit.core.machine import together
from lvfit.core.progress import name_stage
from lvfit.equations.extensions.drivers import random_effects
from lvfit.equations.stability.thresholds import NOT_AUTONOMOUS
from lvfit.inference.diagnostics.checks import Verdict, predictive_check, with_runs_compared
from lvfit.inference.diagnostics.random_labels import by_random_label
from lvfit.inference.diagnostics.search import ThresholdSearch
from lvfit.inference.diagnostics.small_swings import (
    is_aliased,
    stability_of,
    unless_aliased,
    with_relative_capacity,
)
from lvfit.inference.diagnostics.stability import Stability
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.form import advice, flexible_fit, rates
from lvfit.inference.form.advice import Plan
from lvfit.inference.form.flexible_fit import FlexibleFit
from lvfit.inference.likelihoods.method import Method
from lvfit.inference.optimise.search import Optimum
from lvfit.inference.uncertainty.profile import Uncertainty, settled
from lvfit.series.trials import Trials

CONFLICT = 4.0  # Standard deviations between a slope and its prior.
STEEP = 0.3  # An elasticity. Tallies measure a smaller one well, such as a short delay makes.


@dataclass(frozen=True)
class Findings:
    threshold: Threshold
    assuming_form: Threshold
    verdict: Verdict = Verdict()
    flexible: FlexibleFit | None = None
    curves: Sequence[rates.Curve] = ()
    departures: Sequence[dict[str, Any]] = ()
    advice: Sequence[Plan] = ()
    notes: Sequence[str] = ()
    by_label: Mapping[str, Threshold] = field(default_factory=dict)
    new_label: Threshold | None = None
    stability: Stability | None = None


def verdict_on(method: Method, optimum: Optimum, series: xr.Dataset) -> Verdict:
    name_stage("checks", -optimum.value)
    stride = optimum.objective.settings["stride"]
    axis = series["time"].values
    method = replace(method, corrections=method.measured_corrections(optimum.values))
    process = FittedProcess(method, optimum.values, stride, axis)
    return predictive_check(process, series.attrs.get("time_unit"))


def _verdict_on_flexible(fit: FlexibleFit, series: xr.Dataset) -> Verdict:
    """With a check for a steep dependence that the form lacks, which suggests a hidden state.

    Flexible rates can mimic such a state, but cannot then be extrapolated to another capacity.
    """
    verdict = verdict_on(fit.method, fit.uncertainty.optimum, series)
    equations = fit.equations
    tolerated = 0.0 if fit.method.tallied is None else STEEP
    terms = zip(equations.coefficients, equations.layout.departures, fit.z_scores(), strict=True)
    links = [
        (size > CONFLICT and abs(fit.values[name]) > tolerated, size, term)
        for name, term, size in terms
        if term.role in ("absent", "conversion") and term.orders[0][1] == 1
    ]
    if not links:
        return verdict
    is_steep, size, term = max(links)
    about = f"departure of {term.events[0]} with {term.orders[-1][0]}, in sds"
    fault = (
        f"{term.events[0]} must depend on {term.orders[-1][0]} far more than a smooth departure "
        "from the form allows, as when a hidden state drives the cycles"
    )
    check = as_check("departure", about, (size, 0, 0, CONFLICT), not is_steep, fault=fault)
    return replace(verdict, checks=[*verdict.checks, check], fault=verdict.fault or check["fault"])


def _reportable_curves(fit: FlexibleFit, of_form: Optimum) -> list[rates.Curve] | None:
    if fit.equations.closure_error or not fit.uncertainty.optimum.is_settled:
        return None
    return rates.curves(fit, of_form.values)


def _threshold_and_stability(
    fit: FlexibleFit, stability: bool
) -> tuple[Threshold, Stability | None]:
    """The threshold is as `threshold_on_axis` gives it."""
    if not stability:
        return fit.threshold_on_axis(), None
    unscaled, found = together(fit.threshold_on_axis, partial(stability_of, fit))
    return unscaled, with_relative_capacity(found, fit, fit.in_own_units(unscaled))


def _departure_notes(departures: Sequence[dict[str, Any]], jointly: bool) -> list[str]:
    named = [
        f"{one['event']} with {one['along']}"
        + (f" (by up to {one['largest']:.0%})" if one["largest"] else "")
        for one in departures
    ]
    if named:
        return [f"These rates depart from their form: {', '.join(named)}."]
    return ["The rates depart from their form, but the data cannot tell which."] if jointly else []


def _with_labels(found: Findings, search: ThresholdSearch) -> Findings:
    if found.verdict.fault or found.threshold.reason == NOT_AUTONOMOUS:
        return found
    is_searched = search.method.options.vary in (*search.equations.declared, *search.held)
    each = search.by_label(found.threshold) if is_searched else {}
    notes = search.notes(found.threshold) if search.held and is_searched else []
    by_label = {label: found.verdict.applied_to(one) for label, one in each.items()}
    new = None
    if is_searched and random_effects(search.equations):
        by_label, new = by_random_label(search, found.threshold, by_label)
        new = found.verdict.applied_to(new)
    return replace(found, by_label=by_label, new_label=new, notes=[*notes, *found.notes])


def stability_from(
    of_form: ThresholdSearch, trials: Trials | None, found: Findings, assume_form: bool
) -> Stability:
    """With flexible rates, which it needs even where the form sets no bound on the threshold."""
    if found.verdict.fault:
        return Stability(reason="the equations do not describe the data")
    if assume_form or is_aliased(of_form):
        return with_relative_capacity(stability_of(of_form), of_form, found.threshold)
    optimum = of_form.uncertainty.optimum
    first = found.flexible or flexible_fit.fit_flexible(of_form.method, trials, optimum)

    def at(latest: Uncertainty) -> Stability:
        fit = replace(first, uncertainty=latest)
        return with_relative_capacity(stability_of(fit), fit, found.threshold)

    return settled(first.uncertainty, at)[1]


def _with_flexible_rates(
    first: FlexibleFit,
    of_form: Optimum,
    verdict: Verdict,
    assuming_form: Threshold,
    stability: bool,
) -> Findings:
    """If either profile finds a better optimum, the threshold and the stability both restart."""

    def at(latest: Uncertainty) -> tuple[Any, Any]:
        fit = replace(first, uncertainty=latest)
        return together(
            partial(_reportable_curves, fit, of_form),
            partial(_threshold_and_stability, fit, stability),
        )

    uncertainty, (curves, (unscaled, stable)) = settled(first.uncertainty, at)
    fit = replace(first, uncertainty=uncertainty)
    unscaled = unless_aliased(verdict.applied_to(unscaled), fit)
    assuming_form = unless_aliased(assuming_form, fit)
    found = Findings(fit.in_own_units(unscaled), assuming_form, verdict, stability=stable)
    if fit.equations.closure_error:
        note = "The threshold's interval allows for the error of the closures."
        return replace(found, flexible=fit, notes=[note])
    if curves is None:
        return found
    plans = advice.plans(fit, unscaled)
    departures, jointly = rates.clear_departures(fit, curves)
    notes = [*_departure_notes(departures, jointly), *map(advice.describe, plans)]
    found = replace(found, flexible=fit, curves=curves, departures=departures, advice=plans)
    return _with_labels(replace(found, notes=notes), fit)


def findings(
    search: ThresholdSearch,
    trials: Trials | None,
    series: xr.Dataset,
    of_form: Threshold,
    *,
    check: bool,
    assume_form: bool,
    stability: bool,
) -> Findings:
    """`search` is that of the form. Where it sets no bound, freer rates set none either."""
    method = search.method
    optimum = search.uncertainty.optimum
    search = replace(search, uncertainty=Uncertainty(optimum))
    verdict = Verdict()
    if assume_form or of_form.lower is None and of_form.upper is None:
        if check:
            verdict = verdict_on(method, optimum, series)
            verdict = with_runs_compared(verdict, method, search.uncertainty, series)
        is_by_form = of_form.status == "none" and not search.depends_on_fit
        as_written = of_form if is_by_form else unless_aliased(verdict.applied_to(of_form), search)
        found = _with_labels(Findings(as_written, as_written, verdict), search)
    else:
        first = flexible_fit.fit_flexible(method, trials, optimum)
        if check:
            verdict = _verdict_on_flexible(first, series)
            verdict = with_runs_compared(verdict, method, first.uncertainty, series)
        assuming_form = replace(verdict, shortage="").applied_to(of_form)
        if not verdict.fault:
            return _with_flexible_rates(first, optimum, verdict, assuming_form, stability)
        found = Findings(assuming_form, assuming_form, verdict)
    if not stability:
        return found
    return replace(found, stability=stability_from(search, trials, found, assume_form))
