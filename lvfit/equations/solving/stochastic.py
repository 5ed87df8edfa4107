"""Runs of equations with demographic and environmental noise.

The method is local linearisation (Ozaki 1992): each leap has the exact mean and covariance of the
equations as linearised at its start. A fast state settles within a leap, so the slow motion alone
sets a leap's length. Where events are few, their numbers are Poisson, as in tau-leaping.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lvfit.core.errors import ComputationError
from lvfit.core.kernels import Kernel, once
from lvfit.core.progress import progress
from lvfit.equations.dynamics import TIME
from lvfit.equations.extensions.removals import by_state, share_of
from lvfit.equations.model import Equations
from lvfit.equations.solving.derived import with_derived
from lvfit.numerics.linear_noise import Moments, over_short_time

STRIDE = 0.25  # The change of a log state in a leap, or the angle through which a cycle turns.
LINEAR_RANGE = 1.0  # The change of a log state beyond which not even a fast one may leap.
FORGOTTEN = 3.0  # A mode that decays by this many e-folds in a leap need not be followed.
FEW = 30  # Animals, or events in a leap. More are as good as normal.
FEWEST_LEAPS = 100  # In all, since an extinction is noticed only at the end of one.
LEAPS_A_PERIOD = 24
MOST_LEAPS = 30_000  # Besides those for each time.
MOST_LEAPS_A_TIME = 20
NUDGE = 1e-6  # Of differences. Derivatives would take longer to compile than the runs take.
LARGEST = 1e100


class Linearised(NamedTuple):
    """The equations of each run about its state. The time is a last state.

    `loadings` has two rows, for demographic and for environmental noise. A state's coordinate is
    its log where `is_log`, and otherwise its change over its `size`, in which flows are linear.
    """

    drift: np.ndarray
    jacobian: np.ndarray
    loadings: np.ndarray
    is_log: np.ndarray
    size: np.ndarray


@once
def _rates_kernel(equations: type[Equations]) -> Kernel:
    """Growth and turnover per head, at each run's point and at nudges of it."""

    def of_run(values: Any, points: Any, covariates: Any) -> Any:
        model = equations.from_vector(values).with_inputs(**covariates)

        def at(point: Any) -> Any:
            *logs, time = point
            return jnp.array(model.with_inputs(t=time).per_head(logs))

        return jax.vmap(at)(points)

    return Kernel(jax.vmap(of_run), x64=True)


def _linearised(
    rates: np.ndarray,
    state: np.ndarray,
    demographic: np.ndarray,
    environmental: np.ndarray,
    is_species: np.ndarray,
) -> Linearised:
    """`rates` has the shape (run, nudge, growth or turnover, state), the first without a nudge.

    `environmental` has the shape (run, state, source).
    """
    runs, size = state.shape
    # What a vanished species leaves behind, such as its energy, has no defined rates.
    usable = (np.abs(rates).sum(axis=(1, 2)) < 1e30) & (state > 0)
    rates = np.where(usable[:, None, None], rates, 0)
    growth = rates[:, 0, 0]
    is_log = is_species & (state > FEW * demographic)
    variances = np.abs(demographic * rates[:, 0, 1]) / np.maximum(state, 1e-80)
    sources = environmental.shape[-1]
    loadings = np.zeros((2, runs, size + 1, max(size, sources)))
    loadings[0][:, range(size), range(size)] = np.sqrt(variances)
    loadings[1, :, :size, :sources] = environmental
    drift = np.zeros((runs, size + 1))
    drift[:, :size] = growth - (is_log * variances + (environmental**2).sum(axis=-1)) / 2  # Ito.
    jacobian = np.zeros((runs, size + 1, size + 1))
    jacobian[:, :size] = (rates[:, 1:, 0] - growth[:, None]).mT / NUDGE
    jacobian[:, range(size), range(size)] += growth * ~is_log
    # Noise can all but empty a stage of few animals. Relative to that, no change would be small.
    sizes = np.maximum(state, FEW * demographic * ~is_species * (state > 0))
    shares = np.ones_like(drift)
    np.divide(state, sizes, out=shares[:, :size], where=state > 0)
    jacobian *= shares[:, :, None] / shares[:, None]
    return Linearised(drift * shares, jacobian, loadings * shares[..., None], is_log, sizes)


def _high(values: np.ndarray) -> float:
    """The 95% point over runs of each one's largest value. A few wild runs must not stall all."""
    return float(np.sort(values.max(axis=1))[int(0.95 * len(values))])


def _longest_leap(
    linear: Linearised, runs: np.ndarray, left: float, most: float, stride: float
) -> Moments:
    """Double a short leap for as long as the linearisation holds in these `runs`."""
    drift, jacobian, loadings, *_ = linear
    pace = _high((np.abs(drift) + np.abs(jacobian).sum(axis=2))[runs])
    most = min(most, left)
    if most * pace > stride:
        modes = np.linalg.eigvals(jacobian[runs[:8]])
        followed = np.abs(modes) * (modes.real * most > -FORGOTTEN)
        most = min(most, stride / (followed.max(axis=1).mean() + 1e-300))
    length = left / np.ceil(left / most - 1e-9)
    doublings = int(np.ceil(np.log2(max(1, length * pace / STRIDE))))
    best = half = over_short_time(drift, jacobian, loadings, length / 2**doublings)
    for _ in range(doublings):
        whole = half.doubled()
        variance = whole.variance.sum(axis=0)
        if not _high(np.hstack([whole.mean[..., 0] ** 2, 9 * variance])[runs]) < LINEAR_RANGE**2:
            break
        # Fast states have settled in the first half, so the second shows the slow motion.
        later = [(whole.mean - half.mean)[..., 0] ** 2, (variance - half.variance.sum(axis=0)) / 2]
        if _high(np.hstack(later)[runs]) < (stride / 2) ** 2:
            best = whole
        half = whole
    return best


def _lognormal(deviation: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """From a normal deviation, a positive factor with the mean 1 and the same variance."""
    of_log = np.log1p(variance)
    return np.exp(deviation * np.sqrt(of_log / (variance + 1e-300)) - of_log / 2)


def _after_leap(
    state: np.ndarray,
    leap: Moments,
    linear: Linearised,
    unit: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """A draw of the next state. `unit` is one animal, or 0 for what is not counted."""
    *_, is_log, size = linear
    mean = np.nan_to_num(leap.mean[:, :-1, 0]).clip(-5, np.where(is_log, 5, LARGEST))
    covariance = leap.covariance[..., :-1, :-1]
    total = covariance.trace(axis1=-2, axis2=-1)[..., None, None]
    covariance = np.where(abs(total) < 100, covariance + 1e-12 * total * np.eye(len(state.T)), 0)
    roots = np.linalg.cholesky(covariance + 1e-300 * np.eye(len(state.T)))
    demographic, environmental = (roots @ random.normal(size=(2, *state.shape, 1)))[..., 0]

    change = mean + demographic
    change = state * np.where(is_log, np.expm1(change), np.maximum(change, -0.99))
    is_counted = unit > 1e-12 * state
    change = np.where(is_counted, unit * np.rint(change / unit), change)
    variance = covariance[0].diagonal(axis1=1, axis2=2)
    is_discrete = is_counted & (~is_log | (variance * state**2 < FEW * unit**2))
    if is_discrete.any():
        animals = (state / unit)[is_discrete]
        net = animals * np.where(is_log, np.expm1(mean + variance / 2), mean)[is_discrete]
        events = np.maximum(animals**2 * variance[is_discrete], np.abs(net))
        gains, losses = random.poisson(np.minimum([events + net, events - net], 1e15) / 2)
        change[is_discrete] = unit[is_discrete] * (gains - losses)
    after = (state + change) * np.exp(environmental)
    if (is_sparse := size > state).any():
        expected = np.maximum(state + size * mean, state / 100)
        share = size / expected
        factor = _lognormal(share * demographic, share**2 * variance)
        after = np.where(is_sparse, expected * factor * np.exp(share * environmental), after)
    return np.minimum(after, LARGEST)


def _after_removals(
    states: tuple[str, ...], state: np.ndarray, held: Mapping[str, np.ndarray]
) -> np.ndarray:
    state = state.copy()
    for index, removed in by_state(states, held).items():
        share = held.get(share_of(states[index]), 0)
        state[:, index] = np.maximum(state[:, index] - removed, 0) * (1 - share)
    return state


@np.errstate(all="ignore")  # Of the few runs that explode.
def paths(
    equations: type[Equations],
    values: Mapping[str, Any],
    starts: np.ndarray,
    times: np.ndarray,
    demographic: np.ndarray,
    environmental: np.ndarray,
    random: np.random.Generator,
    covariates: Mapping[str, np.ndarray],
    extinct_below: Any = 0.0,
    needed: Any = False,
    stride: float = STRIDE,
) -> np.ndarray:
    """Runs from `starts` at `times[0]`, of shape (run, time, column), by `counting.columns`.

    `demographic` is the size of one animal, in which a species gains and loses, and below half
    of which it is extinct. `environmental` is the sd of each of the `noise_sources`.
    Parameters and noise levels may differ between runs. `covariates`
    have the shape (run, time), and each value holds until the next time. A removal among
    them comes just after its time. A species also dies out below `extinct_below`.
    Once every run has lost one of the states that are `needed`, all stay as they are.
    """
    columns = [np.broadcast_to(values[name], len(starts)) for name in equations.flat_names]
    table = np.stack(columns, axis=1, dtype=float)
    is_species = np.isin(equations.states, equations.species)
    unit = np.broadcast_to(demographic * is_species, starts.shape)
    least = is_species * np.maximum(unit / 2, extinct_below)
    shocks = equations.noise_loadings() * environmental[..., None, :]
    duration = times[-1] - times[0]
    longest = duration / FEWEST_LEAPS
    if TIME in equations.inputs:
        longest = min(longest, (equations.forcing_period or 4 * longest) / LEAPS_A_PERIOD)
    # The time's unit is so long that it limits no leap.
    nudges = NUDGE * np.eye(len(is_species) + 2)[:, 1:] * [*np.ones(len(is_species)), 10 * longest]
    budget = MOST_LEAPS + MOST_LEAPS_A_TIME * len(times)
    recorded = [starts.astype(float)]
    leaps = 0
    with progress("simulating the equations", duration) as advance:
        for row, left in enumerate(np.diff(times)):
            held = {name: np.array(column[:, row], float) for name, column in covariates.items()}
            state = _after_removals(equations.states, recorded[-1], held)
            if ((state == 0) & needed).any(axis=1).all():
                recorded += [state] * (len(times) - len(recorded))
                break
            while left > 0:
                now = times[row + 1] - left
                points = np.column_stack([np.log(state.clip(1e-80)), np.full(len(state), now)])
                rates = np.asarray(_rates_kernel(equations)(table, points[:, None] + nudges, held))
                linear = _linearised(rates, state, demographic, shocks, is_species)
                linear.drift[:, -1] = 1 / (10 * longest)
                species = (state[:, is_species] > 0).sum(axis=1)
                fullest = np.flatnonzero(species == species.max())
                leap = _longest_leap(linear, fullest, left, longest, stride)
                state = _after_leap(state, leap, linear, unit, random)
                state[~(state >= least)] = 0
                left -= leap.length
                leaps += 1
                advance(leap.length)
                # Give up as soon as the pace so far shows that the budget will not do.
                if leaps > budget * (0.1 + max(row / len(times), (now - times[0]) / duration)):
                    raise ComputationError("these equations change too fast to simulate so long")
            recorded.append(state)
    states = np.stack(recorded, axis=1)
    for name in equations.species:  # The young of a lost species can no longer mature.
        stages = [equations.states.index(stage) for stage in equations.stages_of(name)]
        states[..., stages] *= states[..., [equations.states.index(name)]] > 0
    inputs = {n: np.where(np.isnan(v), np.roll(v, 1, axis=1), v) for n, v in covariates.items()}
    return with_derived(equations, table[:, None], states, {TIME: times} | inputs)
