"""How far states other than the counts could move a threshold that was fitted to tallies."""

import numpy as np
import xarray as xr

from lvfit.equations.model import Equations
from lvfit.equations.stability import equilibria
from lvfit.equations.stability.linearisation import vector_of
from lvfit.inference.likelihoods.events import rates_at
from lvfit.inference.likelihoods.tallies import tallied_changes

BLOCKS_A_CYCLE = 16
CLEAR = 3.0  # Standard errors by which a persistent residual must differ from zero.
NUDGE = 0.02  # In log K, for the slope of the trace.


def persistent_variance(residuals: np.ndarray, block: int) -> float:
    """The covariance of neighbouring blocks' means, or zero if chance could explain it.

    Independent events add nothing to it, so it is the variance of a slow hidden cause.

    Args:
        residuals: A row for each run, with NaN where a species is absent.
        block: The steps in a block.
    """
    steps = residuals.shape[1] // block * block
    centred = residuals[:, :steps] - np.nanmean(residuals)
    means = centred.reshape(len(residuals), -1, block).mean(axis=2)
    products = means[:, 1:] * means[:, :-1]
    products = products[np.isfinite(products)]
    if products.sum() <= CLEAR * np.linalg.norm(products):
        return 0.0
    return float(products.mean())


def _jacobian(equations: Equations, capacity: float) -> np.ndarray | None:
    varied = equations.replace(**{equations.hopf_parameter: capacity})
    state = varied.equilibrium()
    if state is None:
        return None
    return equilibria.linearise(varied, np.log(state))[1]


def omitted_variable_bound(equations: Equations, series: xr.Dataset) -> float:
    """The largest share by which one over the true threshold may lie below the fitted one.

    Where a rate has a persistent residual, it depends on some hidden state, such as the animals'
    layout. The part of that state which moves with the counts leaves no residual, and biases the
    rate's slope. It is taken to be no larger than the part that shows.

    A regression takes persistent errors for persistence of the counts themselves, so the fitted
    equilibrium is too unstable. The bound is therefore on one side, and is negative if a larger
    K makes the equilibrium more stable.

    Args:
        equations: Two species' fitted equations, whose `hopf_parameter` is a carrying capacity K.
        series: The runs behind them, made near the threshold, with the tallies of every step.
    """
    capacity = equations.parameters[equations.hopf_parameter]
    below = _jacobian(equations, capacity * np.exp(-NUDGE))
    above = _jacobian(equations, capacity * np.exp(NUDGE))
    if below is None or above is None:
        return np.inf
    slope = np.trace(above - below) / (2 * NUDGE)
    period = 2 * np.pi / np.sqrt(abs(np.linalg.det(above)))
    step = float(series["time"][1] - series["time"][0])
    block = max(1, round(period / step / BLOCKS_A_CYCLE))

    counts = series[list(equations.species)].to_dataarray().values[..., :-1]
    coexist = (counts > 0).all(axis=0)
    counts = np.where(coexist, counts, np.nan)
    # Turnover is constant per head, and so is no part of a residual's variance.
    vector = np.append(vector_of(equations), 0.0)
    rates = rates_at(type(equations), vector, counts.reshape(len(counts), -1).T)
    hidden = np.zeros(len(counts))
    for name, changes in tallied_changes(type(equations)).items():
        excess = series[name].values[:, 1:] / step - rates[name].reshape(coexist.shape)
        for species, change in changes.items():
            index = equations.species.index(species)
            hidden[index] += persistent_variance(change * excess / counts[index], block)
    precision = np.linalg.inv(np.cov(np.log(counts[:, coexist])))
    return float(np.sqrt(hidden @ np.diag(precision)) / slope)
