"""Finds the maximum likelihood of a series by any of the three methods."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError
from lvfit.equations.model import Equations
from lvfit.inference import likelihoods, starts
from lvfit.inference.data import Data, prepare
from lvfit.inference.events import TURNOVER, tally_names
from lvfit.inference.intervals import Uncertainty
from lvfit.inference.objective import Objective
from lvfit.inference.optimise import Minimum, minimise
from lvfit.inference.options import Options
from lvfit.inference.search import ROUGHLY, Optimum, Tally, best_of, polish
from lvfit.series.schema import SPECIES
from lvfit.series.trials import Trials

SEARCH_ROWS = 600  # The filter tries its starts on about this much of the data.
SPARE_OBSERVATIONS = 4


def _points(
    objective: Objective, guesses: Iterator[Mapping[str, float]], data: Data, seed: int
) -> Iterator[np.ndarray]:
    """Starts as coordinates. After the first, the noise terms and unseen starts vary too."""
    random = np.random.default_rng([seed, 1])
    hidden = [
        f"start_{name}" for name, seen in zip(data.states, data.observed, strict=True) if not seen
    ]
    for number, guess in enumerate(guesses):
        point = objective.point(guess, inside=0.05)
        for index, own in enumerate(objective.free):
            if own.name.partition("[")[0] in hidden:
                level = guess["level" + own.name.partition("[")[0].removeprefix("start")]
                point[index] = own.coordinate(level) + random.normal(0, 0.7 * bool(number))
            elif own.name not in guess and own.folded and number:
                point[index] = random.uniform(0.4, 2)
        yield point


def _search_trajectory(
    objective: Objective, points: Iterator[np.ndarray], data: Data
) -> tuple[Minimum, Tally]:
    pace = starts.frequency(data)
    # Data that one solution describes well have a clear best optimum. Others have many, and
    # there a pull leads every start to the same one, so later starts get less of it.
    pulls = [(0.7, 0.15), (0.4,), (0.15,), (0.05,), ()]

    def descend(objective: Objective, start: tuple[np.ndarray, tuple[float, ...]]) -> Minimum:
        point, stages = start
        for pull in stages:
            point = minimise(objective.with_settings(pull=pull * pace), point, 0.01, rounds=2).point
        return minimise(objective, point, ROUGHLY, rounds=8)

    cycles = sum(run.time[-1] - run.time[0] for run in data.runs) * pace / (2 * np.pi)
    most = int(np.clip((480 / len(data.counts)) ** 2, 2, 60))
    return best_of(
        descend,
        objective,
        zip(islice(points, most), cycle(pulls)),
        agreement=3 if cycles < 2.5 else most,
    )


def _without_needless_turnover(optimum: Optimum) -> Optimum:
    """Keep the term for background deaths only if the tallies call for it."""
    objective = optimum.objective
    if TURNOVER in objective.fixed:
        return optimum
    simpler = objective.fixing({TURNOVER: 0.0})
    axis = np.array([own.name == TURNOVER for own in objective.free], float)
    allowed = 2 * Uncertainty(optimum).critical_root(axis) ** 2
    found = minimise(simpler, simpler.point(optimum.values, inside=0.05), ROUGHLY)
    return polish(simpler, found.point) if 2 * (found.value - optimum.value) < allowed else optimum


def prepared(equations: type[Equations], series: xr.Dataset, options: Options) -> Data:
    if not set(SPECIES) <= set(equations.states):
        raise InputError(f"the states of {equations.name} must include prey and predator")
    series, tallies = equations.completed(series), {"kills", *tally_names(equations)}
    return prepare(series, equations.states, sorted(tallies), options.pool, options.drop_zeros)


def objective_for(
    equations: type[Equations], data: Data, trials: Trials | None, options: Options
) -> tuple[Objective, Iterator[Mapping[str, float]]]:
    """The objective, and guesses at its parameters."""
    guesses = starts.guesses(equations, data, options.fix, options.seed)
    first = next(guesses)
    return likelihoods.build(equations, data, trials, options, first), chain([first], guesses)


def estimate(
    equations: type[Equations],
    data: Data,
    trials: Trials | None,
    options: Options,
) -> tuple[Optimum, Tally]:
    """The best optimum, and how the starts fared."""
    objective, guesses = objective_for(equations, data, trials, options)
    needed = len(objective.free) + SPARE_OBSERVATIONS * bool(objective.free)
    if objective.observations < needed:
        raise InputError(
            f"too few rows: {objective.observations} usable values cannot determine "
            f"{len(objective.free)} unknowns; at least {needed} are needed, or fix some with `fix=`"
        )
    first = next(guesses)
    guesses = chain([first], guesses)

    searched = objective
    if options.method == "filter" and len(data.counts) > 1.5 * SEARCH_ROWS:
        every = (
            1
            if options.kills or np.isnan(data.counts[:, list(data.observed)]).mean() > 0.2
            else int(max(1, np.nan_to_num(data.period / 25 / data.spacing)))
        )
        sample = data.thinned(every) if every > 1 else data
        searched = likelihoods.build(
            equations,
            sample.head(SEARCH_ROWS),
            trials,
            replace(options, fix=dict(objective.fixed)),
            first,
        )
    points = _points(searched, guesses, data, options.seed)
    if options.method == "trajectory":
        best, tally = _search_trajectory(objective, points, data)
    else:
        agreement = 2 if len(data.counts) > 200 and all(data.observed) else 4
        best, tally = best_of(
            lambda own, point: minimise(own, point, ROUGHLY, rounds=8),
            searched,
            islice(points, 4 * agreement),
            agreement,
        )
    point = (
        best.point
        if searched is objective
        else objective.point(searched.values(best.point), inside=0.3)
    )
    if searched is not objective and not np.isfinite(objective.value(point)):
        point = objective.point(first, inside=0.3)
    optimum = polish(objective, point)
    if options.method == "events" and np.isfinite(optimum.value):
        optimum = _without_needless_turnover(optimum)
    return optimum, tally
