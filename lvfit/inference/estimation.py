"""Finds the maximum likelihood of a series, by any method."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from lvfit.core.errors import InputError
from lvfit.equations.extensions.drivers import SEASON, USUAL_SPREAD, random_effects
from lvfit.inference.likelihoods.assemble import build, objective_for
from lvfit.inference.likelihoods.method import Method
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.optimise.search import (
    RIVAL,
    ROUGHLY,
    SAME_OPTIMUM,
    Optimum,
    StartCounts,
    descend,
    polish,
)
from lvfit.inference.optimise.unknowns import checked_values
from lvfit.inference.options import Options
from lvfit.numerics.minimise import Minimum, minimise
from lvfit.series.trials import Trials

SPARE_OBSERVATIONS = 4
FROM_DEFAULTS = 15  # Evaluations, after which that start must be near the best to go on.
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def _seasonal_names(method: Method) -> dict[str, str]:
    """The name of each season's amplitude, with that of its peak."""
    return {d.names[0]: d.names[1] for d in method.equations.drivers if d.kind == SEASON}


def _with_signed_amplitudes(objective: Objective, waves: Mapping[str, str]) -> Objective:
    """Otherwise a search that starts at the wrong phase stops at an amplitude of zero."""
    signed = {name for name, peak in waves.items() if peak not in objective.fixed}
    unknowns = [replace(u, kind="real") if u.name in signed else u for u in objective.unknowns]
    return replace(objective, unknowns=unknowns) if signed else objective


def _with_positive_amplitudes(
    values: dict[str, Any], waves: Mapping[str, str], period: Any
) -> dict[str, Any]:
    for amplitude, peak in waves.items():
        values[peak] = (values[peak] + period / 2 * (values[amplitude] < 0)) % period
        values[amplitude] = abs(values[amplitude])
    return values


def _start_points(
    objective: Objective, guesses: Iterator[Mapping[str, float]], method: Method
) -> Iterator[np.ndarray]:
    """Starts as coordinates. After the first few, the noise terms and unseen starts vary too."""
    data = method.data
    random = np.random.default_rng([method.options.seed, 1])
    hidden = [f"start_{name}" for n, name in enumerate(data.states) if not data.observed[n]]
    noise_guesses = method.noise_guesses()
    phases = set(_seasonal_names(method).values())
    for number, guess in enumerate(guesses):
        is_early = number < len(noise_guesses)
        if is_early:
            guess = {**guess, **noise_guesses[number]}
        point = objective.point(guess, inside=0.05)
        for index, unknown in enumerate(objective.free):
            if (stem := unknown.name.partition("[")[0]) in hidden:
                level = guess["level" + stem.removeprefix("start")]
                point[index] = unknown.coordinate(level) + random.normal(0, 0.7 if number else 0)
            elif unknown.period:  # A small amplitude, and phases spread over the period.
                phase = number * GOLDEN_ANGLE % (2 * np.pi)
                point[index] = phase if unknown.name in phases else 0.3
            elif unknown.in_array and number:
                point[index] += random.normal(0, 0.1)
            elif unknown.name not in guess and unknown.may_vanish and not is_early:
                point[index] = random.uniform(0.4, 2)
        yield point


def _own_starts(
    method: Method, objective: Objective, guess: Mapping[str, float]
) -> list[np.ndarray]:
    """The user's start and the equations' defaults, each completed by a guess from the data."""
    equations = method.equations
    stated = {name: one.default for name, one in equations.declared.items()}
    numbers = {name: v for name, v in stated.items() if not (v is None or callable(v))}
    starts = [equations.flattened(numbers)]
    if method.options.start:
        starts.append(checked_values(objective.unknowns, method.options.start))
    return [objective.point({**guess, **start}, inside=0.05) for start in starts]


def _multistart(
    method: Method, objective: Objective, guesses: Iterator[Mapping[str, float]]
) -> tuple[Minimum, StartCounts]:
    first = next(guesses)
    own = _own_starts(method, objective, first)
    best, counts = method.search(
        objective, _start_points(objective, chain([first], guesses), method)
    )
    # Defaults may be in other units than the data, and are then not worth following for long.
    own[0] = minimise(objective.problem, own[0], ROUGHLY, FROM_DEFAULTS).point
    if not objective.value(own[0]) < best.value + RIVAL:
        del own[0]
    for found in (descend(objective, start) for start in own):
        if found.value < best.value - SAME_OPTIMUM:
            counts = counts._replace(agreed=0, others=[*counts.others, best.point])
            best = found
        if found.value < best.value + SAME_OPTIMUM:
            counts = counts._replace(tried=counts.tried + 1, agreed=counts.agreed + 1)
    return best, counts


def _refuse_contradictions(options: Options) -> None:
    for name, value in options.fix.items():
        low, high = options.bounds.get(name, (value, value))
        if not low <= value <= high or options.start.get(name, value) != value:
            raise InputError(f"{name} is fixed at {value:g}, against its start or bounds; drop one")


def estimate(
    method: Method,
    trials: Trials | None,
    cheaper: Callable[[Objective, Mapping[str, float]], Objective] | None = None,
) -> tuple[Optimum, StartCounts]:
    """The best optimum, and how the starts fared.

    From the objective and a guess, `cheaper` gives an equal objective that costs less.
    """
    _refuse_contradictions(method.options)
    deadline = time.monotonic() + (method.options.max_seconds or np.inf)
    objective, guesses = objective_for(method, trials)
    objective = replace(objective, deadline=deadline)
    unknowns = sum(not unknown.penalised for unknown in objective.free)
    needed = unknowns + (SPARE_OBSERVATIONS if objective.free else 0)
    if objective.observations < needed:
        raise InputError(
            f"too few rows: {objective.observations} usable values cannot determine "
            f"{unknowns} unknowns; at least {needed} are needed, or fix some with `fix=`"
        )
    first = next(guesses)
    if cheaper:
        objective = cheaper(objective, first)
    searched = objective
    rough = method.approximated()
    sample = method.data_for_search()
    if rough is not method or sample is not method.data:
        options = replace(method.options, fix=dict(objective.fixed))
        searched = build(replace(rough, data=sample, options=options), trials, first)
    # Far from the optimum a spread runs to either limit, and stays there.
    spreads = (one.sd for one in random_effects(method.equations) if one.sd not in objective.fixed)
    if held := {name: method.options.start.get(name, USUAL_SPREAD) for name in spreads}:
        searched = searched.fixing(held)
    waves = _seasonal_names(method)
    searched = _with_signed_amplitudes(replace(searched, deadline=deadline), waves)
    best, counts = _multistart(method, searched, chain([first], guesses))

    def in_full(point: np.ndarray) -> np.ndarray:
        period = method.equations.forcing_period
        return objective.point(_with_positive_amplitudes(searched.values(point), waves, period))

    point = in_full(best.point)
    if not np.isfinite(objective.value(point)):
        point = objective.point(first, inside=0.3)
    optimum = polish(objective, point, list(map(in_full, counts.others)))
    if np.isfinite(optimum.value):
        optimum = method.simplified(optimum)
    return optimum, counts
