"""From a likelihood to estimates, intervals, a threshold and notes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import xarray as xr

from lvfit.core.estimates import Estimate, Threshold
from lvfit.core.machine import together
from lvfit.core.progress import name_stage
from lvfit.core.text import counted, number
from lvfit.inference.diagnostics.search import ThresholdSearch
from lvfit.inference.estimation import estimate
from lvfit.inference.form.findings import Findings, findings, verdict_on
from lvfit.inference.form.flexible_fit import nested_in_flexible
from lvfit.inference.inputs import held_text
from lvfit.inference.likelihoods.method import Method
from lvfit.inference.optimise.search import Optimum, OutOfTime, StartCounts
from lvfit.inference.uncertainty.labels import spread_notes, with_members
from lvfit.inference.uncertainty.profile import REACH, Uncertainty, all_estimates, settled
from lvfit.inference.uncertainty.quantities import of_parameters
from lvfit.series.trials import Trials

MOST_PAIRS = 3  # Of products and ratios that are profiled.
INCOMPLETE = {
    "failed": (
        "the fit failed",
        "No start converged; fix some parameters, or try another `seed=`.",
    ),
    "unfinished": (
        "the fit ran out of time",
        "Stopped at `max_seconds=`. These are the best values so far, and are unchecked.",
    ),
}


class Analysis(NamedTuple):
    """`status` is "converged", "unfinished" or "failed"."""

    status: str
    uncertainty: Uncertainty
    parameters: dict[str, Estimate]
    findings: Findings


def _log_product(power: int, pair: np.ndarray) -> tuple[float, np.ndarray]:
    powers = np.array([1, power])
    return float(powers @ np.log(pair)), powers / pair


def _identifiability_notes(
    uncertainty: Uncertainty, parameters: Mapping[str, Estimate]
) -> list[str]:
    """Notes on parameters that are open alone, and on products or ratios of them that are not."""
    optimum = uncertainty.optimum
    estimates = {u: parameters[u.name] for u in optimum.objective.free if not u.in_array}
    lost = [
        u for u, e in estimates.items() if e.estimate is None and not e.lower and e.upper is None
    ]
    notes = [f"The data cannot tell {', '.join(u.name for u in lost)}."] if lost else []
    positive = [u.name for u in lost if u.kind not in ("deviation", "real") and u.lowest == 0]
    candidates = []
    operations = (("*", 1), ("/", -1))
    for (first, second), (sign, power) in product(combinations(positive, 2), operations):
        quantity = of_parameters(optimum.objective, (first, second), partial(_log_product, power))
        gradient = quantity(optimum.point)[1]
        if (variance := gradient @ uncertainty.inverse_hessian @ gradient) < 0.5**2:
            candidates.append((variance, f"{first} {sign} {second}", quantity))
    for _, name, quantity in sorted(candidates)[:MOST_PAIRS]:
        centre = quantity(optimum.point)[0]
        low = uncertainty.end(quantity, -1, centre - REACH)
        if low is not None and (high := uncertainty.end(quantity, 1, centre + REACH)) is not None:
            combined = Estimate(*np.exp([centre, low, high]))
            notes.append(f"Only {name} = {combined} is identified, not its parts.")
    return notes


def _search_notes(starts: StartCounts) -> list[str]:
    notes = []
    if starts.failed:
        notes.append(f"{starts.failed} of {counted(starts.tried, 'start')} failed.")
    if starts.agreed == 1 < starts.tried:
        notes.append(
            f"Only one of {starts.tried} starts reached this optimum; another `seed=` may find "
            "a better."
        )
    return notes


def _limit_notes(optimum: Optimum, parameters: Mapping[str, Estimate]) -> list[str]:
    """On estimates at one of the user's bounds, or at a limit that the equations cannot take."""
    notes = []
    on_bound = optimum.objective.is_on_bound(optimum.point)
    for unknown, is_on_bound in zip(optimum.objective.free, on_bound, strict=True):
        found = parameters.get(unknown.name, Estimate())
        value = optimum.values[unknown.name]
        if is_on_bound and np.isclose(value, unknown.bounds, atol=0).any():
            notes.append(f"{unknown.name} lies on its bound, {number(value)}.")
        elif unknown.kind == "positive" and found.estimate == unknown.lowest:
            limit = number(unknown.lowest)
            notes.append(f"{unknown.name} runs to {limit}: the data do not need it.")
        elif unknown.kind == "positive" and found.estimate is None and found.lower:
            notes.append(f"{unknown.name} runs to infinity.")
    return notes


def _notes(method: Method, optimum: Optimum, found: Findings) -> list[str]:
    notes = [*method.notes(optimum.values), *found.notes]
    if fault := found.verdict.fault:
        remedy = "" if method.has_process_noise else "; the filter allows for noise"
        notes.append(f"The equations miss something in these data: {fault}{remedy}.")
    if method.data.held:
        held = ", ".join(held_text(method.equations, *pair) for pair in method.data.held.items())
        notes.append(f"The parameters, equilibrium and threshold are those at {held}.")
    if method.options.removed:
        notes.append("The threshold is that of the populations without removals.")
    return notes


@dataclass(frozen=True)
class AnalysisPlan:
    """What a fit is to work out. The fields after `series` are `fit`'s keywords."""

    method: Method
    trials: Trials | None
    series: xr.Dataset
    intervals: bool
    check: bool
    assume_form: bool

    def _estimates(self, uncertainty: Uncertainty) -> tuple[dict[str, Estimate], list[str]]:
        optimum = uncertainty.optimum
        known = {name: optimum.objective.fixed[name] for name in self.method.options.fix}
        parameters, notes = all_estimates(uncertainty, known, self.intervals)
        if self.intervals and not notes:
            notes = _identifiability_notes(uncertainty, parameters)
        notes += _limit_notes(optimum, parameters) + spread_notes(uncertainty)
        return with_members(uncertainty, parameters, self.intervals), notes

    def _estimates_and_findings(
        self, uncertainty: Uncertainty
    ) -> tuple[dict[str, Estimate], Findings]:
        """The parameters' intervals and the flexible fit do not depend on each other."""
        optimum = uncertainty.optimum
        name_stage("threshold", -optimum.value)
        search = ThresholdSearch(self.method, uncertainty)
        about_threshold = partial(
            findings,
            search,
            self.trials,
            self.series,
            search.threshold(),
            check=self.check,
            assume_form=self.assume_form or uncertainty.wald,
            stability=self.intervals,
        )
        estimates, found = together(partial(self._estimates, uncertainty), about_threshold)
        parameters, notes = estimates
        return parameters, replace(found, notes=notes + _notes(self.method, optimum, found))

    def _without_intervals(self, optimum: Optimum, status: str) -> Analysis:
        reason, advice = INCOMPLETE[status]
        shown = optimum.values if status == "unfinished" else {}
        free = [one.name for one in optimum.objective.free if not one.latent]
        parameters = {name: Estimate(shown.get(name)) for name in free}
        name = self.method.options.vary
        unknown = Threshold(parameter=name, status="unidentified", reason=reason)
        found = Findings(unknown, unknown, notes=[advice])
        return Analysis(status, Uncertainty(optimum), parameters, found)

    def run(self) -> Analysis:
        method = self.method
        nested = None if self.assume_form else partial(nested_in_flexible, method, self.trials)
        try:
            optimum, starts = estimate(method, self.trials, nested)
        except OutOfTime as stop:
            assert stop.best
            return self._without_intervals(stop.best, "unfinished")
        if not optimum.converged:
            return self._without_intervals(optimum, "failed")
        # A trajectory that fails its checks on long runs gets Wald intervals: profiles are slow.
        is_long = not method.has_process_noise and len(method.data.counts) > 100
        misses = is_long and bool(verdict_on(method, optimum, self.series).fault)
        try:
            uncertainty, (parameters, found) = settled(
                Uncertainty(optimum, wald=misses), self._estimates_and_findings
            )
        except OutOfTime:
            return self._without_intervals(optimum, "unfinished")
        found = replace(found, notes=[*_search_notes(starts), *found.notes])
        return Analysis("converged", uncertainty, parameters, found)
