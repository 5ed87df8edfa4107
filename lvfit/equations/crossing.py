"""Where equations without a formula change stability, for many nearby sets of parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lvfit.core.kernels import Kernel, kernel_for
from lvfit.equations.dynamics import Dynamics
from lvfit.equations.stability import instability

REACH = float(np.log(100))  # Of the search, in the log of the parameter.
STEP = 0.15


@kernel_for
def _conditions_kernel(equations: type[Dynamics], parameter: str) -> Kernel:
    place, states = equations.flat_names.index(parameter), len(equations.states)

    def conditions(
        given: Array, held: dict[str, Array], step: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        logs, vector = given[:states], given[states + 1 :].at[place].set(jnp.exp(given[states]))
        growth = equations.from_vector(vector).with_inputs(**held).growth
        jacobian, rates = jax.jacfwd(lambda at: (growth(at),) * 2, has_aux=True)(logs)
        found = jnp.append(rates, instability(jacobian - step / 2 * jacobian @ jacobian))
        return found, (found, jacobian)

    return Kernel(jax.jacfwd(conditions, has_aux=True), x64=True)


class Point(NamedTuple):
    """An equilibrium. `place` has the log states, and then the log of the parameter."""

    place: np.ndarray
    instability: float
    slopes: np.ndarray  # Of the growth rates and the instability, by `place` and the parameters.

    def gradient(self, of_crossing: bool) -> np.ndarray:
        """By the parameters: of a crossing's place in the parameter, or else of the instability."""
        size = len(self.place)
        if of_crossing:
            return -np.linalg.solve(self.slopes[:, :size], self.slopes[:, size:])[-1]
        moves = np.linalg.solve(self.slopes[:-1, : size - 1], self.slopes[:-1, size:])
        return self.slopes[-1, size:] - self.slopes[-1, : size - 1] @ moves


@dataclass(frozen=True)
class Crossing:
    """The search begins at `start`, a guess at an equilibrium's place.

    With `enriches`, cycles lie at higher values, so it looks in one direction only. With a `step`,
    stability is that of Euler's map of this length, to first order in it.
    """

    equations: type[Dynamics]
    parameter: str
    start: np.ndarray
    enriches: bool
    held: Mapping[str, float] = field(default_factory=dict)
    step: float = 0.0

    def _solved(self, vector: np.ndarray, place: np.ndarray, to_crossing: bool) -> Point | None:
        """By Newton's method. None if it fails, or ends on a saddle."""
        kernel, size = _conditions_kernel(self.equations, self.parameter), len(place)
        held: dict[str, Any] = {name: np.float64(value) for name, value in self.held.items()}
        free, place = size - (not to_crossing), place.copy()
        for _ in range(30):
            slopes, (values, jacobian) = jax.device_get(
                kernel(np.append(place, vector), held, np.float64(self.step))
            )
            if not (np.isfinite(slopes[:, :size]).all() and np.isfinite(values).all()):
                return None
            try:
                step = np.linalg.solve(slopes[:free, :free], values[:free])
            except np.linalg.LinAlgError:
                return None
            place[:free] -= step / max(1, 2 * np.abs(step).max())
            if np.abs(step).max() < 1e-7:
                is_saddle = np.linalg.det(-jacobian) <= 0
                return None if is_saddle else Point(place, values[-1], np.nan_to_num(slopes))
        return None

    def _walk(self, vector: np.ndarray, here: Point, side: int) -> tuple[Point, bool]:
        """The first crossing on this side, or else the equilibrium that comes nearest to one."""
        nearest, step = here, STEP
        while step > STEP / 20 and abs(here.place[-1] - self.start[-1]) < REACH:
            guess = np.append(here.place[:-1], here.place[-1] + side * step)
            ahead = self._solved(vector, guess, False)
            if ahead and ahead.instability * here.instability > 0:
                here, step = ahead, min(2 * step, 2 * STEP)
                nearest = min(nearest, here, key=lambda point: abs(point.instability))
                continue
            found = ahead and self._solved(vector, (here.place + ahead.place) / 2, True)
            if found and abs(found.place[-1] - here.place[-1]) < 1.5 * step:
                return found, True
            step /= 2
        return nearest, False

    def search(self, vector: np.ndarray) -> tuple[Point | None, bool]:
        """The crossing nearest the start and True, or the nearest miss and False."""
        here = self._solved(vector, self.start, False)
        if here is None:
            return None, False
        sides = [-1 if here.instability > 0 else 1] if self.enriches else [-1, 1]
        return min(
            (self._walk(vector, here, side) for side in sides),
            key=lambda end: (
                not end[1],
                abs(end[0].place[-1] - self.start[-1] if end[1] else end[0].instability),
            ),
        )

    def near(self, vector: np.ndarray, known: Point | None) -> tuple[Point | None, bool]:
        """`search`, but quick if Newton's method finds a crossing like a `known` one."""

        def rises(point: Point) -> bool:
            return bool(np.linalg.det(point.slopes[:, : len(point.place)]) > 0)

        found = known and self._solved(vector, known.place, True)
        is_like = known and found and rises(found) == rises(known)
        if found and is_like and abs(found.place[-1] - self.start[-1]) < REACH:
            return found, True
        return self.search(vector)
