"""Series that the equations describe badly, where the search and the intervals must still work."""

import numpy as np
import pytest

import lvfit


@pytest.mark.slow
def test_one_outlying_step_leaves_a_variance_its_bounds():
    runs = lvfit.simulate(lvfit.WolfSheep(), 200, 1)
    prey, predator = (runs[name].values[0] * 1.0 for name in ("prey", "predator"))
    prey[0] = 1.25 * prey[1]
    fit = lvfit.fit(
        "rosenzweig-macarthur",
        lvfit.from_arrays(np.arange(len(prey)), prey, predator),
        check=False,
        assume_form=True,
    )
    variance = fit.parameters["demographic_prey"]
    assert 0 < variance.lower < variance.estimate < variance.upper < 100 * variance.estimate


def test_the_optimum_of_a_seasonal_series_does_not_depend_on_the_seed():
    random, years = np.random.default_rng(0), np.arange(120) / 12
    algae = np.exp(11 + 2 * np.sin(2 * np.pi * years) + random.normal(0, 0.6, 120))
    grazers = np.exp(-3.5 + np.sin(2 * np.pi * years - 1.5) + random.normal(0, 0.6, 120))
    grazers[random.random(120) < 0.5] = np.nan
    series = lvfit.from_arrays(years, algae, grazers)
    first, second = (
        lvfit.fit(
            "rosenzweig-macarthur",
            series,
            seed=seed,
            check=False,
            assume_form=True,
            intervals=False,
        )
        for seed in (0, 1)
    )
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=0.05)


@pytest.mark.slow
def test_an_error_in_the_first_count_is_no_fault_of_the_equations():
    """Simulated from these equations, with little noise but in the counting."""
    prey = [31, 37.9, 49.9, 47, 66.2, 33.6, 22.8, 18.5, 18.2, 14.5, 16.4, 18.2, 36, 45.2, 52.5]
    prey += [73.1, 45.3, 29.6, 13.6, 14.9]
    predator = [17.5, 15.3, 16.3, 23.7, 33.7, 46.6, 41.7, 27.2, 23.3, 18.9, 13.9, 12.7, 11.4]
    predator += [16.4, 15.6, 24.4, 43.8, 37.8, 33.1, 30]
    counts = {"time": np.arange(20), "prey": prey, "predator": predator}
    fit = lvfit.fit("rosenzweig-macarthur", counts, assume_form=True)
    assert fit.supported and len(fit.checks) > 10


@pytest.mark.slow
def test_counts_without_any_cycle_bound_no_threshold():
    noise = np.exp(0.1 * np.random.default_rng(1).normal(size=(2, 21)))
    fit = lvfit.fit(
        "rosenzweig-macarthur", lvfit.from_arrays(np.arange(21), *(noise * [[100], [30]]))
    )
    assert fit.status == "converged" and fit.hopf().status in ("unidentified", "unsupported")
    assert fit.parameters["sigma_prey"].covers(np.log(noise[0]).std())


def flat_counts(seed):
    random = np.random.default_rng([20270105, seed])
    rows = int(random.integers(15, 50))
    logs = random.uniform(3, 7, 2) + random.uniform(0.02, 0.4) * random.normal(size=(rows, 2))
    return lvfit.from_arrays(np.arange(rows), *np.exp(logs).T)


@pytest.mark.slow
def test_flat_counts_whose_best_fit_allows_no_shorter_steps_still_get_an_answer():
    fit = lvfit.fit("rosenzweig-macarthur", flat_counts(102), intervals=False, assume_form=True)
    assert np.isfinite(fit.log_likelihood) and fit.hopf().status != "found"


@pytest.mark.slow
def test_noise_that_a_cycle_of_two_rows_can_follow_gives_no_threshold():
    fit = lvfit.fit("rosenzweig-macarthur", flat_counts(78), intervals=False)
    assert fit.hopf().status != "found"
