"""Fits the energy-budget equations to runs of a grid model."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lvfit.agents.interventions import IDLE, hold
from lvfit.agents.model import AgentModel
from lvfit.agents.models import AGENT_MODELS
from lvfit.agents.models.pasture import Pasture
from lvfit.agents.simulate import simulate
from lvfit.core.errors import InputError
from lvfit.core.estimates import Threshold
from lvfit.equations.energy_budget import EnergyBudget
from lvfit.inference.events import TURNOVER
from lvfit.inference.fit import fit
from lvfit.inference.fitted import Fit
from lvfit.series.read import read_series
from lvfit.series.schema import SPECIES

FREE_RUNS = 24
CLOSURE_ERROR = 0.1  # Relative. A threshold's statistical interval is widened by this at each end.


def _agents_own(model: type[AgentModel] | None, series: xr.Dataset) -> dict[str, float]:
    """The equations' parameters that the agents' rules state outright."""
    if model is None or not issubclass(model, Pasture):
        return {}
    given = json.loads(series.attrs["parameters"])
    named = {ours: given[theirs] for ours, theirs in model.budget._asdict().items()}
    return named | {"cells": given["size"] ** 2, "grass_regrowth": given["grass_regrowth"]}


def _design(model: Pasture, seed: int, device: str) -> xr.Dataset:
    """Free runs, and runs held across the counts that those reach.

    Along a free cycle the states move together, and the animals' clustering with them. Held
    runs tell their effects apart.
    """
    free = simulate(model, runs=FREE_RUNS, seed=seed, interventions=[IDLE], device=device)
    together = free.where((free["prey"] > 0) & (free["predator"] > 0))
    random, plan = np.random.default_rng(seed), []
    for species in SPECIES:
        ends = np.log(np.nan_to_num(together[species].quantile([0.1, 0.9]).values, nan=1))
        plan.append(hold(species, np.rint(np.exp(random.uniform(ends[0], ends[1], 2 * FREE_RUNS)))))
    held = simulate(
        model,
        model.study_steps * 2 // 5,
        2 * FREE_RUNS,
        seed,
        first_run=FREE_RUNS,
        interventions=plan,
        device=device,
    )
    free, held = EnergyBudget.completed(free), EnergyBudget.completed(held)
    settled = held.isel(time=slice(model.study_steps // 20, None))
    return xr.concat([own.drop_vars("step") for own in (free, settled)], "run", join="outer")


def _allowing_for_closures(threshold: Threshold) -> Threshold:
    _, lower, upper = threshold.numbers
    return replace(threshold, lower=lower * (1 - CLOSURE_ERROR), upper=upper * (1 + CLOSURE_ERROR))


def fit_energy_budget(
    source: Any,
    *,
    vary: str | None = None,
    fix: dict[str, float] | None = None,
    seed: int = 0,
    **options: Any,
) -> Fit:
    """Fit the closures to tallies, and state the threshold in the agents' own parameter `vary`.

    `source` is a grid model, which is then run for the purpose, or a series of one. The agents'
    own parameters come from it, or else from `fix`. `vary` is by default the predators' gain.
    `device` is where the agents run, or for a series where the fit does.
    """
    if isinstance(source, Pasture):
        series = _design(source, seed, options.pop("device", "auto"))
    else:
        series = read_series(source)
    kind = (
        type(source)
        if isinstance(source, Pasture)
        else AGENT_MODELS.get(series.attrs.get("model", ""))
    )
    fixed = _agents_own(kind, series) | dict(fix or {})
    if missing := [name for name in list(EnergyBudget.declared)[:6] if name not in fixed]:
        raise InputError(
            f"this series does not say what {', '.join(missing)} were; give each with `fix=`"
        )
    theirs = kind.budget._asdict() if kind and issubclass(kind, Pasture) else {}
    vary = next((ours for ours, name in theirs.items() if name == vary), vary)
    options = {"method": "events", "check": False, **options}
    found = fit(EnergyBudget, series, vary=vary, fix=fixed | {TURNOVER: 0}, seed=seed, **options)
    name = theirs.get(found.options.vary, found.options.vary)
    note = f"The threshold's interval allows {CLOSURE_ERROR:.0%} for the error of the closures."
    return replace(
        found,
        threshold=replace(_allowing_for_closures(found.threshold), parameter=name),
        notes=[*found.notes, note],
    )
