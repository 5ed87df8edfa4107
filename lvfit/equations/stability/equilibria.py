"""The equilibrium and its eigenvalues."""

from collections.abc import Sequence

import jax
import numpy as np

from lvfit.core.kernels import memoise
from lvfit.equations.dynamics import LOWEST_LOG, Dynamics
from lvfit.equations.stability.linearisation import formulas, system_of, vector_of
from lvfit.numerics.continuation import System
from lvfit.numerics.roots import LONGEST_STEP, newton
from lvfit.numerics.spectrum import Point

TRIES = 60  # Random starts of the search for an equilibrium.


def as_arrays(model: Dynamics) -> Dynamics:
    return jax.tree.map(lambda value: np.asarray(value, float)[()], model)


def point_at(model: Dynamics, log_state: np.ndarray) -> Point:
    """The model's linearisation there."""
    return system_of(model)(np.append(log_state, 0.0))


def linearise(model: Dynamics, log_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The growth of the log states, and its Jacobian, which at an equilibrium is similar to J."""
    point = point_at(model, log_state)
    return point.residuals, point.matrix


def with_hidden_at_rest(model: Dynamics, system: System, place: np.ndarray) -> np.ndarray:
    """`place`, with the states that are no species near their own balance, if they have one.

    A short stage holds far more or fewer as its duration changes. From a wrong size, its fast
    growth would swamp Newton's steps for all the states.
    """
    hidden = np.flatnonzero(~np.isin(model.states, model.species))

    def with_hidden(logs: np.ndarray) -> np.ndarray:
        changed = place.copy()
        changed[hidden] = logs
        return changed

    def equations(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point = system(with_hidden(logs))
        return point.residuals[hidden], point.slopes[np.ix_(hidden, hidden)]

    if len(hidden) and (root := newton(equations, place[hidden], tolerance=LONGEST_STEP)).converged:
        return with_hidden(root.point)
    return place


def newton_equilibrium(
    model: Dynamics, log_start: np.ndarray, present: np.ndarray | None = None
) -> np.ndarray | None:
    """The log equilibrium of the `present` states that Newton's method reaches, or None."""
    present = np.ones(len(log_start), bool) if present is None else present
    system = system_of(model)

    def full_place(logs: np.ndarray) -> np.ndarray:
        place = np.full(len(present) + 1, LOWEST_LOG)
        place[:-1][present] = logs
        return place

    def equations(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point = system(full_place(logs))
        return point.residuals[present], point.matrix[present][:, present]

    root = newton(equations, log_start[present])
    if not root.converged:
        return None
    # Growth can also round to zero where a state dies out, but there the Jacobian is singular.
    jacobian = equations(root.point)[1]
    scaled = jacobian / (np.abs(jacobian).max(axis=1, keepdims=True) + 1e-300)
    is_isolated = np.isfinite(scaled).all() and np.linalg.cond(scaled) < 1e12
    return full_place(root.point)[:-1] if is_isolated else None


def find_equilibrium(
    model: Dynamics, hints: Sequence[np.ndarray] = (), tries: int = TRIES
) -> np.ndarray | None:
    """From the model's own formula, or else from the `hints` and then random log states."""
    if not model.is_autonomous:
        return None
    if type(model).coexistence is not Dynamics.coexistence:
        state = formulas(model, vector_of(model))[0]
        return state if (np.isfinite(state) & (state > 0)).all() else None
    random = np.random.default_rng(0)
    guesses = [
        reach * (random.normal(0.3, 0.7) + 0.4 * random.normal(size=len(model.states)))
        for reach in np.linspace(0, 8, tries)
    ]
    if (usual := model.usual_state()) is not None:
        guesses.insert(0, np.log(usual))
    system = system_of(model)
    for guess in (*hints, *guesses):
        start = with_hidden_at_rest(model, system, np.array([*guess, 0], float))[:-1]
        if (found := newton_equilibrium(model, start)) is not None:
            return np.exp(found)
    return None


_cached_equilibrium = memoise(find_equilibrium)


def equilibrium(model: Dynamics) -> np.ndarray | None:
    state = _cached_equilibrium(model)
    return None if state is None else state.copy()


def eigenvalues(model: Dynamics) -> np.ndarray | None:
    state = equilibrium(model)
    return None if state is None else point_at(model, np.log(state)).exponents


def small_cycle_period(model: Dynamics) -> float | None:
    """The period of small swings about the equilibrium, or None if it has none."""
    values = eigenvalues(model)
    turning = np.empty(0) if values is None else values.imag[values.imag > 0]
    return 2 * np.pi / turning[0] if len(turning) else None
