"""The equations that a study fits to its free runs, and the response that its trials show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from lvfit.agents.model import AgentModel
from lvfit.assays.feeding import feeding_trials
from lvfit.assays.runner import Runner
from lvfit.core.devices import in_double_precision
from lvfit.core.errors import ComputationError, InputError, choose
from lvfit.core.estimates import Threshold
from lvfit.equations.dynamics import TIME
from lvfit.equations.model import Equations
from lvfit.equations.models.catalogue import Logistic, LotkaVolterra, as_equations
from lvfit.inference.diagnostics.small_swings import stability_of
from lvfit.inference.fit import fit
from lvfit.inference.form import advice
from lvfit.inference.likelihoods.assemble import chosen_method, prepared
from lvfit.inference.options import Options
from lvfit.inference.response import fit_response
from lvfit.inference.results.response_fit import ResponseFit
from lvfit.inference.results.series_fit import Fit
from lvfit.inference.uncertainty.profile import all_estimates
from lvfit.series.dates import YEARS
from lvfit.series.kills import kill_intervals, kill_rates_in_bins
from lvfit.studies.budget import fit_energy_budget
from lvfit.studies.result import HOLLING, best_response

SIMPLER = (LotkaVolterra.name, Logistic.name)
SATURATING = (HOLLING, f"{HOLLING}:hassell-varley", f"{HOLLING}:beddington")
# A seasonal fit of tallies cannot merge its rows, and the filter is slower still.
MOST_SEASONAL_ROWS = 100_000
MOST_FILTERED_ROWS = 40_000
FEWEST_RUNS = 8
NO_SEASON = "the world has a season, and these equations have none; `season=` adds one"


def as_unsupported(found: Fit, reason: str) -> Fit:
    verdict = Threshold(parameter=found.threshold.parameter, status="unsupported", reason=reason)
    return replace(
        found,
        supported=False,
        threshold=verdict,
        threshold_assuming_form=verdict,
        known_stability=None,
    )


@dataclass(frozen=True)
class Formulation:
    """A study's main `equations`, its seasonal parameters, and the `period` of a forced world.

    `vary` is the parameter of the equations that their threshold is in, if not their usual one.
    """

    equations: type[Equations]
    season: tuple[str, ...]
    period: float | None
    vary: str | None

    @classmethod
    def of(
        cls,
        model: AgentModel,
        equations: type[Equations] | str | None,
        season: Sequence[str] | str | None,
        period: float | None,
        vary: str | None,
    ) -> Self:
        """From the arguments of `study`, which it checks before any run."""
        form = as_equations(HOLLING if equations is None else equations)
        if form.counting.populations != model.species:
            raise InputError(
                f"a study needs equations for prey and predator, and {form.name} has "
                f"{', '.join(form.counting.populations)}; use simulate and fit instead"
            )
        names = [season] if isinstance(season, str) else season or ()
        seasonal = tuple(choose(f"parameter of {form.name}", name, form.declared) for name in names)
        if period is None:
            period = model.forcing_period or form.forcing_period
        if period is None and seasonal and (period := YEARS.get(model.time_unit)) is None:
            raise InputError(f"give the season's `period=`, in {model.time_unit}s")
        is_shared = equations is not None and vary in form.declared
        return cls(form, seasonal, period, vary if is_shared else None)

    def affordable_part(self, series: xr.Dataset) -> xr.Dataset:
        """The first rows of the first runs, if all of them would take many minutes to fit."""
        if series["prey"].size <= MOST_FILTERED_ROWS:
            return series
        form, options = as_equations(HOLLING), Options("", coexisting_only=True)
        first = series.isel(time=slice(MOST_FILTERED_ROWS // series.sizes["run"]))
        method, _ = chosen_method(form, prepared(form, first, options), options)
        if method.name != "events" or not set(self.equations.states) <= set(series):
            most = MOST_FILTERED_ROWS
        elif self.season or TIME in self.equations.inputs:
            most = MOST_SEASONAL_ROWS
        else:
            return series
        rows = min(series.sizes["time"], most // min(FEWEST_RUNS, series.sizes["run"]))
        return series.isel(run=slice(most // rows), time=slice(rows))

    def fit(self, form: type[Equations], series: xr.Dataset, **options: Any) -> Fit:
        """Of any equations, with as much of the season as they have parameters for."""
        season = [name for name in self.season if name in form.declared]
        is_forced = bool(season) or TIME in form.inputs
        period = self.period if is_forced else None
        found = fit(form, series, season=season, period=period, coexisting_only=True, **options)
        return as_unsupported(found, NO_SEASON) if self.period and not is_forced else found


class OtherFits(NamedTuple):
    """All that does not depend on the flexible fit. `notes` say what could not be fitted."""

    forms: dict[str, Fit]
    trials: ResponseFit | None
    budget: Fit | None
    notes: list[str]


def _with_intervals(found: Fit, wald: bool) -> Fit:
    parameters, notes = all_estimates(replace(found.uncertainty, wald=wald), {})
    return replace(found, parameters=parameters, notes=[*found.notes, *notes])


def flexible_fit(formulation: Formulation, series: xr.Dataset, seed: int) -> Fit:
    """The main equations, with flexible rates and their checks.

    Under a season profiles take minutes, so only the threshold gets one. The rest are Wald's.
    """
    form, vary = formulation.equations, formulation.vary
    is_profiled = not formulation.period
    found = formulation.fit(form, series, seed=seed, check=True, vary=vary, intervals=is_profiled)
    if found.status != "converged":
        raise ComputationError(f"the {form.name} fit to these runs did not converge")
    return found if is_profiled else _with_intervals(found, wald=True)


def regime(main: Fit) -> str:
    """That of the world as given."""
    if main.known_stability or not main.supported:
        return main.regime()
    quadratic = replace(main.search, uncertainty=replace(main.search.uncertainty, wald=True))
    return stability_of(quadratic).regime


def _as_written(name: str, formulation: Formulation, series: xr.Dataset, seed: int) -> Fit:
    """A study uses its AICc and threshold. Only tallies make its other intervals quick."""
    found = formulation.fit(
        as_equations(name), series, seed=seed, assume_form=True, check=False, intervals=False
    )
    if found.status != "converged" or found.method != "events":
        return found
    return _with_intervals(found, wald=bool(formulation.period))


def other_fits(
    model: AgentModel, formulation: Formulation, series: xr.Dataset, runner: Runner
) -> OtherFits:
    """The other forms as they are written, the feeding trials, and any energy budget."""
    seed, device = runner.seed, runner.device
    # A seasonal fit is slow, and one without the season would mislead.
    wanted = [HOLLING] if runner.season else [*SIMPLER, *SATURATING]
    names = [name for name in wanted if name != formulation.equations.name]
    forms = {name: _as_written(name, formulation, series, seed) for name in names}
    if runner.season or runner.burn_in:
        budget_too = " and the energy budget" if model.closure_equations else ""
        note = f"Feeding trials{budget_too} were left out: they allow for no season or burn-in."
        return OtherFits(forms, None, None, [note])
    trials = budget = None
    notes = []
    try:
        trials = fit_response(feeding_trials(model, seed=seed, device=device), seed=seed)
    except InputError as error:
        notes.append(f"Feeding trials gave no response: {str(error).partition('; use')[0]}.")
    if model.closure_equations:
        try:
            budget = fit_energy_budget(model, seed=seed, device=device)
        except InputError as error:
            notes.append(f"The energy budget could not be fitted: {error}.")
    return OtherFits(forms, trials, budget, notes)


def all_fits(main: Fit, others: OtherFits) -> tuple[dict[str, Fit], list[str]]:
    """By name, from the simplest, with the notes on them."""
    made = others.forms | {main.name: main}
    fits = {name: made[name] for name in (*SIMPLER, *SATURATING, main.name) if name in made}
    if not main.supported:
        reason = f"the checks that {main.name} failed apply to this form too"
        alike = [name for name in SATURATING if name in others.forms]
        fits |= {name: as_unsupported(fits[name], reason) for name in alike}
    notes = [note for note in main.notes if note not in map(advice.describe, main.advice)]
    if main.threshold.reason == NO_SEASON:
        notes.append(f"The fit gives no threshold: {NO_SEASON}.")
    if (best := best_response(fits)) is not fits[HOLLING]:
        notes.append(
            f"Kills depend on the number of predators too: {best.name.partition(':')[2]} is the "
            "best of the named responses."
        )
    if others.budget:
        fits[others.budget.name] = others.budget
    return fits, notes + others.notes


def kills_by_predators(runs: xr.Dataset, holling: Fit) -> dict[str, list[float]]:
    """Kills over those that Holling's curve expects from the prey alone, by predator number."""
    steps = kill_intervals(runs)
    model = holling.model.with_inputs(t=steps["time"].to_numpy())
    with in_double_precision():
        rate = model.rates([steps["prey"].to_numpy(), 1.0])["kills"].rate
    steps["exposure"] *= np.asarray(rate)
    return kill_rates_in_bins(steps, "predator", 10).to_dict("list")


def threshold_from_trials(trials: ResponseFit, holling: Fit) -> Threshold:
    """The trials' a and h, with the conversion and death rate that the free runs show."""
    e, m = holling.values["e"], holling.values["m"]
    inverse = trials.interval(lambda p: p["a"] * p["h"] * (e - m * p["h"]) / (e + m * p["h"]))
    value, lowest, highest = inverse.numbers
    if highest <= 0:
        return Threshold(status="none", reason="with the trials' response there is no Hopf point")
    if lowest <= 0:
        return Threshold(None, 1 / highest, status="unidentified", reason="no upper bound")
    return Threshold(1 / value, 1 / highest, 1 / lowest)
