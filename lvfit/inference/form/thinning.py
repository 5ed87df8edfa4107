"""Leaves out rows that say little more about the rates, so that flexible rates fit sooner.

What a series says about the rates grows with its span. Where counts are nearly exact, rows that lie
close together add only to what is known of the noise.
"""

from dataclasses import replace

import numpy as np
import scipy

from lvfit.inference.likelihoods.assemble import build
from lvfit.inference.likelihoods.method import Method
from lvfit.inference.likelihoods.observations import LONGEST_GAPS
from lvfit.inference.optimise.search import Optimum
from lvfit.numerics.minimise import inverse_root
from lvfit.series.trials import Trials

FEWEST_ROWS = 1000  # That are kept in all.
FEWEST_OF_A_RUN = 5
MOST_WIDENING = 1.15  # Of the standard error of any combination of the equations' parameters.


def thin(method: Method, every: int) -> Method:
    """The same likelihood on every nth row."""
    data = method.data
    if every == 1:
        return method
    fewer = replace(data.thinned(every), alone=data.alone, endings=data.endings)
    return replace(method, data=replace(fewer, known_frequency=data.frequency))


def _covariance(information: np.ndarray, is_wanted: list[bool]) -> np.ndarray:
    """That of the wanted unknowns' logs or scaled values."""
    rows = inverse_root(information, 1.0)[is_wanted]
    return rows @ rows.T


def harmless_thinning(method: Method, trials: Trials | None, optimum: Optimum) -> int:
    """The largest n such that every nth row gives nearly the standard errors of all the rows."""
    data = method.data
    objective = optimum.objective
    values = optimum.values
    is_rate = [one.name in method.equations.flat_names for one in objective.free]
    has_kills = method.options.kills or method.options.kill_rate
    if has_kills or not (method.estimates_states and any(is_rate)):
        return 1
    every = min(
        int(LONGEST_GAPS[0] / (data.frequency * data.spacing)),
        len(data.counts) // FEWEST_ROWS,
        min(map(len, data.runs)) // FEWEST_OF_A_RUN,
    )
    if every < 2:
        return 1
    of_all = _covariance(optimum.expansion.curvature, is_rate)
    levels = {f"level_{state}": 1.0 for state in data.states}
    while every > 1:
        fewer = thin(method, every)
        if fewer.data.observed == data.observed:
            terms = build(fewer, trials, values | levels).terms
            value, _, information = replace(objective, terms=terms).expand(optimum.point)
            # Longer gaps may take more steps than the integrator is allowed.
            if np.isfinite(value):
                widening = scipy.linalg.eigvalsh(_covariance(information, is_rate), of_all).max()
                if widening < MOST_WIDENING**2:
                    return every
        every //= 2
    return 1
