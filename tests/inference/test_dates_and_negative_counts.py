import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import lvfit

PEAK = 200  # Days after 1 January.
QUICK = {"method": "trajectory", "assume_form": True, "check": False, "intervals": False}


def solved(rates, start, times):
    return solve_ivp(rates, times[[0, -1]], start, t_eval=times, rtol=1e-8, atol=1e-8).y


def seasonal(first, every, periods):
    """Counts of a forced system that has settled, with 1% error."""
    dates = pd.date_range(first, periods=periods, freq=every)
    days = np.append(-3000, (dates - pd.Timestamp("2000-01-01")).days)

    def rates(t, x):
        r = 0.03 * np.exp(0.4 * np.cos(2 * np.pi * (t - PEAK) / 365.25))
        return x[0] * (r * (1 - x[0] / 300) - 3e-4 * x[1]), x[1] * (1e-4 * x[0] - 0.012)

    counts = solved(rates, [120, 60], days)[:, 1:]
    counts *= np.random.default_rng(0).lognormal(0, 0.01, counts.shape)
    return pd.DataFrame({"date": dates, "prey": counts[0], "predator": counts[1]})


def test_dates_share_one_clock_in_a_fit_held_out_data_and_forecasts(cli, tmp_path):
    known = {"alpha": 0.03, "K": 300, "beta": 3e-4, "gamma": 0.012, "delta": 1e-4}
    fit = lvfit.fit(
        "logistic", seasonal("2000-04-03", "14D", 60), season="alpha", fix=known, **QUICK
    )
    assert fit.values["alpha:peak"] == pytest.approx(PEAK, abs=2)
    for every in ("14D", "ME"):
        later = seasonal("2003-10-06", every, 30)
        made = lvfit.validate(fit, later, runs=20).simulated["prey"].mean("run")
        assert np.corrcoef(made, later["prey"])[0, 1] > 0.95
    file = fit.save(tmp_path / "fit.nc")
    dates = cli("forecast", file, "--until", 2003, "--draws", 40, "--json")[1]["date"]
    assert (dates[0], dates[-1]) == ("2002-07-22", "2002-12-23")
    future = seasonal("2003-01-31", "ME", 12)
    future["date"].to_csv(tmp_path / "future.csv", index=False)
    found = cli("forecast", file, "--scenario", tmp_path / "future.csv", "--draws", 40, "--json")[1]
    assert found["prey"] == pytest.approx(future["prey"].tolist(), rel=0.05)
    assert fit.forecast(future["date"], draws=40)["time"].values.tolist() == found["time"]


def test_negative_counts_need_normal_noise():
    times = np.arange(0, 15, 0.5)
    exact = solved(
        lambda _, x: (x[0] * (1.3 - 0.9 * x[1]), x[1] * (0.8 * x[0] - 1.8)), [0.5, 3], times
    )
    counts = exact + np.random.default_rng(1).normal(0, 0.3, exact.shape)
    assert (counts < 0).any()
    series = lvfit.from_arrays(times, *counts)
    known = {
        "alpha": 1.3,
        "beta": 0.9,
        "gamma": 1.8,
        "delta": 0.8,
        "start_prey": 0.5,
        "start_predator": 3,
    }
    fit = lvfit.fit("lotka-volterra", series, noise="normal", shared_sigma=True, fix=known, **QUICK)
    expected = stats.norm.logpdf(counts, exact, fit.values["sigma"]).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.01)
    with pytest.raises(lvfit.InputError, match="is negative.*normal"):
        lvfit.fit("lotka-volterra", series)
    with pytest.raises(lvfit.InputError, match="is negative"):
        lvfit.infer(lvfit.WellMixed(), series, {"K": (100, 900)})
