import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lvfit
from lvfit.series.write import write_netcdf

SIMULATORS = Path(__file__).parents[1] / "reference" / "simulators.py"
scatter = runpy.run_path(SIMULATORS)["scatter"]
bursting = runpy.run_path(SIMULATORS)["bursting"]
UNKNOWN = {"level": (50, 500), "packs": (2, 30), "idle": (1, 10)}
DATES = pd.date_range("2021-03-01", periods=30)


@pytest.fixture(scope="module")
def table():
    runs = [pd.DataFrame(scatter(29, seed, level=150, packs=7)).assign(run=seed) for seed in (1, 2)]
    found = pd.concat(runs)
    prey = found["prey"].where(found.index % 7 != 3)
    return found.assign(prey=prey, date=DATES[found.index]).reset_index(drop=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def posterior(table, folder):
    return lvfit.infer(scatter, table, UNKNOWN, simulations=4000, out=folder)


@pytest.mark.slow
def test_the_posterior_matches_the_conjugate_one(posterior, table):
    logs, draws = np.log(table["prey"].dropna()), np.log(posterior.draws["level"])
    error = 0.2 / np.sqrt(len(logs))
    assert abs(draws.mean() - logs.mean()) < 0.6 * error and 0.85 < draws.std() / error < 1.5
    assert posterior.supported and posterior.errors["sigma_prey"].estimate < 0.1
    assert posterior.parameters["packs"].estimate == posterior.model.packs == 7
    assert posterior.to_dict()["parameters"]["idle"]["status"] == "unidentified"
    assert (posterior.predicted["prey"].isnull().all("draw")[0] == (np.arange(30) % 7 == 3)).all()


@pytest.mark.slow
def test_runs_that_explode_are_counted(table, tmp_path):
    one_run = table[table["run"] == 1]
    unknown = {"level": (50, 500)}
    found = lvfit.infer(bursting, one_run, unknown, simulations=400, error=0, out=tmp_path)
    exploded = int((lvfit.read(tmp_path)["level"] > 300).sum())
    assert 0 < exploded == found.runaways and f"{exploded} of 400 runs" in str(found)
    assert found.parameters["level"].covers(150)


@pytest.mark.slow
def test_arviz_opens_the_draws(posterior, tmp_path):
    arviz = pytest.importorskip("arviz_stats.base")
    write_netcdf(posterior.draws, tmp_path / "draws.nc")
    with xr.open_datatree(tmp_path / "draws.nc") as tree:
        level = tree["posterior"]["level"].load()
    assert level.sizes == {"chain": 1, "draw": 4000}
    assert arviz.array_stats.ess(level.values) > 3000


@pytest.mark.slow
def test_a_forecast_has_the_spread_of_the_process(posterior):
    found = posterior.forecast(["2021-04-01", "2021-04-05"])
    assert found["time"].values.tolist() == [31, 35]
    width = np.log(found["prey_upper"] / found["prey_lower"]).values
    assert width == pytest.approx([3.92 * 0.2] * 2, rel=0.2) and not found["prey_extinct"].any()
    assert len(lvfit.plot.posterior(posterior, found).axes) == 6 + 2


@pytest.mark.slow
def test_runs_that_stop_below_the_data_are_not_reused(posterior, table, folder):
    with pytest.raises(lvfit.InputError, match="too low for these data; choose another"):
        lvfit.infer(scatter, table.assign(prey=1000 * table["prey"]), UNKNOWN, out=folder)


@pytest.mark.slow
def test_data_unlike_the_model_are_unsupported(posterior, table, folder):
    cycling = table.assign(prey=table["prey"] * np.exp(np.sin(table.index % 30 / 2)))
    found = lvfit.infer(scatter, cycling, UNKNOWN, simulations=1000, out=folder)
    assert not found.supported and found.parameters["level"].estimate is None
    with pytest.raises(lvfit.ComputationError, match="does not describe"):
        found.model  # noqa: B018


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([-2, 0, 2, 4], "time -2"),
        ([0, 0.5, 1, 1.5], "time 0.5"),
        (range(1990, 1994), "first time, 1990"),
    ],
)
def test_times_that_the_model_does_not_reach(times, message):
    series = lvfit.from_arrays(list(times), [9, 8, 7, 6], [1, 2, 3, 4])
    with pytest.raises(lvfit.InputError, match=f"does not reach the {message}"):
        lvfit.infer(lvfit.WolfSheep(), series, {"wolf_gain": (10, 40)})


def test_calendar_years_are_not_taken_for_a_long_warm_up():
    class Patient(lvfit.WolfSheep):
        study_steps = 5000

    years = pd.date_range("2001-01-01", periods=4, freq="12MS")
    table = {"date": years, "prey": [9, 8, 7, 6], "predator": [1, 2, 3, 4]}
    with pytest.raises(lvfit.InputError, match="not by the calendar"):
        lvfit.infer(Patient(), table, {"wolf_gain": (10, 40)})
