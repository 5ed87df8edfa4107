import json

import pytest
from PIL import Image

import lvfit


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
    for own in (study["hopf"], study["onset"], *study["thresholds"].values()):
        assert (own["status"], own["parameter"]) == ("found", "K") and own[
            "estimate"
        ] == pytest.approx(534.7, rel=0.08)
    spans = [
        high - low
        for low, high in zip(study["swings"]["low"], study["swings"]["high"], strict=True)
    ]
    assert spans[-1] > 2 * spans[0]


def test_the_grid_gets_no_confident_threshold_but_an_energy_budget_that_predicts(tmp_path):
    class Renamed(lvfit.WolfSheep):
        pass

    study = lvfit.study(Renamed(), runs=8)
    assert (study.hopf.status, study.hopf.estimate) == ("unsupported", None)
    assert study.response["status"] == "unsupported"
    assert len(study.kill_curve["rate"]) > 5 and "unsupported" in str(study)
    assert lvfit.plot.write_report(study, tmp_path).joinpath("report.png").exists()

    budget = study.fits["energy-budget"].model.replace(wolf_gain=16)
    runs = lvfit.simulate(Renamed(wolf_gain=16), 1000, 24)
    start = budget.start(*Renamed().initial_counts())
    predicted, seen = (
        lvfit.summarise(own).to_dict()
        for own in (lvfit.solve(budget, start, 1000, solver="tsit5").series, runs)
    )
    for name in ("period", "prey_mean", "predator_mean"):
        assert predicted[name] == pytest.approx(seen[name], rel=0.15)
