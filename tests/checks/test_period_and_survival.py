import numpy as np
import pytest
from scipy import signal

import lvfit
from lvfit.checks.comparison import as_check
from lvfit.checks.statistics import Replicates
from lvfit.checks.survival import survival
from lvfit.checks.wording import summary
from lvfit.inference.diagnostics.checks import observed_period, predictive_check
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.likelihoods.assemble import methods, prepared
from lvfit.inference.options import Options

OPTIONS = Options("filter", "lognormal")
TIME = np.arange(100.0)


def data_of(series):
    return prepared(lvfit.LotkaVolterra, series, OPTIONS)


def waves(time, period, seed, lag=0.25):
    """Small swings about Lotka and Volterra's equilibrium at (100, 100), with 3% error."""
    phase = 2 * np.pi * time / period
    error = np.random.default_rng(seed).normal(0, 0.03, (2, len(time)))
    return 100 * np.exp(0.3 * np.array([np.cos(phase), np.cos(phase - 2 * np.pi * lag)]) + error)


def checks_of(period, lag=0.25, **noise):
    """Of equations with this period, against ten cycles of 10 days."""
    rate = 2 * np.pi / period
    values = {"alpha": rate, "beta": rate / 100, "gamma": rate, "delta": rate / 100}
    values |= {"sigma": 0.03, **noise}
    data = data_of(lvfit.from_arrays(TIME, *waves(TIME, 10, 0, lag)))
    method = methods()["filter"](lvfit.LotkaVolterra, data, OPTIONS)
    return predictive_check(FittedProcess(method, values, 0.25, TIME), "day").checks


def test_the_observed_period_is_that_of_uneven_counts_with_gaps_in_several_runs():
    random, runs = np.random.default_rng(0), []
    for run in range(3):
        time = np.cumsum(random.uniform(0.5, 1.5, 40 + 20 * run))
        prey, predator = waves(time, 7.3, run)
        predator[5::9] = np.nan
        runs.append(
            {"run": np.full(len(time), run), "time": time, "prey": prey, "predator": predator}
        )
    table = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    assert observed_period(data_of(lvfit.read(table))) == pytest.approx(7.3, rel=0.02)


def test_noise_seldom_has_an_observed_period():
    random, found = np.random.default_rng(1), []
    for memory in np.linspace(0, 0.95, 40):
        logs = signal.lfilter([0.2], [1, -memory], random.normal(size=(2, len(TIME))))
        found.append(observed_period(data_of(lvfit.from_arrays(TIME, *np.exp(logs)))))
    assert found.count(None) >= 38


@pytest.mark.parametrize(
    ("period", "words"),
    [
        (10, "passes all"),
        (14, "fails its checks: the model cycles in 14 days, the data in 10"),
        (6, "fails its checks: the model cycles in 6 days, the data in 10"),
    ],
)
def test_a_wrong_period_is_named_first(period, words):
    assert summary(checks_of(period)).startswith(f"The model {words}")


def test_a_wrong_phase_is_named_first_and_a_right_one_is_not():
    words = "checks: in a cycle of 10 days, predator peaks on average 5 days after prey, but"
    assert words in summary(checks_of(10, lag=0.5))
    assert next(one for one in checks_of(14) if one["kind"] == "phase")["agrees"]


def test_a_model_that_dies_too_soon_to_cycle_has_its_period_named_too():
    checks = checks_of(25, demographic_prey=200.0, demographic_predator=200.0)
    assert "the model cycles in 25 days, the data in 10" in summary(checks)
    assert not next(one for one in checks if one["kind"] == "persistence")["agrees"]


def survival_of(lifetimes, runs=1):
    """The first lifetime is the data's, and one under 99 ends in a loss."""
    lost = np.array(lifetimes) < 99
    run = Replicates(TIME, np.empty(0), lost, lost, np.array(lifetimes, float))
    return {check["kind"]: check for check in survival([run] * runs, "day")}


@pytest.mark.parametrize(("lost", "agrees"), [(0, True), (25, True), (35, False)])
def test_a_model_that_mostly_dies_out_fails_where_the_data_last(lost, agrees):
    check = survival_of([99] + [50] * lost + [99] * (50 - lost))["persistence"]
    assert (check["agrees"], check["simulated"]["estimate"]) == (agrees, lost / 50)


def test_no_more_runs_are_expected_to_die_out_than_there_are():
    check = survival_of([99] + [10] * 50, runs=3)["extinctions"]
    assert list(check["simulated"].values()) == [3, 3, 3]
    assert "once in 10 days, but the data have 0 extinctions in 297 days" in check["fault"]


def test_the_summary_tells_a_pass_from_one_that_means_little():
    def of_range(lower, upper):
        return [as_check("range", "log range of prey", (2, 2, lower, upper), True)]

    assert "passes all" in summary(of_range(1.7, 2.4))
    assert "says little" in summary(of_range(0.004, 4.56))
    assert "not checked" in summary([])


def test_the_summary_reads_the_checks_of_released_versions():
    ends = {"estimate": 5, "lower": 4, "upper": 6}
    old = {"kind": "range", "statistic": "x", "observed": 1, "simulated": ends, "agrees": False}
    assert "the x is 1, but in the model's runs 4 to 6" in summary([old])


@pytest.mark.parametrize(("fewest", "is_checked"), [(3, False), (30, True)])
def test_a_run_that_fell_to_a_few_animals_may_have_lasted_by_luck(fewest, is_checked):
    lost = np.arange(51) > 0
    logs = np.full((51, len(TIME), 2), np.log(100))
    logs[0, 5, 1] = np.log(fewest)
    run = Replicates(TIME, logs, lost, lost, np.where(lost, 50.0, 99))
    kinds = [check["kind"] for check in survival([run], "day", is_exact=True)]
    assert ("persistence" in kinds) == is_checked
