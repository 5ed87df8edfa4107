"""The main job: from an agent model to its functional response and its Hopf threshold."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lvfit.agents.interventions import IDLE
from lvfit.agents.model import AgentModel
from lvfit.agents.simulate import as_prey_and_predator, simulate
from lvfit.assays import onset as pushing
from lvfit.assays.feeding import feeding_trials
from lvfit.assays.push import RING, held_at, ring
from lvfit.core.errors import ComputationError, InputError, valid_seed, whole
from lvfit.core.estimates import Threshold
from lvfit.core.progress import progress
from lvfit.equations.models import Logistic, LotkaVolterra
from lvfit.inference.diagnostics.checks import TOLERATED_GAP
from lvfit.inference.fit import MOST_ROWS, fit
from lvfit.inference.response import fit_response
from lvfit.inference.results.response_fit import ResponseFit
from lvfit.inference.results.series_fit import Fit
from lvfit.series.kills import binned, kill_curve, steps_of
from lvfit.series.summary import summarise
from lvfit.studies.budget import fit_energy_budget
from lvfit.studies.result import HOLLING, Study, best_response
from lvfit.studies.theory import mean_field

OTHER_RESPONSES = ("hassell-varley", "beddington")
NEAR_ENOUGH = 0.08
REFIT_RADIUS = 0.2  # Of the ring of starts, in log counts.
ONSET_PRECISION = 0.03
SWING_SETTINGS = np.array([0.55, 0.7, 0.85, 1.0, 1.15, 1.3])  # As multiples of the threshold.


def _free_runs(
    model: AgentModel, steps: int | None, runs: int, seed: int, device: str, **options: Any
) -> xr.Dataset:
    """The same as `simulate` gives, from the compiled code that the trials use too."""
    series = simulate(model, steps, runs, seed, interventions=[IDLE], device=device, **options)
    return series.drop_vars(["prey_adjusted", "predator_adjusted"]).assign_attrs(interventions="[]")


def _all_fits(series: xr.Dataset, seed: int) -> dict[str, Fit]:
    names = [LotkaVolterra.name, Logistic.name, HOLLING]
    names += [f"{HOLLING}:{response}" for response in OTHER_RESPONSES]
    fits: dict[str, Fit] = {}
    with progress("fitting", len(names)) as advance:
        for name in names:
            fits[name] = fit(name, series, seed=seed, check=name == HOLLING)
            if name.startswith(f"{HOLLING}:") and not fits[HOLLING].supported:
                reason = "the checks that Holling's form failed apply to this form too"
                unsupported = Threshold(status="unsupported", reason=reason)
                fits[name] = replace(fits[name], supported=False, threshold=unsupported)
            advance(1)
    return fits


def _in_model_units(threshold: Threshold, model: AgentModel, side: int = 1) -> Threshold:
    values = {name: getattr(threshold, name) for name in ("estimate", "lower", "upper")}
    unit = model.capacity_scale * side**2
    return replace(threshold, **{name: value and value / unit for name, value in values.items()})


def _kills_by_predators(runs: xr.Dataset, holling: Fit) -> dict[str, list[float]]:
    """Kills over those that Holling's curve expects from the prey alone, by predator number."""
    steps = steps_of(runs)
    steps["exposure"] *= holling.model.events(steps["prey"], 1.0)["kills"].rate
    return binned(steps, "predator", 10).to_dict("list")


def _swings(model: AgentModel, around: float, seed: int, device: str) -> dict[str, list[float]]:
    """The central 90% of the prey's counts at several settings of K, while both species last."""
    rows = []
    for value in around * SWING_SETTINGS:
        varied = model.changing_only(model.capacity_parameter, value)
        every = max(1, model.study_steps // 500)
        runs = _free_runs(varied, None, 6, seed, device, first_run=2 * 10**9, every=every)
        late = runs.isel(time=slice(runs.sizes["time"] // 10, None))
        prey = late["prey"].values[((late["prey"] > 0) & (late["predator"] > 0)).values]
        rows += [(value, *np.quantile(prey, [0.05, 0.5, 0.95]))] if len(prey) > 100 else []
    return {
        name: [row[i] for row in rows] for i, name in enumerate(("value", "low", "median", "high"))
    }


def _from_trials(trials: ResponseFit, holling: Fit) -> Threshold:
    """The trials' a and h, with the conversion and death rate that the free runs show."""
    e, m = holling.values["e"], holling.values["m"]
    inverse = trials.interval(lambda p: p["a"] * p["h"] * (e - m * p["h"]) / (e + m * p["h"]))
    value, lowest, highest = inverse.numbers
    if highest <= 0:
        return Threshold(status="none", reason="with the trials' response there is no Hopf point")
    if lowest <= 0:
        return Threshold(None, 1 / highest, status="unidentified", reason="no upper bound")
    return Threshold(1 / value, 1 / highest, 1 / lowest)


def _refitted(
    model: AgentModel, first: Fit, side: int, seed: int, device: str
) -> tuple[Fit, Threshold] | None:
    """Fit runs made at the estimated threshold, so that the answer is no extrapolation.

    The question is the stability of the equilibrium, so they start near it, in a world `side`
    times as wide: in a small one, noise drives the swings far away. Dependence on predators may
    show only here, so the forms compete again. The interval spans theirs, since form is a choice,
    and the estimates of an earlier refit, since a threshold that still moves is less certain.
    """
    found, name, best = None, model.capacity_parameter, first
    aim, steps = _in_model_units(first.hopf(), model).estimate, model.study_steps
    steps = max(steps // 3, 6 * steps // side**2) if side > 1 else 4 * steps
    forms = sorted({HOLLING, f"{HOLLING}:hassell-varley", first.name})
    estimates: list[float] = []
    for turn in (1, 2):
        if aim is None or found and abs(aim / getattr(model, name) - 1) < NEAR_ENOUGH:
            break
        centre = best.model.replace(K=best.hopf().numbers[0]).equilibrium()
        if centre is None:
            break
        starts = ring(np.log(centre * (1 if found else side**2)), np.full(2, REFIT_RADIUS), RING)
        model = model.changing_only(name, aim)
        world = (model.enlarged(side) if side > 1 else None) or model
        series = simulate(
            world,
            steps,
            RING,
            seed,
            first_run=turn * 10**8,
            interventions=held_at(model.species, starts, 0),
            device=device,
        )
        fits = {form: fit(form, series, seed=seed, check=False) for form in forms}
        best = best_response(fits)
        if best.hopf().status != "found":
            break
        ends = np.array(
            [result.hopf().numbers for result in fits.values() if result.hopf().estimate]
        )
        estimates += ends[:, 0].tolist()
        reach = np.append(ends, estimates)
        spanning = replace(best.hopf(), lower=reach.min(), upper=reach.max())
        found = best, _in_model_units(spanning, model, side)
        aim = found[1].estimate
    return found


def _held_against(hopf: Threshold, onset: pushing.Onset) -> Threshold:
    """Unsupported if the agents clearly contradict it. Otherwise it allows for their onset."""
    if hopf.status != "found" or onset.status == "undecided":
        return hopf
    (_, low, high), (tips, onset_low, onset_high) = hopf.numbers, onset.numbers
    if onset.status == "none" or max(low / onset_high, onset_low / high) > TOLERATED_GAP:
        reason = f"the equations give {hopf.brief}, but the agents' own onset is {onset.brief}"
        return Threshold(status="unsupported", reason=reason)
    return replace(hopf, lower=min(low, tips), upper=max(high, tips))


def study(
    model: AgentModel | type[AgentModel],
    steps: int | None = None,
    runs: int = 32,
    seed: int = 0,
    *,
    onset: bool = True,
    vary: str | None = None,
    device: str = "auto",
) -> Study:
    """Simulate, fit, run feeding trials, and test the fitted threshold against the agents.

    The push test runs where the model has a carrying capacity K and the fit finds a threshold,
    or in the parameter `vary`. `onset=False` skips it, and saves much of the time.
    """
    model, seed, notes = as_prey_and_predator(model, "a study"), valid_seed(seed), []
    capacity = model.capacity_parameter if model.capacity_parameter in model.declared else None
    if vary is not None:
        pushing.search_range(model, vary, None)
    rows = whole("runs", runs, 1, MOST_ROWS) * (
        whole("steps", model.study_steps if steps is None else steps, 1, MOST_ROWS) + 1
    )
    if rows > MOST_ROWS:
        raise InputError(
            f"a study fits at most {MOST_ROWS:,} rows, not {rows:,}; use fewer runs or steps"
        )
    series = _free_runs(model, steps, runs, seed, device)

    fits = _all_fits(series, seed)
    holling, best = fits[HOLLING], best_response(fits)
    if holling.status != "converged":
        raise ComputationError(f"the {HOLLING} fit to these runs did not converge")
    notes += holling.notes
    if best is not holling:
        notes.append(
            f"Kills depend on the number of predators too: {best.name.partition(':')[2]} is the "
            "best response."
        )

    thresholds, trials = {}, None
    try:
        trials = fit_response(feeding_trials(model, seed=seed, device=device), seed=seed)
        if holling.supported and trials.status == "converged":
            thresholds["trials, one predator"] = _in_model_units(
                _from_trials(trials, holling), model
            )
    except InputError as error:
        notes.append(f"Feeding trials gave no response: {error}.")
    thresholds["fit"] = hopf = _in_model_units(holling.hopf(), model)
    refit = None
    side = pushing.world_side(model, holling.data.means, bool(series.attrs["has_traits"]))
    if hopf.status == "found" and capacity and np.isfinite(getattr(model, capacity)):
        try:
            refit, hopf = _refitted(model, best, side, seed, device) or (None, hopf)
        except InputError as error:
            notes.append(f"Runs at the threshold allow no fit: {error}.")
        thresholds |= {"refit at the threshold": hopf} if refit else {}
    if model.closure_equations:
        try:
            budget = fit_energy_budget(model, seed=seed, device=device)
            fits[budget.name], thresholds[budget.name.replace("-", " ")] = budget, budget.hopf()
        except InputError as error:
            notes.append(f"The energy budget could not be fitted: {error}.")

    measured, swings = None, {}
    pushed: dict[str, Any] = {
        "seed": seed,
        "precision": ONSET_PRECISION,
        "side": side,
        "device": device,
    }
    if hopf.estimate and capacity:
        swings = _swings(model, hopf.estimate, seed, device)
    if onset and vary:
        measured = pushing.onset(model, vary, **pushed)
    elif onset and hopf.estimate and capacity:
        # The fit only says where to look. The push test's estimate does not use it.
        below = model.changing_only(capacity, hopf.estimate / 1.1)
        measured = pushing.onset(below, capacity, (hopf.estimate / 3, hopf.estimate * 3), **pushed)
    if measured:
        thresholds["agents, by push test"] = measured
        if measured.parameter == capacity:
            hopf = _held_against(hopf, measured)

    return Study(
        model,
        series,
        summarise(series),
        fits,
        refit,
        side**2 if refit else 1,
        trials,
        hopf,
        thresholds,
        measured,
        kill_curve(series),
        _kills_by_predators(series, holling),
        swings,
        best.regime(),
        mean_field(model),
        notes,
    )
