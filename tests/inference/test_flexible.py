"""Thresholds of worlds that are off the form, against those of their own equations."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lvfit
from experiments.off_form_worlds import WORLDS, World, monthly
from lvfit import RosenzweigMacArthur
from lvfit.equations.extensions.departures import (
    DATA_CAPACITY,
    Departure,
    DepartureLayout,
    flexible,
)
from lvfit.inference.form.turnover import with_ceilings
from lvfit.inference.likelihoods import serial
from lvfit.inference.likelihoods.assemble import prior_term
from lvfit.inference.optimise.search import polish
from lvfit.inference.uncertainty.profile import Uncertainty


def fitted(table, **options):
    return lvfit.fit(RosenzweigMacArthur, table, intervals=False, **options)


@pytest.fixture(scope="module")
def tallies():
    return WORLDS["theta 1/2"].tallies(0.6 * WORLDS["theta 1/2"].threshold, 0)


@pytest.fixture(scope="module")
def fit(tallies):
    return fitted(tallies)


def test_the_worlds_have_the_closed_forms_threshold():
    prey = 1.5 / (0.05 * (0.1 - 1.5 * 0.02))
    assert World().threshold == pytest.approx(2 * prey + 1 / (0.05 * 0.02), rel=1e-6)


def test_a_wrong_form_misses_where_flexible_rates_do_not(fit):
    truth = WORLDS["theta 1/2"].threshold
    assert fit.hopf().status == "found" and fit.hopf().covers(truth)
    assert fit.hopf(assume_form=True).upper < 0.8 * truth
    assert fit.departures[0]["event"] == "prey_deaths" and "prey_deaths with prey" in str(fit)
    assert fit.to_dict()["hopf_assuming_form"]["estimate"] == pytest.approx(
        fit.model.hopf().estimate
    )


def test_births_that_fall_with_prey_and_predators_are_extrapolated_to_the_capacity():
    world = World(
        births=lambda x, p: 4 * np.exp(0.2 - 0.9 * x) / (1 + 0.0015 * p),
        deaths=lambda x: 4 * np.exp(-0.7) * x,
    )
    found = fitted(world.tallies(1.2 * world.threshold, 0), check=False).hopf()
    assert found.covers(world.threshold) and found.upper < 1.5 * found.lower


def test_crowded_births_do_not_send_the_capacity_to_a_far_optimum():
    world = WORLDS["crowded births, starving"]
    found = fitted(world.tallies(1.2 * world.threshold, [5, 12]), check=False).flexible
    assert found.values["K"] == pytest.approx(1.2 * world.threshold, rel=0.1)


def test_strongly_territorial_predators_never_cycle():
    world = World(
        kills=lambda n, p: 0.05 * n / (1 + 0.0004 * n), mortality=lambda n, p: 0.5 + 0.012 * p
    )
    fit = fitted(world.tallies(2500, 0), check=False)
    assert (fit.hopf().status, fit.hopf(assume_form=True).status) == ("none", "found")


def test_departures_follow_the_manuals_formula():
    terms = (
        Departure(("kills",), (("predator", 1),), 0.1, "density", 4.0),
        Departure(("kills",), (("predator", 2),), 0.02, "density", 0.25, 0.3),
    )
    equations = flexible(RosenzweigMacArthur, DepartureLayout(terms))
    model = equations(departure_0=0.2, departure_1=0.01, **equations.held_for([400, 90]))
    late, early = ((1 + k) * (30 - 90) / (30 + k * 90) for k in (4, 0.25))
    expected = 0.2 * late + 0.01 / 0.02 * np.hypot(0.02, 0.3 * 0.2) * early**2
    assert float(model.log_factors([500.0, 30.0])["kills"]) == pytest.approx(expected, rel=1e-5)


def test_the_profile_meets_its_cut_off_at_the_intervals_ends(fit):
    profile = fit.threshold_profile()
    ends = list(fit.hopf().numbers[1:])
    assert (profile[ends] == profile.attrs["cut_off"]).all()
    profile = profile.drop(ends)
    roots = np.sqrt(-profile) * np.sign(profile.index - fit.hopf().estimate)
    at_ends = np.interp(np.log(ends), np.log(profile.index), roots)
    assert -(at_ends**2) == pytest.approx(profile.attrs["cut_off"], rel=0.15)


def test_cycles_below_a_bound_are_noticed(fit):
    cycles_below, threshold = fit.flexible._cycles_below, fit.hopf().estimate
    assert cycles_below(1.05 * threshold) and not cycles_below(0.95 * threshold)


def test_the_threshold_is_that_of_the_learned_equations(fit):
    assert fit.learned_model.hopf().estimate == pytest.approx(fit.hopf().estimate, rel=1e-6)


def test_the_thresholds_gradient_matches_differences(fit):
    inverse, point = fit.flexible.inverse(), fit.flexible.uncertainty.optimum.point
    step = 1e-5 * np.random.default_rng(0).normal(size=len(point))
    rise = inverse(point + step)[0] - inverse(point - step)[0]
    assert inverse(point)[1] @ step == pytest.approx(rise / 2, rel=1e-4)


def test_enrichment_scales_the_preys_own_rates(fit):
    model = fit.learned_model
    richer = model.replace(K=2 * model.K)
    assert model.parameters[DATA_CAPACITY] == model.K
    for name in ("prey_births", "prey_deaths"):
        per_head = richer.events(800.0, 90.0)[name].rate / 800
        assert float(per_head / model.events(400.0, 90.0)[name].rate) == pytest.approx(
            1 / 400, rel=1e-5
        )
    assert float(model.drift([model.K, 1e-9])[0]) == pytest.approx(0, abs=0.05)


def test_learned_rates_follow_the_true_ones(fit):
    deaths = fit.rates().query("event == 'prey_deaths' and along == 'prey'")
    true = 4 * np.sqrt(deaths["level"] / (0.6 * WORLDS["theta 1/2"].threshold))
    np.testing.assert_allclose(deaths["estimate"], true, rtol=0.03)
    assert (deaths["lower"] < true).mean() > 0.7 < (true < deaths["upper"]).mean()
    prey = np.array(fit.response["level"])
    np.testing.assert_allclose(fit.response["estimate"], 50 * prey / (1000 + prey), rtol=0.03)
    assert set(fit.response["parameters"]) == {"a", "h"}


def test_every_learned_rate_is_drawn(fit):
    panels = lvfit.plot.rates(fit).axes
    assert len(panels) == 10 and panels[1].get_title("left") == "prey deaths: departs"
    np.testing.assert_allclose(panels[2].lines[0].get_ydata(), fit.response["estimate"])


def test_a_saved_fit_keeps_its_flexible_rates(fit, tmp_path):
    back = lvfit.read(fit.save(tmp_path / "fit.nc"))
    assert back.to_dict() == fit.to_dict() and back.rates().equals(fit.rates())
    assert back.flexible.threshold().numbers == pytest.approx(fit.hopf().numbers, rel=0.02)


@pytest.mark.slow
def test_more_data_give_about_the_promised_interval(fit, tallies):
    plan = next(plan for plan in fit.advice if set(plan) == {"data", "expected"})
    world = WORLDS["theta 1/2"]
    more = world.tallies(0.6 * world.threshold, 1, runs=10 * (plan["data"] - 1))
    found = fitted(pd.concat([tallies, more.assign(run=more["run"] + 10)]), check=False).hopf()
    promised = 1 / plan["expected"]["lower"] - 1 / plan["expected"]["upper"]
    assert 1 / found.lower - 1 / found.upper == pytest.approx(promised, rel=0.3)


@pytest.mark.slow
def test_counts_alone_also_free_the_form():
    world = WORLDS["theta 2"]
    fit = fitted(monthly(world.tallies(1.2 * world.threshold, 0, runs=4), 0))
    assert fit.method == "filter" and fit.hopf().status == "found"
    assert fit.hopf().covers(world.threshold)
    assert not fit.hopf(assume_form=True).covers(world.threshold)


def test_regular_events_are_taken_at_the_midpoint():
    steps, random = 50_000, np.random.default_rng(0)
    seen = {
        "regular": np.diff(np.floor(np.cumsum(random.gamma(50, 0.002, steps + 1)))),
        "poisson": random.poisson(0.1, steps),
    }
    expected = dict.fromkeys(seen, np.full(steps, 0.1))
    changes, counts = (
        {"regular": np.ones(1), "poisson": -np.ones(1)},
        random.poisson(20, (steps, 1)),
    )
    found = serial.shifts(seen, expected, changes, counts, [steps], 95, {})
    assert found == {"regular": [pytest.approx(0.5, abs=0.06)]}
    totals = {name: values.sum() for name, values in seen.items()}
    assert serial.noise_multipliers(totals, changes, found) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("unit", ["year", "time"])
@pytest.mark.slow
def test_a_missed_season_is_unsupported(unit):
    world, random, state, rows = World(), np.random.default_rng(0), np.array([430, 70]), []
    for day in range(12 * 365):
        rows += [(day / 365, *(state * random.lognormal(0, 0.05, 2)))] * (day % 30 == 0)
        rates = np.array(world.rates(*state, 900))
        rates[0] *= 1 + 0.8 * np.sin(2 * np.pi * day / 365)
        births, deaths, kills, young, dead = random.poisson(rates / 365)
        state = state + [births - deaths - kills, young - dead]
    fit = fitted(pd.DataFrame(rows, columns=[unit, "prey", "predator"]))
    assert fit.hopf().status == "unsupported" and not fit.supported
    assert any(check["kind"] == "season" and not check["agrees"] for check in fit.checks)


def test_equations_whose_runs_look_nothing_like_the_data(mixed_runs):
    slow = fitted(mixed_runs, fix={"m": 0.2, "e": 0.007}, assume_form=True, coexisting_only=True)
    assert slow.hopf().status == "unsupported"
    assert "spectrum" in {check["kind"] for check in slow.checks if not check["agrees"]}


def test_the_checks_do_not_pick_the_runs_that_lasted():
    runs = lvfit.simulate(lvfit.WellMixed(K=650), 2500, 60)
    fit = fitted(runs, assume_form=True)
    assert 10 < runs["extinction_time"].count() < 50 and fit.supported
    assert next(one for one in fit.checks if one["kind"] == "extinctions")["observed"] > 0


def test_a_series_too_short_to_check_has_no_confident_threshold():
    fit = fitted(lvfit.simulate(lvfit.WellMixed(K=500).enlarged(4), 1500))
    assert fit.hopf(assume_form=True).status == "found"
    assert fit.hopf().status == "unidentified" and "too short" in fit.hopf().reason


def test_short_runs_of_the_grid_have_no_threshold():
    runs = lvfit.simulate(lvfit.WolfSheep(), 300, 4)
    assert all(fitted(runs.isel(run=[run])).hopf().status != "found" for run in range(4))


@pytest.mark.slow
def test_counts_that_hardly_link_the_species_bound_only_the_forms_threshold(published):
    fit = fitted(published / "isle_royale_2019.csv")
    assert fit.hopf().lower is None and fit.hopf().status == "unidentified"
    of_form = fit.hopf(assume_form=True)
    assert of_form.status == "unidentified" and 500 < of_form.lower < 1450
    deaths = next(one for one in fit.curves if one["event"] == "predator_deaths")
    assert max(deaths["estimate"]) < 2, "no wolf dies a thousand times a year"
    period = fit.stability().period
    assert 5 < period.lower < period.upper < 100


@pytest.mark.parametrize("factor", [1, 4.9, 20])
def test_a_death_rate_is_penalised_only_beyond_its_ceiling(factor):
    layout = DepartureLayout((), actors=(("predator_deaths", "predator"),))
    equations = flexible(RosenzweigMacArthur, layout)
    values = RosenzweigMacArthur(m=0.5).parameters | equations.held_for([100, 10])
    prior = with_ceilings(prior_term(equations), SimpleNamespace(held={}, frequency=0.3), values)
    vector = np.array([(values | {"m": 0.5 * factor})[name] for name in prior.names])
    found = prior.pointwise(equations, vector, np.zeros(1), prior.all_settings({}))[0]
    assert found == pytest.approx(-((np.log(max(factor / 5, 1)) / 0.3) ** 2) / 2, rel=1e-5)


def test_the_cut_off_does_not_depend_on_where_along_a_valley_the_search_began(fit):
    optimum, inverse = fit.flexible.uncertainty.optimum, fit.flexible.inverse()
    flattest, roots = np.linalg.eigh(optimum.hessian)[1][:, 0], []
    for along in (-0.3, -0.1, 0.1, 0.3):
        found = polish(optimum.objective, optimum.point + along * flattest)
        roots.append(Uncertainty(found).critical_root(inverse(found.point)[1]))
    assert max(roots) < 1.01 * min(roots)


@pytest.mark.slow
def test_the_default_interval_covers_worlds_that_are_off_the_form():
    """With a true coverage of 95%, more than 2 of 8 would miss once in 170 such tests."""
    found = []
    for seed, world in enumerate(list(WORLDS.values())[:8]):
        threshold = fitted(world.tallies(1.2 * world.threshold, 100 + seed)).hopf()
        found.append(threshold.status == "found" and threshold.covers(world.threshold))
    assert sum(found) >= 6
