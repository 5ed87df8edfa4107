"""Published data sets, against published values and the best of many starts in SciPy."""

import pandas as pd
import pytest

import lvfit

pytestmark = pytest.mark.slow

MODELS = ("lotka-volterra", "logistic", "rosenzweig-macarthur")
TRAJECTORY = {
    "assume_form": True,
    "method": "trajectory",
    "shared_sigma": True,
    "intervals": False,
    "check": False,
}


def test_lynx_and_hare_as_published(published, pelts):
    series = lvfit.read(published / "hudson-bay-lynx-hare.csv")
    assert series.equals(pelts)
    assert lvfit.fit(MODELS[2], series, **TRAJECTORY).log_likelihood > -122.81


@pytest.mark.parametrize(
    ("model", "best"), list(zip(MODELS, (-571.56, -568.17, -566.74), strict=True))
)
def test_veilleux(published, model, best):
    frame = pd.read_csv(
        published / "veilleux_vr.raw_fixed.txt", sep="\t", names=["day", "prey", "predator"]
    )
    frame.loc[33, "day"] = 16.5
    assert lvfit.fit(model, frame[10:], **TRAJECTORY).log_likelihood > best - 0.01


@pytest.mark.parametrize(
    ("model", "best"), list(zip(MODELS, (-562.84, -532.79, -532.79), strict=True))
)
def test_huffaker(published, model, best):
    series = lvfit.read(published / "huffaker_1963.csv", where={"Treatment": "60 weeks"})
    assert lvfit.fit(model, series, drop_zeros=True, **TRAJECTORY).log_likelihood > best - 0.01


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("Hare_Lynx_1845_1934.csv", None),
        ("gause_1934_book_f32.csv", None),
        ("huffaker_1963.csv", {"Treatment": "60 weeks"}),
        ("mesa_datacollector.csv", None),
        ("mesa_batch_run.csv", {"wolf_gain_from_food": 20}),
        ("netlogo_export_plot.csv", None),
    ],
)
def test_every_series_fits_by_default_without_a_confident_threshold(published, name, where):
    fit = lvfit.fit(MODELS[2], lvfit.read(published / name, where=where), intervals=False)
    assert (fit.status, fit.method) == ("converged", "filter") and name in fit.notes[0]
    assert fit.hopf().status in ("unidentified", "unsupported")


@pytest.mark.parametrize(
    ("name", "where"),
    [("blasius_C1.csv", None), ("behaviorspace_table.csv", {"wolf-gain-from-food": 15})],
)
def test_the_longest_series_fit_as_written(published, name, where):
    series = lvfit.read(published / name, where=where)
    fit = lvfit.fit(MODELS[2], series, intervals=False, assume_form=True)
    assert fit.status == "converged" and fit.hopf().status in ("unidentified", "unsupported")


def test_reed_frogs(published):
    plain, depleted = (
        lvfit.response(
            published / "ReedfrogFuncresp.csv", duration=1, replaced=replaced, noise="binomial"
        )
        for replaced in (True, False)
    )
    a = plain.parameters["a"]
    assert [a.estimate, plain.values["h"], a.lower, a.upper] == pytest.approx(
        [0.52586, 0.016601, 0.4024, 0.6825], rel=2e-3
    )
    assert [plain.log_likelihood, depleted.log_likelihood] == pytest.approx(
        [-46.72136, -46.865], abs=1e-3
    )
    assert [depleted.values["a"], depleted.values["h"]] == pytest.approx(
        [0.71263, 0.019257], rel=1e-3
    )


def test_gammarus(published):
    fit = lvfit.response(
        published / "gammarus.csv", duration=40 / 24, replaced=False, noise="binomial", group="spp"
    )
    for label, expected in (
        ("G.pulex", [1.4776, 0.14269, -291.577]),
        ("G.d.celticus", [1.4177, 0.23382, -249.064]),
    ):
        group = fit.groups[label]
        assert [group.values["a"], group.values["h"], group.log_likelihood] == pytest.approx(
            expected, abs=2e-3
        )
    assert [difference.p_value < 0.05 for difference in fit.differences] == [False, True]


@pytest.mark.parametrize(
    ("name", "replaced", "noise", "best"),
    [
        (
            "Kratina_2009.csv",
            False,
            "binomial",
            {
                "linear": -1063.402,
                "beddington": -441.848,
                "hassell-varley": -441.286,
                "crowley-martin": -441.896,
            },
        ),
        (
            "Medoc_2013.csv",
            True,
            "poisson",
            {
                "linear": -169.070,
                "holling2": -118.788,
                "beddington": -106.751,
                "crowley-martin": -105.375,
                "hassell-varley": -107.502,
            },
        ),
    ],
)
def test_trials_with_several_predators(published, name, replaced, noise, best):
    table = lvfit.compare(
        lvfit.read_trials(published / name, replaced=replaced), list(best), noise=noise
    ).to_pandas()
    assert table["log_likelihood"].to_dict() == pytest.approx(best, abs=0.01)
