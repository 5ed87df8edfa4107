"""Fit an agent model's own parameters to a series."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from lvfit.agents.model import AgentModel
from lvfit.bridge.sources import ModelSource, as_model
from lvfit.core.errors import ComputationError, InputError, valid_seed, whole
from lvfit.core.estimates import Estimate
from lvfit.core.files import PathLike
from lvfit.core.machine import require_memory
from lvfit.core.parameters import Parameter
from lvfit.core.text import span
from lvfit.series import schema
from lvfit.series.clock import from_first_date
from lvfit.series.read import SeriesSource, read_series
from lvfit.series.variables import Vocabulary
from lvfit.surrogates.posterior import learning, predictive
from lvfit.surrogates.posterior.census import Census, census_of
from lvfit.surrogates.posterior.learning import Estimator
from lvfit.surrogates.posterior.result import Inferred, Posterior
from lvfit.surrogates.table import Resources, reference_table, stored_at
from lvfit.sweeps.design import Range, Ranges, checked_ranges
from lvfit.sweeps.sweep import runaway_note

USUAL_RUNS = 20_000
USUAL_SETS = 2000
FEWEST_SETS = 200
MOST_RUNS = 5_000_000
DRAWS = 4000
CHECKS = 200  # Data sets simulated at the posterior.
VAGUE = 0.75  # The posterior's sd over the prior's.
EDGE = 0.03  # Of a range.


def posterior_draws(estimator: Estimator, names: list[str], seed: int) -> xr.Dataset:
    census = estimator.census
    values, errors = estimator.draws(DRAWS, np.random.default_rng([seed, 3]))
    columns = dict(zip(names, values, strict=True))
    columns |= {f"sigma_{name}": errors[:, at] for at, name in enumerate(census.species)}
    return xr.Dataset({name: ("draw", column) for name, column in columns.items()})


def _central(draws: xr.DataArray) -> list[float]:
    return np.quantile(draws, [0.5, 0.025, 0.975], method="nearest").tolist()


def _estimates_and_notes(
    draws: xr.Dataset, ranges: Mapping[str, Range]
) -> tuple[dict[str, Inferred], list[str]]:
    found = {}
    notes = []
    for name, one in ranges.items():
        median, lower, upper = _central(draws[name])
        prior = one.share(one.value(np.linspace(0, 1, 1000)))
        if one.share(draws[name].values).std() > VAGUE * prior.std():
            found[name] = Inferred(None, lower, upper, "unidentified")
            continue
        found[name] = Inferred(median, lower, upper)
        if lower <= one.value(EDGE) or upper >= one.value(1 - EDGE):
            notes.append(
                f"The interval of {name} reaches an end of its range, which may be too narrow."
            )
    if unidentified := [name for name, one in found.items() if one.status == "unidentified"]:
        notes.insert(0, f"The data cannot tell {', '.join(unidentified)} within the range.")
    return found, notes


def _plan(census: Census, ceiling: float, out: PathLike | None) -> dict[str, Any]:
    """A stored table serves if it recorded every step of the data."""
    earlier = stored_at(out)
    repeats = len(census.counts)
    if earlier and "ranges" in earlier.settings:
        plan = {name: earlier.settings[name] for name in ("steps", "every", "at")}
        recorded = plan["at"] or [*range(0, plan["steps"], plan["every"]), plan["steps"]]
        stored_ceiling = earlier.settings.get("ceiling")
        if (stored_ceiling or np.inf) < ceiling:
            raise InputError(
                f"the runs in {out} were given up at a count of {stored_ceiling:,.0f}, which is "
                "too low for these data; choose another `out=`"
            )
        if np.isin(census.steps, [0, *recorded]).all():
            return plan | {"repeats": repeats, "ceiling": stored_ceiling}
    plan = {"steps": int(census.steps[-1]), "at": census.steps.tolist()}
    return plan | {"repeats": repeats, "ceiling": ceiling}


def _sound_sets(states: np.ndarray, model: AgentModel, fewest: int) -> np.ndarray:
    """The data did not explode, so leaving out the sets that did leaves the posterior as it is."""
    is_sound = np.isfinite(states).all(axis=(1, 2, 3))
    if is_sound.sum() < fewest:
        raise ComputationError(
            f"{model.name} exploded or returned NaN in {(~is_sound).sum():,} of {len(states):,} "
            "simulated data sets; narrow the ranges, or raise `simulations=`"
        )
    return is_sound


def infer(
    model: ModelSource,
    series: SeriesSource,
    unknown: Ranges,
    *,
    simulations: int | None = None,
    error: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    **resources: Unpack[Resources],
) -> Posterior:
    """The posterior of an agent model's own parameters, given a series.

    Days, weeks, months and years are converted to the model's unit, and a time may lie a tenth of
    the usual gap from a step. The counting error is lognormal, or negative-binomial for whole
    counts that return from zero, and its fitted sd is at most 1. It needs at least 200 runs for
    each replicate in the data. Without `out` the runs are deleted, unless a failure leaves finished
    ones.

    Args:
        model: An agent model or its class, a simulator's function, or a Mesa model's class. It
            gives the parameters that are known.
        series: A series, or anything that `lvfit.read` opens. Its time counts from the model's
            start.
        unknown: The lowest and highest value of each parameter to fit. A positive range is a
            log-uniform prior, and any other a uniform one.
        simulations: The number of runs. By default those in `out`, or else 20,000, or 2,000 for
            each replicate in the data if that is more.
        error: The counting error, as the sd of a log count. By default it is fitted.
        seed: The same seed gives the same result.
        out: A folder that keeps the runs, where the same call resumes, reuses or extends them.
        **resources: `scheduler`, `device` and `workers`, as for `sweep`.

    Examples:
        >>> lvfit.infer(lvfit.WolfSheep(), "counts.csv", {"wolf_gain": (10, 40)})
    """
    model = as_model(model)
    seed = valid_seed(seed)
    ranges = checked_ranges(model, unknown)
    series = from_first_date(read_series(series, model.species))
    error = None if error is None else Parameter(at_least=0, at_most=3).checked("error", error)
    census = census_of(series, model)
    earlier = stored_at(out)
    repeats, times, species = census.counts.shape
    usual = earlier.runs if earlier else max(USUAL_RUNS, USUAL_SETS * repeats)
    runs = whole("simulations", usual if simulations is None else simulations, 1, MOST_RUNS)
    if runs < FEWEST_SETS * repeats:
        raise InputError(f"these data need at least `simulations={FEWEST_SETS * repeats}`")
    runs -= runs % repeats
    require_memory(12 * runs * times * species, "these simulations", "use fewer, or fewer times")
    plan = _plan(census, predictive.ceiling_for(model, census), out)
    with reference_table(model, ranges, runs, out, seed=seed, **plan, **resources) as table:
        parts = (predictive.states_of(one, census.steps, census.species) for one in table.pieces())
        states = np.concatenate(list(parts)).reshape(-1, repeats, times, species)
        values = np.column_stack(list(table.values.values()))[::repeats].astype(float)
        points = table.design.points(np.arange(0, runs, repeats))
    runaways = int(np.isnan(states).any(axis=(2, 3)).sum())
    if runaways:
        is_sound = _sound_sets(states, model, FEWEST_SETS // 2)
        values, states, points = (rows[is_sound] for rows in (values, states, points))
    train = partial(
        learning.train_estimator, census, list(ranges.values()), values, states, points, seed
    )
    estimator = learning.with_fitted_errors(census, train, error)
    draws = posterior_draws(estimator, list(ranges), seed)
    device = resources.get("device", "auto")

    some = draws.isel(draw=slice(CHECKS))
    at_draws = {name: some[name].values for name in ranges}
    likely = predictive.states_at(model, at_draws, census.steps, census, repeats, seed, device)
    error_names = [f"sigma_{name}" for name in census.species]
    sigmas = np.column_stack([some[name] for name in error_names])
    is_sound = _sound_sets(likely, model, predictive.FEWEST_ALIKE)
    counts = census.observe(likely[is_sound], sigmas[is_sound], np.random.default_rng([seed, 4]))
    fault = predictive.misfit(census, counts)
    parameters, notes = _estimates_and_notes(draws, ranges)
    errors = {name: Estimate(*_central(draws[name])) for name in error_names}
    coverage = dict(zip(ranges, estimator.coverage.tolist(), strict=False))
    covered = span(f"{min(coverage.values()):.0%}", f"{max(coverage.values()):.0%}")
    notes.append(
        f"On {estimator.held_out:,} held-out data sets the intervals covered {covered}, and were "
        "then corrected to 95%."
    )
    if runaways:
        notes.append(f"{runaway_note(runaways, runs)} They count as unlike the data.")
    if fault:
        parameters = dict.fromkeys(ranges, Inferred(status="unidentified"))
        errors = {}
        said = f"The data are unlike anything that {model.name} does in these ranges: {fault}."
        notes = [Vocabulary(series)(said)]
    dims = ("draw", *schema.DIMS)
    variables = {name: (dims, counts[..., at]) for at, name in enumerate(census.species)}
    predicted = xr.Dataset(variables, {"time": census.steps / census.steps_a_unit})
    described = {"model": model.name, "seed": seed, "supported": int(not fault)}
    return Posterior(
        parameters,
        errors,
        draws.assign_attrs(schema.attributes(described)),
        predicted,
        not fault,
        coverage,
        runs,
        [*census.notes, *notes],
        series,
        ranges,
        model,
        estimator,
        device,
        runaways,
    )
