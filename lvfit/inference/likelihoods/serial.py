"""The bias that tallies have when one step's events are not independent of the last's.

Counts carry the recent noise. If that noise predicts events, as when births come at regular
intervals, a rate seems to depend on the counts. Taking the rate of the events that happened at
slightly shifted counts removes this to first order. For perfectly regular events the shift is half
an animal, which is the midpoint rule.
"""

from collections.abc import Mapping, Sequence

import numpy as np

CLEAR = 3.5  # Standard errors.
NEGLIGIBLE = 0.005  # As a bias in an elasticity.


def _recent(noise: np.ndarray, lengths: Sequence[int], window: int) -> np.ndarray:
    """At each step, the sum over the `window` steps before it in the same run."""
    totals, rows = np.cumsum(noise, axis=0) - noise, np.arange(len(noise))
    firsts = np.repeat(np.cumsum(lengths) - lengths, lengths)
    return totals - totals[np.maximum(rows - window, firsts)]


def shifts(
    seen: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
    changes: Mapping[str, np.ndarray],
    counts: np.ndarray,
    lengths: Sequence[int],
    window: int,
    known: Mapping[str, Sequence[float]],
) -> dict[str, list[float]]:
    """For each event that needs one, a shift in each state. The `known` ones are measured again."""
    residuals = {name: seen[name] - expected[name] for name in changes}
    noise = np.sum([np.outer(residuals[name], change) for name, change in changes.items()], axis=0)
    recent, found = _recent(noise, lengths, window), {}
    for name, residual in residuals.items():
        products = residual[:, None] * recent
        shift = -products.sum(axis=0) / max(seen[name].sum(), 1)
        is_clear = products.sum(axis=0) ** 2 > CLEAR**2 * (products**2).sum(axis=0)
        matters = np.abs(shift) * counts.mean(axis=0) > NEGLIGIBLE * counts.var(axis=0)
        applies = np.not_equal(known.get(name, 0), 0) if known else is_clear & matters
        if np.any(applies):
            found[name] = (shift * applies).tolist()
    return found


def noise_multipliers(
    totals: Mapping[str, float],
    changes: Mapping[str, np.ndarray],
    known: Mapping[str, Sequence[float]],
) -> np.ndarray:
    """For each state, its long-run variance over that of independent events, given the shifts."""
    independent = sum(totals[name] * change**2 for name, change in changes.items())
    lagged = sum(totals[name] * changes[name] * np.array(shift) for name, shift in known.items())
    return np.clip(1 - 2 * lagged / np.maximum(independent, 1e-300), 0.1, 1.5)
