"""Fits with hidden states, which are stiff wherever the data do not need them."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lvfit
from lvfit import event, flow, parameter
from lvfit.equations.extensions.stages import add_stages
from lvfit.equations.stability.equilibria import with_hidden_at_rest
from lvfit.equations.stability.linearisation import system_of
from lvfit.inference.likelihoods.moments import Belief, ProcessNoise, euler_step, moment_rates
from lvfit.numerics.extrapolation import Control, Euler, Progress, integrate

RATES = {"r": 2.0, "K": 800.0, "a": 0.03, "h": 0.05, "e": 0.35, "m": 1.0}
SPAN = 1.5


class Digestion(lvfit.Equations):
    """Predators breed on a gut that fills and empties with the time constant `tau`."""

    states = ("prey", "predator", "gut")

    tau: float = parameter(0.3, above=0)
    m: float = parameter(1.0, above=0)

    def events(self, prey, predator, gut):
        eats = 0.03 * prey / (1 + 0.0015 * prey)
        return {
            "prey_births": event(2 * prey, prey=+1),
            "prey_deaths": event(2 * prey**2 / 800, prey=-1),
            "kills": event(eats * predator, prey=-1),
            "digestion": flow((eats - gut) / self.tau, gut=+1),
            "predator_births": event(0.35 * gut * predator, predator=+1),
            "predator_deaths": event(self.m * predator, predator=-1),
        }


def beginning(model, sizes):
    noise = ProcessNoise(1.0 * (np.arange(len(sizes)) < 2), np.full(len(sizes), 0.1))
    return model, noise, Belief.of(np.log(sizes), 0.01 * np.eye(len(sizes)))


@jax.jit
def by_the_filter(model, noise, belief, tolerance):
    euler = Euler(lambda _, table: moment_rates(model, noise, Belief(table), SPAN), euler_step)
    scale = tolerance * np.where(np.arange(len(belief.mean)) < 2, 0.1, 1.0)
    control = Control(4, lambda _: jnp.append(1, scale / tolerance)[:, None] * scale)
    return integrate(
        euler, Progress(belief.table, jnp.array(SPAN), jnp.array(1000.0)), SPAN, control
    )


@jax.jit
def by_diffrax(model, noise, belief):
    def field(_, table, __):
        mean, covariance = table[0], table[1:]
        turnover = jnp.stack(model.per_head(list(mean))[1])
        variances = turnover * noise.demographic / (jnp.exp(mean) + noise.demographic / 2)
        variances += noise.environmental**2
        bend = jnp.einsum("ijk,jk", jax.hessian(model.growth)(mean), covariance)
        carried = jax.jacfwd(model.growth)(mean) @ covariance
        drift = model.growth(mean) + (bend - variances) / 2
        return jnp.vstack([drift, carried + carried.T + jnp.diag(variances)])

    control = diffrax.PIDController(rtol=1e-7, atol=1e-9)
    problem = (diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, SPAN, 1e-9, belief.table)
    return diffrax.diffeqsolve(*problem, stepsize_controller=control, max_steps=50_000).ys[0]


def steps_and_error(model, sizes, tolerance=5e-4):
    with jax.enable_x64(True):
        start = beginning(model, sizes)
        found = by_the_filter(*start, tolerance)
        error = np.abs(found.state - by_diffrax(*start))[:3, :2] / [[0.1], [0.01], [0.01]]
        return 1000 - int(found.steps_left), float(error.max())


def test_the_filters_moments_are_kvaernos_at_a_cost_that_stiffness_hardly_raises():
    found = [steps_and_error(Digestion(tau=tau), [150, 40, 3]) for tau in 10.0 ** -np.arange(8)]
    steps, errors = np.transpose(found)
    assert errors.max() < 0.02  # Of a prediction's standard deviation.
    assert steps.max() < 40 and steps[-1] <= steps[3]
    assert steps_and_error(Digestion(tau=0.1), [150, 40, 3], 5e-6)[1] < 3e-4


@pytest.mark.slow
def test_the_filters_moments_hold_for_ten_states():
    equations = add_stages(lvfit.RosenzweigMacArthur, {"predator": 8})
    for delay in (1.0, 1e-4):
        model = equations(**RATES, predator_delay=delay)
        steps, error = steps_and_error(model, model.equilibrium() * [1.3, *[1] * 9])
        assert error < 0.02 and steps < 60


@pytest.mark.parametrize("error", [-6, -3, 3, 6])
def test_a_short_stage_is_balanced_from_a_wrong_size(error):
    model = Digestion(tau=1e-3)
    logs = np.log([150, 40, 3 * np.exp(error), 1])
    prey, predator, gut = np.exp(with_hidden_at_rest(model, system_of(model), logs)[:3])
    assert (prey, predator) == pytest.approx((150, 40))
    assert gut == pytest.approx(0.03 * 150 / (1 + 0.0015 * 150), rel=0.5)


@pytest.fixture(scope="module")
def counts():
    """The gut is needless: births follow the kills at once."""
    model = lvfit.RosenzweigMacArthur(**RATES)
    times = np.arange(40) / 2
    orbit = lvfit.solve(model, (150, 40), times[-1], times=times).series
    errors = np.exp(0.03 * np.random.default_rng(0).normal(size=(2, 40)))
    return lvfit.from_arrays(
        times, *(orbit[["prey", "predator"]].to_dataarray()[:, 0] * errors).values
    )


def fitted(counts, **options):
    fix = {
        "start_gut": 3.67,
        "environmental_gut": 0,
        "demographic_prey": 0,
        "demographic_predator": 0,
    }
    return lvfit.fit(Digestion, counts, fix=fix, vary="m", assume_form=True, check=False, **options)


def test_a_needless_state_runs_to_zero(counts):
    fit = fitted(counts)
    tau = fit.parameters["tau"]
    assert tau.lower == 0 and tau.upper < 0.05 and fit.parameters["m"].covers(1)
    assert tau.estimate == 0 and "tau runs to 0" in str(fit)


def test_an_estimate_on_a_bound_says_so(counts):
    fit = fitted(counts, bounds={"tau": (0.1, 2)}, start={"tau": 0.3})
    assert fit.parameters["tau"].numbers[:2] == pytest.approx((0.1, 0.1))
    assert "tau lies on its bound, 0.1." in fit.notes
    with pytest.raises(lvfit.InputError, match="leave it no room"):
        fitted(counts, bounds={"tau": (-2, -1)})
    with pytest.raises(lvfit.InputError, match="start_gut is fixed at 3.67"):
        fitted(counts, bounds={"start_gut": (4, 5)})
    with pytest.raises(lvfit.InputError, match="did you mean 'tau'"):
        fitted(counts, start={"tua": 1})


def test_only_noise_that_no_count_sees_is_bounded(counts):
    unknowns = fitted(counts, intervals=False).uncertainty.optimum.objective.unknowns
    most = {one.name: one.limits[1] for one in unknowns}
    assert most["environmental_prey"] == most["environmental_predator"] == np.inf
    frequency = 2 * np.pi / lvfit.summarise(counts).medians()["period"]
    assert most["environmental_gut"] == pytest.approx(2 * np.sqrt(frequency), rel=0.2)


def test_a_fit_that_runs_out_of_time_is_marked_unfinished(counts, tmp_path):
    fit = lvfit.read(
        fitted(counts, max_seconds=1e-6).save(tmp_path / "fit.nc"), equations=Digestion
    )
    assert (fit.status, fit.hopf().status) == ("unfinished", "unidentified")
    assert fit.parameters["m"].estimate > 0 and fit.parameters["m"].lower is None
    with pytest.raises(lvfit.ComputationError, match="unfinished"):
        fit.interval(lambda p: p["m"])
