"""Each likelihood against SciPy, or against a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, special, stats

import lvfit
from lvfit.core.devices import cpu
from lvfit.equations.models.responses import RESPONSES
from lvfit.inference.likelihoods import noise
from lvfit.inference.likelihoods.trials import depletion
from lvfit.inference.optimise.terms import Term


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def test_poisson_counts_with_a_zero():
    total = noise.given_state(
        noise.Noise("poisson"), jnp.array([0.0, 3, 12]), jnp.log(jnp.array([0.5, 2, 10])), 0.0, 0.0
    )[0].sum()
    assert total == pytest.approx(-4.568511, abs=1e-6)


@given(st.floats(-100, 30), st.integers(0, 2000))
def test_the_rising_factorial_and_its_slope_are_plain_sums(digits, count):
    size, steps = 10**digits, np.arange(count)
    found = jax.jvp(lambda at: noise.log_rising(at, float(count)), (size,), (size,))
    expected = np.log1p(steps / size).sum(), -(steps / (size + steps)).sum()
    assert found == pytest.approx(expected, rel=1e-10, abs=1e-10)


def test_many_unknowns_get_a_logistic_regressions_scores():
    def pointwise(_, values, columns, settings):
        odds = values[0] * columns["x"][:, 0] + columns["x"][:, 1:] @ values[1:]
        return columns["y"] * odds - jnp.logaddexp(0, odds)

    random = np.random.default_rng(0)
    x, y, weights = (
        random.normal(size=(50, 20)),
        random.integers(2, size=50),
        random.normal(size=20),
    )
    names, fixed = tuple(map(str, range(20))), frozenset("3")
    term = Term(pointwise, None, names, {"x": x, "y": y}, np.arange(50), scalar=False, fixed=fixed)
    chances = special.expit(x @ weights)
    expected = [stats.bernoulli.logpmf(y, chances), *np.delete(x.T * (y - chances), 3, axis=0)]
    for wide in (False, True):
        assert term.scores(weights[None], {}, cpu(), wide)[0, ..., 0] == pytest.approx(
            np.array(expected)
        )


def test_a_nested_term_gets_its_scores_from_the_wider_one():
    def pointwise(powers, values, columns, settings):
        mean = sum(values[at] * columns["x"] ** power for at, power in enumerate(powers))
        return -((columns["y"] - mean) ** 2) / 2

    x, y = np.random.default_rng(0).normal(size=(2, 30))
    data = {"x": x, "y": y}, np.arange(30)
    quadratic = Term(pointwise, (2, 0, 1), ("bend", "level", "slope"), *data, scalar=False, batch=2)
    nested_in = quadratic, {"bend": 0.0}
    line = Term(pointwise, (1, 0), ("slope", "level"), *data, scalar=False, nested_in=nested_in)
    misses = y - 0.5 * x - 2
    found = line.scores(np.array([[0.5, 2.0]]), {}, cpu(), False)[0, ..., 0]
    assert found == pytest.approx(np.array([-(misses**2) / 2, misses * x, misses]))


@given(st.integers(0, 3000), st.floats(0.01, 3000), st.floats(0.01, 3))
def test_the_negative_binomial_is_scipys(count, mean, sigma):
    size = sigma**-2
    expected = stats.nbinom.logpmf(count, size, size / (size + mean))
    assert noise.count_density(float(count), np.log(mean), sigma) == pytest.approx(
        expected, rel=1e-8, abs=1e-8
    )


@pytest.mark.parametrize(
    ("kind", "count"),
    [("negative-binomial", 0), ("negative-binomial", 40), ("lognormal", 0), ("lognormal", 7)],
)
def test_an_observation_updates_a_state_as_bayes_rule_does(kind, count):
    x = np.linspace(-6, 9, 20_001)
    if kind == "lognormal":
        law = stats.lognorm(0.3, scale=np.exp(x))
        likelihood = law.pdf(count) if count else law.cdf(2)
    else:
        likelihood = stats.nbinom.pmf(count, 1 / 0.09, 1 / (1 + 0.09 * np.exp(x)))
    joint = likelihood * stats.norm.pdf(x, 1.5, 0.7) * (x[1] - x[0])
    mean = joint @ x / joint.sum()
    update = noise.assimilate(
        noise.Noise(kind, True), *map(jnp.float64, (count, 1.5, 0.49, 0.3, 2))
    )
    found = [update.log_density, 1.5 + 0.49 * update.gain, 0.49 - 0.49**2 * update.shrink]
    assert found == pytest.approx(
        [np.log(joint.sum()), mean, joint @ (x - mean) ** 2 / joint.sum()], rel=2e-4
    )


@pytest.mark.parametrize(
    ("h", "offered", "eaten"),
    [
        (0.5, 2000, 1.998001),
        (0, 50, 50 * (1 - np.exp(-1))),
        (0.1, 20, 20 - special.lambertw(2 * np.exp(1)).real / 0.1),
    ],
)
def test_depletion_is_rogers_equation(h, offered, eaten):
    depth = depletion(
        lambda n: RESPONSES["holling2"].rate({"a": 1, "h": h}, n, 1, 0), offered, 1.0, 0.125
    )
    assert -offered * np.expm1(-depth) == pytest.approx(eaten, abs=1e-6)


def test_the_events_likelihood_is_a_sum_of_poissons(mixed_runs, mixed_fit):
    p, n, predators = (
        mixed_fit.values,
        mixed_runs["prey"].values[:, :-1],
        mixed_runs["predator"].values[:, :-1],
    )
    kills = p["a"] * n * predators / (1 + p["a"] * p["h"] * n)
    rates = {
        "kills": kills,
        "prey_births": p["r"] * n,
        "prey_deaths": p["r"] * n * n / p["K"],
        "predator_births": p["e"] * kills,
        "predator_deaths": p["m"] * predators,
    }
    expected = sum(
        stats.poisson.logpmf(mixed_runs[name].values[:, 1:], rate / 365).sum()
        for name, rate in rates.items()
    )
    assert mixed_fit.log_likelihood == pytest.approx(expected, abs=1e-4)
    assert mixed_fit.observations == 3 * (n > 0).sum() + 2 * (predators > 0).sum()


@pytest.mark.parametrize(
    ("kind", "density"),
    [
        ("lognormal", lambda y, mean, sigma: stats.lognorm.logpdf(y, sigma, scale=mean)),
        ("normal", stats.norm.logpdf),
        ("poisson", lambda y, mean, _: stats.poisson.logpmf(y, mean)),
    ],
)
def test_the_trajectory_likelihood_is_scipys(pelts, kind, density):
    counts = np.rint(pelts[["prey", "predator"]])
    fit = lvfit.fit("lotka-volterra", counts, method="trajectory", noise=kind, intervals=False)
    p = fit.values

    def drift(x, _):
        return [x[0] * (p["alpha"] - p["beta"] * x[1]), x[1] * (p["delta"] * x[0] - p["gamma"])]

    path = integrate.odeint(
        drift, [p["start_prey"], p["start_predator"]], counts["time"], rtol=1e-10
    )
    expected = density(
        counts.to_dataarray().values[:, 0].T, path, np.array([p["sigma_prey"], p["sigma_predator"]])
    ).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=5e-3)


class Linear(lvfit.Equations):
    """Linear in log counts, so that the filter is exact and the data are jointly normal."""

    pull: float = 0.3

    def events(self, prey, predator):
        x, y = jnp.log(prey), jnp.log(predator)
        return {
            "x": lvfit.flow(prey * (-self.pull * x - y), prey=1),
            "y": lvfit.flow(predator * (x - 0.1 * y), predator=1),
        }


def test_filter_and_smoother_are_exact_for_a_linear_model():
    time, noises, sigma = np.array([0, 0.5, 1.7, 2, 3.5, 4]), np.array([0.2, 0.3]), 0.1
    logs = np.random.default_rng(0).normal(0, 0.4, (6, 2))
    logs[2, 0] = logs[4, 1] = np.nan
    fixed = {"pull": 0.3, "sigma": sigma, "demographic_prey": 0, "demographic_predator": 0}
    fixed |= {"environmental_prey": noises[0], "environmental_predator": noises[1]}
    fit = lvfit.fit(Linear, lvfit.from_arrays(time, *np.exp(logs.T)), fix=fixed, shared_sigma=True)

    drift, error = np.array([[-0.3, -1], [1, -0.1]]), sigma**2 + noise.LEAST_ERROR**2
    rest, steady = (
        np.linalg.solve(drift, noises**2 / 2),
        linalg.solve_continuous_lyapunov(drift, -np.diag(noises**2)),
    )
    mean = np.concatenate([rest + linalg.expm(drift * t) @ (logs[0] - rest) for t in time])

    def covariance(s, t):
        fading = linalg.expm(drift * s) @ (error * np.eye(2) - steady) @ linalg.expm(drift * t).T
        return fading + (
            linalg.expm(drift * (s - t)) @ steady
            if s >= t
            else steady @ linalg.expm(drift * (t - s)).T
        )

    joint, seen = (
        np.block([[covariance(s, t) for t in time] for s in time]),
        np.isfinite(logs.ravel()) & (np.arange(12) > 1),
    )
    observed, y = joint[np.ix_(seen, seen)] + error * np.eye(seen.sum()), logs.ravel()[seen]
    opening = stats.norm.logpdf(logs[0], np.nanmean(logs, 0), np.nanstd(logs, 0)).sum()
    assert fit.log_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(y, mean[seen], observed) + opening - np.nansum(logs),
        abs=1e-3,
    )
    smoothed = mean + joint[:, seen] @ np.linalg.solve(observed, y - mean[seen])
    np.testing.assert_allclose(np.log(fit.states()["prey"][0]), smoothed[::2], atol=2e-3)


def test_the_plain_function_can_be_jitted_mapped_and_differentiated(pelts):
    fit = lvfit.fit("lotka-volterra", pelts, method="trajectory", intervals=False)
    function = fit.log_likelihood_function()
    values = jax.jit(jax.vmap(lambda alpha: function({"alpha": alpha})))(
        jnp.array([fit.values["alpha"], 0.5 - 1e-6, 0.5 + 1e-6])
    )
    assert values[0] == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert jax.jit(jax.grad(function))({"alpha": 0.5})["alpha"] == pytest.approx(
        float(values[2] - values[1]) / 2e-6, rel=1e-4
    )
