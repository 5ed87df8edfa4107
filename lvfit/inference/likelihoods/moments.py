"""The mean and covariance of the log states between counts, by the linear noise approximation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.equations.dynamics import LOWEST_LOG
from lvfit.equations.extensions.removals import share_left
from lvfit.equations.model import Equations
from lvfit.numerics.small_matrices import product, solve_moments

# Of central differences: along one log state, and along a column of the covariance. Their error is
# about 1e-6 of a rate, and they compile in half the time that exact second derivatives take.
STATE_STEP = 1e-3
COVARIANCE_STEP = 3e-2
FAST = 2  # Lifetimes of a state within the gap between two counts.
MUCH_FASTER = 10  # A ratio of two states' paces.
STATE_SIGNS = np.array([1.0, 1, -1, -1])
COVARIANCE_SIGNS = np.array([1.0, -1, 1, -1])


class Belief(NamedTuple):
    """A normal distribution of the log states, and of any kills since the last count.

    Attributes:
        table: The mean as its first row, above the covariance. One array compiles faster than two.
    """

    table: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Belief":
        return cls(jnp.vstack([mean, covariance]))

    @property
    def mean(self) -> Array:
        return self.table[..., 0, :]

    @property
    def covariance(self) -> Array:
        return self.table[..., 1:, :]

    def updated(self, link: Array, gain: Array, shrink: Array) -> "Belief":
        """By Kalman's update. `link` has the covariance of each state with what was observed."""
        return Belief(self.table + jnp.append(gain, -shrink * link)[:, None] * link)

    def after_removal(self, index: int, removed: Array) -> "Belief":
        """The lognormal whose mean is less by `removed`, with equal variance and correlations."""
        variance = jnp.clip(self.covariance[index, index], 1e-12, 20)
        left = share_left(self.mean[index] + variance / 2, removed)
        after = jnp.log1p(jnp.expm1(variance) / left**2)
        mean = self.mean.at[index].add(jnp.log(left) + (variance - after) / 2)
        scale = jnp.ones_like(mean).at[index].set(jnp.sqrt(after / variance))
        return Belief.of(mean, self.covariance * jnp.outer(scale, scale))


class ProcessNoise(NamedTuple):
    """The size of one animal in each state, and the sd of each source of environmental noise."""

    demographic: Array
    environmental: Array


class _LocalRates(NamedTuple):
    """About a belief's mean. `bend` is the trace of the rates' Hessian times the covariance."""

    growth: Array
    turnover: Array
    jacobian: Array
    bend: Array


def _local_rates(model: Equations, belief: Belief) -> _LocalRates:
    """From four points for each state, so that the model is traced once however many there are."""
    states = len(model.states)
    size = len(belief.mean)

    def rates(state: Array) -> tuple[list[Array], list[Array]]:
        growth, turnover = model.per_head_at(list(state))
        if size > states:
            growth.append(model.rates(list(state))["kills"].rate)
        return growth, turnover

    # The axes are the state, the state that is differenced, and the corner of the stencil.
    points = belief.mean[:states, None, None] + STATE_STEP * STATE_SIGNS * np.eye(states)[..., None]
    points += COVARIANCE_STEP * COVARIANCE_SIGNS * belief.covariance[:states, :states, None]
    sizes = jnp.exp(jnp.maximum(points.reshape(states, -1), LOWEST_LOG))
    # Without barriers, XLA computes an array anew for each of its uses, which takes twice as long.
    by_state, turnover = jax.vmap(rates, 1)(lax.optimization_barrier(sizes))
    growth = jnp.stack(by_state).reshape(size, states, 4)
    slopes = (growth * STATE_SIGNS).sum(axis=-1) / (4 * STATE_STEP)
    mixed = (growth * (STATE_SIGNS * COVARIANCE_SIGNS)).sum(axis=(1, 2))
    return _LocalRates(
        growth.mean(axis=(1, 2)),
        jnp.stack([(one[0] + one[3]) / 2 for one in turnover]),  # Two opposite points are enough.
        jnp.pad(slopes, ((0, 0), (0, size - states))),
        mixed / (4 * STATE_STEP * COVARIANCE_STEP),
    )


def _diffusion(model: Equations, noise: ProcessNoise, mean: Array, rates: _LocalRates) -> Array:
    """The covariance that chance adds in unit time."""
    states = len(model.states)
    # Half an animal keeps the variance finite near zero.
    sizes = jnp.exp(jnp.maximum(mean[:states], LOWEST_LOG)) + noise.demographic / 2
    variances = rates.turnover * noise.demographic / sizes
    loadings = model.noise_loadings()
    of_environment = (loadings[:, None] * loadings * noise.environmental**2).sum(axis=-1)
    diffusion = variances * np.eye(states) + of_environment
    if len(mean) == states:
        return diffusion
    prey = model.states.index(model.species[0])
    of_kills = noise.demographic[prey] * rates.growth[-1]
    diffusion = jnp.pad(diffusion, (0, 1)).at[-1, -1].set(of_kills)
    return diffusion.at[[prey, -1], [-1, prey]].set(-of_kills / sizes[prey])


def _undamped(jacobian: Array, diffusion: Array, gap: Array) -> Array:
    """Times a step's length squared, what gives a fast state its stationary variance, D / 2J.

    Damping alone would leave it too little. A slower state has none to settle to.
    """
    identity = np.eye(len(jacobian))
    decay = -(jacobian * identity).sum(axis=0)
    squared_pace = decay**2 + (FAST / gap) ** 2
    lifetime = decay**3 / squared_pace**2  # 1 / decay if fast, and else 0.
    stationary = (diffusion * identity).sum(axis=0) * lifetime / 2
    # A much faster state follows by itself. A term for it would not shrink with the step.
    of_followers = squared_pace[:, None] * (1 - identity) / MUCH_FASTER**2
    links = jacobian * squared_pace / (squared_pace + of_followers)
    return product(links * stationary, links.T)


class MomentRates(NamedTuple):
    """The terms of dm/dt = drift, dC/dt = JC + CJ' + D, and what `_undamped` gives."""

    drift: Array
    jacobian: Array
    diffusion: Array
    undamped: Array


def moment_rates(model: Equations, noise: ProcessNoise, belief: Belief, gap: Array) -> MomentRates:
    """The drift is g + (bend - diag D) / 2, for growth g."""
    rates = _local_rates(model, belief)
    diffusion = _diffusion(model, noise, belief.mean, rates)
    identity = np.eye(len(diffusion))
    ito_term = (diffusion * identity[: len(model.states)].sum(axis=0) * identity).sum(axis=0) / 2
    drift = rates.growth + rates.bend / 2 - ito_term
    return MomentRates(drift, rates.jacobian, diffusion, _undamped(rates.jacobian, diffusion, gap))


def euler_step(rates: MomentRates, table: Array, length: Array) -> Array:
    """A linearly implicit Euler step of a belief's table.

    The same matrix damps the mean's step and carries the covariance, so both are L-stable.
    """
    belief = Belief(table)
    damping = np.eye(len(rates.drift)) - length * rates.jacobian
    gained = length * rates.diffusion + length**2 * rates.undamped
    moved = solve_moments(
        *lax.optimization_barrier((damping, length * rates.drift, belief.covariance + gained))
    )
    is_mean = np.arange(len(moved))[:, None] == 0
    return moved + jnp.where(is_mean, belief.mean, 0)
