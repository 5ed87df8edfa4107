"""Whether the fitted populations cycle by themselves, or only because noise keeps them going."""

from typing import TYPE_CHECKING

import numpy as np

from lvfit.inference.verdict import model_at

if TYPE_CHECKING:
    from lvfit.inference.fitted import Fit

LIMIT_CYCLE, NOISE_SUSTAINED, NO_CYCLES, UNDECIDED = (
    "limit cycle",
    "noise-sustained cycles",
    "no cycles",
    "undecided",
)


def regime(fit: "Fit") -> str:
    """From the profile interval of the equilibrium's damping ratio.

    Undecided if the interval holds zero, or if the equations do not describe the data.
    """
    values = fit.model.eigenvalues() if fit.status == "converged" else None
    if values is None or not fit.supported or abs(values[0].real) < 1e-9 * abs(values[0]):
        return UNDECIDED
    known = fit.options.fix.get(fit.options.vary)
    if known is not None and fit.threshold.status == "found" and fit.threshold.covers(known):
        return UNDECIDED
    objective = fit.uncertainty.optimum.objective

    def instability(points: np.ndarray) -> np.ndarray:
        found = [model_at(fit.equations, objective.values(point)).eigenvalues() for point in points]
        return np.array([np.nan if own is None else _instability(own) for own in found])

    centre = _instability(values)
    if fit.uncertainty.end(instability, -int(np.sign(centre)), 0.0) is None:
        return UNDECIDED
    return LIMIT_CYCLE if centre > 0 else NOISE_SUSTAINED if values.imag.any() else NO_CYCLES


def _instability(values: np.ndarray) -> float:
    """Minus the damping ratio of the leading pair. It stays smooth when they turn real."""
    pair = values[:2] if values[0].imag or not values[1].imag else values[[0, 0]]
    return float(pair.real.sum() / 2 / np.sqrt(np.abs(pair.prod()) + 1e-300))
