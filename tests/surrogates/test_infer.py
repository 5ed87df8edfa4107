import numpy as np
import pandas as pd
import pytest

import lvfit

UNKNOWN = {"level": (50, 500), "packs": (2, 30), "idle": (1, 10)}


def scatter(steps, seed, *, level=100.0, packs=10, idle=2.0):
    """Counts that are independent and lognormal, so the posterior of a log is normal."""
    counts = np.random.default_rng(seed).lognormal(0, 0.2, (2, steps + 1)) * [[level], [packs]]
    return {"prey": counts[0], "predator": counts[1]}


@pytest.fixture(scope="module")
def table():
    runs = [pd.DataFrame(scatter(29, seed, level=150, packs=7)).assign(run=seed) for seed in (1, 2)]
    found = pd.concat(runs).rename_axis("step").reset_index()
    return found.assign(prey=found["prey"].where(found["step"] % 7 != 3))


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
def test_a_forecast_has_the_spread_of_the_process(posterior):
    found = posterior.forecast([31, 35])
    width = np.log(found["prey_upper"] / found["prey_lower"]).values
    assert width == pytest.approx([3.92 * 0.2] * 2, rel=0.2) and not found["prey_extinct"].any()
    assert len(lvfit.plot.posterior(posterior, found).axes) == 6 + 2


@pytest.mark.slow
def test_data_unlike_the_model_are_unsupported(posterior, table, folder):
    cycling = table.assign(prey=table["prey"] * np.exp(np.sin(table["step"] / 2)))
    found = lvfit.infer(scatter, cycling, UNKNOWN, out=folder)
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
