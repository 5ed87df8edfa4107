"""Fits against SciPy, the posterior against NumPyro, and cost against the number of rows.

Run on an idle machine: python experiments/benchmark_fits.py. It needs the benchmark extra.
"""

import math
import time
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.experimental.ode import odeint as jax_odeint
from numpyro import distributions
from scipy import integrate, optimize

import lvfit
from lvfit import priors

PELTS = lvfit.read(Path(__file__).parent.parent / "examples/lynx_hare.csv")
YEARS, COUNTS = np.arange(21.0), PELTS[["prey", "predator"]].to_dataarray().values[:, 0].T
STARTS_TRIED = 60


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def drift(x: Any, _: Any, alpha: Any, beta: Any, gamma: Any, delta: Any) -> Any:
    return [x[0] * (alpha - beta * x[1]), x[1] * (delta * x[0] - gamma)]


def scipy_start(random: np.random.Generator) -> float:
    """The sum of squares from one start, with the rates within a factor of about 3 of right."""

    def misses(logs: np.ndarray) -> np.ndarray:
        path = integrate.odeint(drift, np.exp(logs[4:]), YEARS, tuple(np.exp(logs[:4])))
        return np.nan_to_num(np.log(path / COUNTS), nan=10, neginf=-10, posinf=10).ravel()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = np.log([0.6, 0.03, 0.6, 0.03, *COUNTS[0]]) + np.append(
            random.normal(0, 0.7, 4), [0, 0]
        )
        return optimize.least_squares(misses, start).cost


def against_scipy() -> None:
    cold, _ = seconds(lambda: lvfit.fit("lotka-volterra", PELTS, method="trajectory"))
    warm = np.median(
        [
            seconds(lambda s=s: lvfit.fit("lotka-volterra", PELTS, method="trajectory", seed=s))[0]
            for s in range(9)
        ]
    )
    random = np.random.default_rng(0)
    spent, costs = seconds(lambda: np.array([scipy_start(random) for _ in range(STARTS_TRIED)]))
    success = np.mean(costs < 1.001 * costs.min())
    needed = math.ceil(math.log(0.01) / math.log(1 - success))
    theirs = needed * spent / STARTS_TRIED
    print(
        f"lynx-hare: lvfit {warm:.2f} s with intervals ({cold:.1f} s cold); SciPy {theirs:.2f} s "
        f"without, for {needed} starts of which {success:.0%} succeed; ratio {warm / theirs:.2f}"
    )


def numpyro_model() -> None:
    rates = numpyro.sample(
        "rates",
        distributions.TruncatedNormal(
            jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05]), low=0
        ),
    )
    start = numpyro.sample("start", distributions.LogNormal(np.log(10), 1).expand([2]))
    sigma = numpyro.sample("sigma", distributions.LogNormal(-1, 1).expand([2]))
    path = jax_odeint(
        lambda *a: jnp.stack(drift(*a)), start, YEARS, *rates, rtol=1e-6, atol=1e-5, mxstep=1000
    )
    numpyro.sample("counts", distributions.LogNormal(jnp.log(path), sigma), obs=COUNTS)


def against_numpyro() -> None:
    """Both from cold, with 4 chains of 500 warm-up and 1,000 kept draws. The worst ESS counts."""
    given = dict.fromkeys(("alpha", "gamma"), priors.Normal(1, 0.5)) | dict.fromkeys(
        ("beta", "delta"), priors.Normal(0.05, 0.05)
    )
    given |= dict.fromkeys(("start_prey", "start_predator"), priors.LogNormal(np.log(10), 1))
    given |= dict.fromkeys(("sigma_prey", "sigma_predator"), priors.LogNormal(-1, 1))
    fit = lvfit.fit("lotka-volterra", PELTS, method="trajectory")
    spent, draws = seconds(lambda: fit.posterior(given))
    table = lvfit.intervals(draws)
    print(
        f"posterior: lvfit {table['ess'].min() / spent:.0f} effective samples a second "
        f"({spent:.1f} s); means {table['mean'].round(5).to_dict()}"
    )

    # Started at the optimum, as lvfit is, since a random start can stick in a lesser mode.
    names = {
        "rates": ("alpha", "beta", "gamma", "delta"),
        "start": ("start_prey", "start_predator"),
        "sigma": ("sigma_prey", "sigma_predator"),
    }
    start = numpyro.infer.init_to_value(
        values={site: np.array([fit.values[n] for n in ours]) for site, ours in names.items()}
    )
    kernel = numpyro.infer.NUTS(numpyro_model, dense_mass=True, init_strategy=start)
    sampler = numpyro.infer.MCMC(
        kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False
    )

    def sample() -> dict[str, Any]:
        sampler.run(jax.random.key(0))
        return jax.device_get(sampler.get_samples(group_by_chain=True))

    spent, samples = seconds(sample)
    ess = min(
        numpyro.diagnostics.effective_sample_size(chains).min() for chains in samples.values()
    )
    print(f"posterior: NumPyro {ess / spent:.0f} effective samples a second ({spent:.1f} s)")


def against_rows() -> None:
    """Warm default fits. Memory is the peak of NumPy's and Python's allocations."""
    for label, every, runs in (("events", 1, 4), ("filter", 30, 2)):
        costs = []
        for size in (runs, 10 * runs):
            series = lvfit.simulate(lvfit.WellMixed(), runs=size, every=every)
            tracemalloc.start()
            lvfit.fit("rosenzweig-macarthur", series)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            costs.append(
                (seconds(lambda series=series: lvfit.fit("rosenzweig-macarthur", series))[0], peak)
            )
        (small, little), (large, much) = costs
        print(
            f"{label}, ten times the rows: {large / small:.1f} times the time ({small:.1f} s to "
            f"{large:.1f} s), {much / little:.1f} times the memory"
        )


if __name__ == "__main__":
    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    with lvfit.quiet():
        against_scipy()
        against_numpyro()
        against_rows()
