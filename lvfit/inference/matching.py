"""Starting values for any equations, by matching their growth rates to the data's."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from lvfit.core.errors import InputError
from lvfit.core.kernels import Kernel, once
from lvfit.equations.model import Equations
from lvfit.inference.data import Data
from lvfit.inference.unknowns import of_parameters
from lvfit.series.periods import evenly_spaced

POINTS = 256
ATTEMPTS = 40
KEPT = 8


@once
def _growth_kernel(equations: type[Equations]) -> Kernel:
    def growth(values: Any, log_states: Any) -> Any:
        def one(own: Any, states: Any) -> Any:
            model = equations.unchecked(dict(zip(equations.declared, own, strict=True)))
            rates, turnover = model.per_head(list(states.T))
            return jnp.stack(jnp.broadcast_arrays(*rates, *turnover), axis=1)

        return jax.vmap(one)(values, log_states)

    return Kernel(growth, x64=True)


def _samples(data: Data, pace: float) -> tuple[np.ndarray, np.ndarray]:
    """Log states and their growth over short windows, at `POINTS` places. Zero where hidden."""
    levels, growth = [], []
    for run in data.head(50_000).runs:
        spacing, grid = evenly_spaced(run.time, run.time)
        logs = np.zeros((len(grid), len(data.states)))
        for index, values in enumerate(run.counts.T):
            if (values > 0).any():
                logs[:, index] = np.interp(grid, run.time[values > 0], np.log(values[values > 0]))
            elif data.observed[index]:
                logs[:, index] = np.log(data.means[index])
        window = int(np.clip(0.4 / pace / spacing, 1, len(grid) - 1))
        area = np.cumsum(logs, axis=0) - logs / 2
        levels.append((area[window:] - area[:-window]) / window)
        growth.append((logs[window:] - logs[:-window]) / (window * spacing))
    chosen = np.linspace(0, sum(map(len, levels)) - 1, POINTS).astype(int)
    return np.concatenate(levels)[chosen], np.concatenate(growth)[chosen]


def matched_starts(
    equations: type[Equations],
    data: Data,
    fixed: dict[str, float],
    pace: float,
    random: np.random.Generator,
) -> Iterator[dict[str, float]]:
    """A hidden state is taken to stand still at a fitted level. Defaults serve as first hints."""
    declared, hidden = equations.declared, ~np.array(data.observed)
    hints = {
        n: p.default if isinstance(p.default, int | float) else 1.0 for n, p in declared.items()
    }
    unknowns = of_parameters(declared, hints)
    levels, growth = _samples(data, pace)
    size = float(np.log(np.nanmean(data.means)))
    scale = np.where(hidden, 3 * pace, growth.std(axis=0) + 0.01 * pace)

    def values_at(points: np.ndarray) -> np.ndarray:
        columns = [
            np.full(len(points), fixed[own.name])
            if own.name in fixed
            else own.typical * column
            if own.kind == "real"
            else np.minimum(own.lowest + own.typical * np.exp(column), own.highest)
            for own, column in zip(unknowns, points.T, strict=False)
        ]
        return np.stack(columns, axis=1)

    def misses(point: np.ndarray, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = point + 1e-6 * np.eye(len(point) + 1, len(point), -1)
        states = np.repeat(levels[None], len(points), axis=0)
        states[:, :, hidden] = size + points[:, None, len(unknowns) :]
        rates, turnover = np.split(
            np.asarray(_growth_kernel(equations)(values_at(points), states)), 2, axis=2
        )
        with np.errstate(all="ignore"):
            # Weak pulls toward the anchor, and toward events as fast as the cycle, settle
            # whatever the growth rates leave open.
            speed = np.log(np.maximum(turnover.mean(axis=1), 1e-3 * pace) / (2 * pace))
            found = np.hstack(
                [
                    ((rates - growth) / scale).reshape(len(points), -1),
                    0.7 * speed,
                    0.2 * (points - anchor),
                ]
            )
        found = np.nan_to_num(np.arcsinh(found), nan=50, posinf=50, neginf=-50)
        return found[0], (found[1:] - found[0]).T / 1e-6

    found = []
    for attempt in range(ATTEMPTS):
        anchor = random.normal(0, 4 * attempt / ATTEMPTS, len(unknowns) + hidden.sum())
        result = optimize.least_squares(
            lambda x, anchor=anchor: misses(x, anchor)[0],
            anchor,
            lambda x, anchor=anchor: misses(x, anchor)[1],
            bounds=(-40, 40),
            max_nfev=60,
            ftol=1e-4,
        )
        found.append((np.sum(result.fun[: -len(anchor)] ** 2), result.x))
    if not np.isfinite(found[0][0]):
        raise InputError(f"the rates of {equations.name} cannot be computed at these data")
    points = [point for _, point in sorted(found, key=lambda pair: pair[0])[:KEPT]]
    for point in [points[0], np.zeros(len(points[0])), *points[1:]]:
        means = data.means.copy()
        means[hidden] = np.exp(size + point[len(unknowns) :])
        values = dict(zip(declared, values_at(point[None])[0], strict=True))
        yield values | {
            f"level_{name}": mean for name, mean in zip(data.states, means, strict=True)
        }
