"""A Kalman filter on the linear noise approximation, in log counts."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.equations.extensions.removals import by_state
from lvfit.equations.model import Equations
from lvfit.inference.likelihoods import observations
from lvfit.inference.likelihoods.moments import (
    Belief,
    MomentRates,
    ProcessNoise,
    euler_step,
    moment_rates,
)
from lvfit.inference.likelihoods.noise import (
    LEAST_ERROR,
    Update,
    assimilate,
    log_variance,
    normal_update,
)
from lvfit.inference.likelihoods.observations import Structure, during
from lvfit.inference.optimise.terms import REVERSE, Settings, row_by_row
from lvfit.numerics.extrapolation import Control, Euler, Progress, integrate

KILL_NOISE = "kill_dispersion"
TOLERANCE = 0.02  # The error of a step, as a share of a prediction's sd, when the stride is 1.
HIDDEN_SD = (
    1.0  # In place of a count's error. A hidden state's error also shows in those it drives.
)
FIRST_STEPS = 100  # Beyond the rows' own allowance. A fast state needs them to settle.
# A share of the usual step. A fitted start may be far from balance, and the error of a long step
# from there jumps with the parameters, which stalls a search.
FIRST_LENGTH = 0.02


def role_holders(equations: type[Equations]) -> dict[str, tuple[str, ...]]:
    """For each kind of noise term, the states, sources of noise or columns that have one."""
    return {
        "demographic": equations.states,
        "environmental": tuple(equations.noise_sources()),
        "sigma": equations.counting.columns,
        "start": equations.states,
        "spread": equations.states,
    }


class Parameters(NamedTuple):
    """The model, the values of `role_holders`, and the errors of what else is counted."""

    model: Equations
    noise: ProcessNoise
    sigma: Array
    start: Array
    spread: Array
    kill_dispersion: Any
    kill_rate_error: Any

    @classmethod
    def from_vector(cls, form: Structure, values: Any) -> "Parameters":
        groups = [form.equations.flat_names, *role_holders(form.equations).values()]
        ends = np.cumsum(list(map(len, groups)))
        demographic, environmental, sigma, start, spread = (
            values[first:last] for first, last in pairwise(ends)
        )
        return cls(
            form.equations.from_vector(values),
            ProcessNoise(demographic, environmental),
            sigma,
            start,
            spread,
            values[ends[-1]] if form.kills else None,
            values[ends[-1] + form.kills] if form.kill_rate else None,
        )


def _first_belief(form: Structure, parameters: Parameters, counts: Array) -> Belief:
    """A run starts at its first counts, and any state without one at a fitted value."""
    states = len(parameters.start)
    counts = counts[:states]
    sizes = jnp.where(counts > 0, counts, parameters.start)
    errors = log_variance(form.noise.kind, sizes, parameters.sigma[:states])
    variances = jnp.where(counts > 0, errors, parameters.spread**2)
    belief = Belief.of(jnp.log(sizes), variances * np.eye(states))
    return Belief(jnp.pad(belief.table, (0, int(form.kills))))


def _variance_of_kills(expected: Array, dispersion: Array) -> Array:
    return dispersion * jnp.abs(expected) + (LEAST_ERROR * expected) ** 2 + 1e-300


def predict(
    form: Structure, parameters: Parameters, progress: Progress, row: Any, settings: Settings
) -> Progress:
    """From the belief after one row's counts to that before the next row's."""
    model = parameters.model
    belief = Belief(progress.state)
    for index, removed in by_state(model.states, row["covariates"]).items():
        belief = belief.after_removal(index, removed)

    def rates(time: Array, table: Array) -> MomentRates:
        return moment_rates(during(model, row, time), parameters.noise, Belief(table), row["gap"])

    counts = jnp.where(row["counts"] > 0, row["counts"], np.inf)
    errors = log_variance(form.noise.kind, counts, parameters.sigma) + LEAST_ERROR**2
    errors = jnp.where(np.array(form.observed), errors, HIDDEN_SD**2)[np.array(form.proxies)]
    errors = jnp.pad(errors, (0, int(form.kills)))
    largest = np.append(np.ones(len(model.states)), np.inf)[: len(errors)]  # Of a log's variance.
    tolerance = TOLERANCE * settings["stride"] ** row["order"]

    def error_scale(table: Array) -> Array:
        belief = Belief(table)
        variances = jnp.abs(jnp.diag(belief.covariance)).clip(max=largest) + errors
        if form.kills:
            of_kills = _variance_of_kills(belief.mean[-1], parameters.kill_dispersion)
            variances = variances.at[-1].add(of_kills)
        sds = jnp.sqrt(variances)
        return tolerance * jnp.append(1, sds)[:, None] * sds

    steps = progress.steps_left + observations.most_steps(row, settings)
    control = Control(row["order"], error_scale, REVERSE in settings)
    start = Progress(belief.table, progress.length, steps)
    return integrate(Euler(rates, euler_step), start, row["gap"], control)


def _applied(belief: Belief, link: Array, update: Update, is_seen: Array) -> tuple[Belief, Array]:
    """The belief after an observation, and its log density followed by its predictors."""
    update = jax.tree.map(lambda part: jnp.where(is_seen, part, 0.0), update)
    return belief.updated(link, update.gain, update.shrink), update.scored


def _observe_kills(belief: Belief, kills: Array, dispersion: Array) -> tuple[Belief, Array]:
    """Take in a tally, and start the next from zero."""
    is_seen = jnp.isfinite(kills)
    expected = belief.mean[-1]
    variance = belief.covariance[-1, -1] + _variance_of_kills(expected, dispersion)
    miss = jnp.where(is_seen, kills, 0.0) - expected
    update = normal_update(miss, jnp.where(is_seen, variance, 1.0))
    belief, scored = _applied(belief, belief.covariance[-1], update, is_seen)
    return Belief(belief.table.at[-1].set(0).at[:, -1].set(0)), scored


def _observe_counts(
    form: Structure, parameters: Parameters, belief: Belief, row: Any, settings: Settings
) -> tuple[Belief, Array]:
    """The log of a derived column is taken as linear in the log states, about their prediction."""
    states, predicted = len(parameters.start), belief.mean

    def logs(mean: Array) -> tuple[Array, Array]:
        derived = observations.log_derived(parameters.model, row, list(mean[:states]))
        return (jnp.append(mean[:states], jnp.stack(derived)),) * 2

    if has_derived := any(form.observed[states:]):
        slopes, expected = jax.jacfwd(logs, has_aux=True)(predicted)

    def moments_of(belief: Belief, column: Any) -> tuple[Array, Array, Array]:
        """The column's mean, its variance, and its covariance with each state."""
        if not has_derived:
            link = belief.covariance[column]
            return belief.mean[column], link[column], link
        link = (slopes[column][:, None] * belief.covariance).sum(axis=0)
        moved = (slopes[column] * (belief.mean - predicted)).sum()
        return expected[column] + moved, (slopes[column] * link).sum(), link

    def observe(belief: Belief, column: Any) -> tuple[Belief, Array]:
        count = row["counts"][column]
        mean, variance, link = moments_of(belief, column)
        update = assimilate(
            form.noise,
            jnp.where(jnp.isfinite(count), count, 1.0),
            mean,
            jnp.abs(variance),  # Extrapolation can leave a variance of 0 just below it.
            parameters.sigma[column],
            jnp.asarray(settings["limits"])[column],
        )
        return _applied(belief, link, update, jnp.isfinite(count))

    return lax.scan(observe, belief, np.flatnonzero(form.observed))


def _observe_kill_rate(
    form: Structure, parameters: Parameters, belief: Belief, row: Any, settings: Settings
) -> tuple[Belief, Array]:
    """With its log taken as linear in the log states."""
    assert form.kill_rate
    states = len(parameters.start)
    is_seen = jnp.isfinite(row["kill_rate"])
    log_rate = partial(observations.log_kill_rate, parameters.model, row)
    mean, slopes = jax.value_and_grad(log_rate)(belief.mean[:states])
    link = (slopes[:, None] * belief.covariance[:states]).sum(axis=0)
    update = assimilate(
        form.kill_rate,
        jnp.where(is_seen, row["kill_rate"], 1.0),
        mean,
        (slopes * link[:states]).sum(),
        parameters.kill_rate_error,
        settings["least kill rate"],
    )
    return _applied(belief, link, update, is_seen)


def run_filter(
    form: Structure, values: Any, columns: Any, settings: Settings
) -> tuple[Array, Belief, Belief]:
    """For each row: its log-likelihood and predictors, and the beliefs before and after it."""
    parameters = Parameters.from_vector(form, values)
    is_state = np.arange(len(form.observed)) < len(form.equations.states)

    def step(progress: Progress, row: Any) -> tuple[Progress, tuple[Array, Belief, Belief]]:
        is_first = row["gap"] == 0
        if (restart := row.get("restart")) is not None:
            progress = progress._replace(
                state=jnp.where(jnp.isnan(restart), progress.state, restart)
            )
        progress = predict(form, parameters, progress, row, settings)
        fresh = _first_belief(form, parameters, row["counts"])
        before = belief = Belief(jnp.where(is_first, fresh.table, progress.state))
        scored = []
        if form.kills:
            kills = jnp.where(is_first, jnp.nan, row["kills"])
            belief, of_kills = _observe_kills(belief, kills, parameters.kill_dispersion)
            scored.append(of_kills)
        is_start = is_first & (row["counts"] > 0) & is_state
        unused = row | {"counts": jnp.where(is_start, jnp.nan, row["counts"])}
        belief, of_counts = _observe_counts(form, parameters, belief, unused, settings)
        scored.append(of_counts)
        if form.kill_rate:
            belief, of_rate = _observe_kill_rate(form, parameters, belief, row, settings)
            scored.append(of_rate)
        steps = progress.steps_left + is_first * FIRST_STEPS
        is_guessed = is_first & (is_state & ~is_start).any()
        length = progress.length * jnp.where(is_guessed, FIRST_LENGTH, 1)
        progress = Progress(belief.table, length, steps)
        return progress, (observations.joined(scored), before, belief)

    size = len(form.equations.states) + form.kills
    start = Progress(
        jnp.zeros((size + 1, size)), columns["gap"][1], jnp.asarray(FIRST_STEPS, float)
    )
    return row_by_row(step, start, columns, settings)


def pointwise(form: Structure, values: Any, columns: Any, settings: Settings) -> Array:
    return run_filter(form, values, columns, settings)[0]
