import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lvfit
from lvfit.assays.onset_result import Onset
from lvfit.assays.runner import Runner
from lvfit.plot.reports import _with_longest_runs
from lvfit.studies import routes
from lvfit.studies.routes import Answer, best_supported

pytestmark = pytest.mark.slow


def test_a_study_finds_a_known_threshold_and_writes_its_report(cli, tmp_path):
    status, study, _ = cli(
        "study", "well-mixed", "--runs", 12, "--seed", 3, "--out", tmp_path, "--json"
    )
    assert status == 0 and sorted(path.name for path in tmp_path.iterdir()) == [
        "report.json",
        "report.png",
        "runs.nc",
    ]
    assert (
        json.loads((tmp_path / "report.json").read_text())
        == study
        == lvfit.read(tmp_path / "report.json")
    )
    assert lvfit.read(tmp_path).equals(lvfit.simulate(lvfit.WellMixed(), runs=12, seed=3))
    assert Image.open(tmp_path / "report.png").width > 2000
    assert {"lotka-volterra", "logistic", "rosenzweig-macarthur"} <= set(study["fits"])
    assert study["response"]["parameters"]["a"]["estimate"] == pytest.approx(0.32, rel=0.05)
    for threshold in (study["hopf"], study["onset"], *study["thresholds"].values()):
        assert (threshold["status"], threshold["parameter"]) == ("found", "K") and threshold[
            "estimate"
        ] == pytest.approx(534.7, rel=0.08)
    assert study["drift"] == []
    assert study["hopf"]["route"] == "flexible fit at the threshold"
    assert study["hopf"]["lower"] <= 534.7 <= study["hopf"]["upper"] < 1.1 * study["hopf"]["lower"]
    learned = study["response"]["learned"]
    prey = np.array(learned["level"])
    assert learned["estimate"] == pytest.approx(0.32 * prey / (1 + 0.32 * 0.0174 * prey), rel=0.08)
    spans = [
        high - low
        for low, high in zip(study["swings"]["low"], study["swings"]["high"], strict=True)
    ]
    assert spans[-1] > 2 * spans[0]


@pytest.fixture(scope="module")
def grid_study():
    class Renamed(lvfit.WolfSheep):
        pass

    return lvfit.study(Renamed(wolf_gain=20), runs=8, onset=False)


def test_the_grids_answer_is_in_its_own_parameter(grid_study, tmp_path):
    study = grid_study
    assert (study.hopf.route, study.hopf.parameter) == ("energy budget", "wolf_gain")
    assert study.hopf.covers(12.1) and study.thresholds["fit"].status == "unsupported"
    assert study.response["status"] == "unsupported"
    assert str(study).startswith("Hopf threshold: wolf_gain = ")
    assert "On the free runs: The model fails its checks" in str(study)
    assert len(study.kill_curve["rate"]) > 5 and "unsupported" in str(study)
    assert lvfit.plot.write_report(study, tmp_path).joinpath("report.png").exists()


@pytest.fixture(scope="module")
def budget(grid_study):
    return grid_study.fits["energy-budget"]


def test_the_figure_follows_a_run_that_lasts(mixed_fit):
    runs = mixed_fit.series
    dying = runs.assign(predator=runs["predator"].where((runs["run"] > 0) | (runs["time"] < 1), 0))
    shown = _with_longest_runs(replace(mixed_fit, series=dying, known_data=None))
    assert shown.process.predictive[0][-1] == pytest.approx(20)


def test_the_bootstrap_of_an_energy_budget_has_the_closures_error(budget):
    draws, hopf = budget.bootstrap(20), budget.hopf()
    assert 3.92 * draws["hopf"].std() == pytest.approx(hopf.upper - hopf.lower, rel=0.4)
    assert draws["hopf"].std() > 2 * draws["hopf_assuming_form"].std()
    assert draws["dispersal"].std() > 0


FITTED = Answer(400, 390, 410, route="flexible fit at the threshold")
REFUSED = Answer(status="unsupported", reason="no fit", route="flexible fit")
UNDECIDED = Onset(status="undecided", reason="flat")


@pytest.mark.parametrize(
    ("fitted", "onset", "route", "estimate"),
    [
        (FITTED, Onset(390, 370, 410), FITTED.route, 400),
        (FITTED, UNDECIDED, FITTED.route, 400),
        (FITTED, Onset(7, 6, 8, "h"), FITTED.route, 400),
        (FITTED, Onset(300, 290, 310), "push test", 300),
        (FITTED, Onset(430, 411, 449), "push test", 430),
        (FITTED, Onset(lower=450, status="undecided"), "push test", None),
        (FITTED, Onset(lower=405, status="undecided"), FITTED.route, 400),
        (FITTED, Onset(398, 396, 400), "push test", 398),
        (FITTED, Onset(status="none"), "push test", None),
        (REFUSED, Onset(300, 290, 310), "push test", 300),
        (REFUSED, UNDECIDED, None, None),
        (REFUSED, None, None, None),
    ],
)
def test_the_best_supported_route_answers(fitted, onset, route, estimate):
    answer = best_supported(fitted, onset, None)
    assert (answer.route, answer.estimate) == (route, estimate)


def test_a_wild_fit_does_not_hide_the_threshold_from_the_push_test(monkeypatch):
    def within_a_factor_of_8(model, vary, refit, side, runner, near, is_answer):
        return Onset(500, 480, 520) if (near or model.K) / 8 < 500 else Onset(status="none")

    monkeypatch.setattr(routes, "_push_from", within_a_factor_of_8)
    wild = Answer(40_000, 20_000, 80_000, route=routes.FIT)
    found = routes.push_test(lvfit.WellMixed(), "K", wild, None, None, 1, Runner(0, "cpu"))
    assert found.estimate == 500


@pytest.mark.parametrize("gain", [14, 18, 27])  # None had a part in the choice of the closures.
def test_the_energy_budget_predicts_the_grid_at_another_gain(budget, gain):
    agents, model = lvfit.WolfSheep(wolf_gain=gain), budget.model.replace(wolf_gain=gain)
    solved = lvfit.solve(model, model.start(*agents.initial_counts()), 1000, solver="tsit5")
    predicted = lvfit.summarise(solved.series).to_dict()
    seen = lvfit.summarise(lvfit.simulate(agents, 1000, 200, seed=1)).to_dict()
    for name in ("period", "prey_mean", "predator_mean"):
        assert predicted[name] == pytest.approx(seen[name], rel=0.15)


def test_the_energy_budget_starts_where_the_agents_do(budget):
    first = lvfit.EnergyBudget.completed(lvfit.simulate(lvfit.WolfSheep(), 1, 400)).isel(time=0)
    means = [float(first[name].mean()) for name in budget.model.states]
    assert budget.model.start(200, 50) == pytest.approx(means, rel=0.02)


def test_families_counted_from_births_follow_their_equation(budget):
    model = budget.model.replace(dispersal=25)
    path = lvfit.solve(model, model.start(200, 50), 600, solver="tsit5").series
    path = path.interp(time=np.arange(601.0))
    middles = [path[name].rolling(time=2, min_periods=1).mean().values for name in model.states]
    births = np.asarray(model.events(*middles)["predator_births"].rate)
    tallied = path.drop_vars("family").assign(predator_births=(("run", "time"), births))
    assert np.ptp(path["family"].values) > 3
    np.testing.assert_allclose(model.completed(tallied)["family"], path["family"], rtol=0.06)


def test_an_energy_budgets_threshold_has_the_agents_name_and_is_stored(cli, tmp_path):
    runs = lvfit.simulate(lvfit.RabbitFox(), runs=16)
    lvfit.write(runs.isel(run=[0]), tmp_path / "runs.csv")
    status, _, err = cli("fit", tmp_path / "runs.csv", "--model", "energy-budget")
    assert status == 2 and "give each with --fix" in err

    found = lvfit.fit_energy_budget(runs, vary="fox_birth", intervals=False)
    assert found.hopf().parameter == "fox_birth"
    found = lvfit.fit_energy_budget(found.series, intervals=False)
    assert found.hopf().parameter == "food_per_rabbit" and found.hopf().covers(
        19.1
    )  # By push test.
    assert "killing" in found.sensitivities().index
    found.save(tmp_path / "fit.nc")
    assert lvfit.read(tmp_path / "fit.nc").to_dict() == found.to_dict()
