import json

import jax
import numpy as np
import pytest
from scipy import stats

import lvfit
from lvfit import InputError, WellMixed, WolfSheep


def test_a_run_depends_only_on_model_seed_and_number():
    many = lvfit.simulate(WolfSheep(), 30, 1000, seed=42)
    assert len({run.tobytes() for run in many["prey"].values[:10]}) == 10
    for options in ({"runs": 10}, {"runs": 1, "first_run": 7}, {"runs": 9, "workers": 5}):
        assert (
            lvfit.simulate(WolfSheep(), 30, seed=42, **options).sel(run=7).equals(many.sel(run=7))
        )


def test_seeds_beyond_32_bits_differ():
    first, second = (lvfit.simulate(WellMixed(), 50, seed=seed) for seed in (1, 2**32 + 1))
    assert not first["prey"].equals(second["prey"])


@pytest.mark.slow
def test_a_full_buffer_grows_and_changes_nothing():
    tight = lvfit.simulate(WolfSheep(), 300, 3, buffer=220)
    assert tight["prey"].max() > 2 * 220
    assert tight.equals(lvfit.simulate(WolfSheep(), 300, 3))


@pytest.mark.slow
def test_rounding_does_not_depend_on_the_buffers():
    usual, roomy = (lvfit.simulate(lvfit.Steppe(), 1500, 4, buffer=n) for n in (None, 300_000))
    assert usual.equals(roomy)


def test_new_values_lengths_and_seeds_do_not_recompile():
    lvfit.simulate(WolfSheep(), 5)
    before = lvfit.compilations()
    lvfit.simulate(
        WolfSheep(wolf_gain=11, sheep_reproduce=0, initial_sheep=333, cap=700), 300, 11, 9, every=7
    )
    assert lvfit.compilations() == before


def test_the_callers_precision_changes_nothing():
    with jax.enable_x64(True):
        wide = lvfit.simulate(WellMixed(), 40)
    assert wide.equals(lvfit.simulate(WellMixed(), 40))
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(("steps", "every"), [(10, 5), (700, 300), (523, 7)])
def test_recording_less_often_keeps_the_labels_and_sums_the_tallies(steps, every):
    fine, coarse = (lvfit.simulate(WolfSheep(wolf_gain=40), steps, 3, every=n) for n in (1, every))
    times = [*range(0, steps, every), steps]
    assert coarse["time"].values.tolist() == times
    assert coarse["prey"].equals(fine["prey"].sel(time=times))
    assert coarse["kills"].cumsum("time").equals(fine["kills"].cumsum("time").sel(time=times))
    assert coarse["extinction_time"].equals(fine["extinction_time"])


def test_extinction_time_is_the_first_zero():
    runs = lvfit.simulate(WolfSheep(wolf_gain=40), 500, 6)
    first_zero = runs["time"].where((runs["prey"] == 0) | (runs["predator"] == 0)).min("time")
    assert runs["extinction_time"].notnull().any()
    np.testing.assert_array_equal(runs["extinction_time"], first_zero)


def test_a_series_says_where_it_came_from(mixed_runs):
    attributes = mixed_runs.attrs
    assert json.loads(attributes["parameters"])["K"] == 320
    assert [attributes[name] for name in ("model", "seed", "time_unit", "format_version")] == [
        "well-mixed",
        1,
        "year",
        2,
    ]
    assert attributes["device"]
    assert mixed_runs["time"][365] == 1


def test_well_mixed_deaths_are_binomial_and_births_geometric():
    runs = lvfit.simulate(
        WellMixed(a=0, K=np.inf, initial_prey=1, initial_predators=40), 73, 4000
    ).isel(time=-1)
    survival, growth = np.exp(-2 * 0.2), np.exp(10 * 0.2)
    assert runs["predator"].mean() == pytest.approx(40 * survival, rel=0.006)
    assert runs["predator"].var() == pytest.approx(40 * survival * (1 - survival), rel=0.08)
    assert stats.binomtest(int((runs["prey"] == 1).sum()), 4000, 1 / growth).pvalue > 0.001
    assert runs["prey"].mean() == pytest.approx(growth, rel=0.05)


def test_growth_without_bound_is_an_error_not_a_hang():
    with pytest.raises(lvfit.ComputationError, match="grew beyond"):
        lvfit.simulate(WellMixed(K=np.inf, r=100, initial_prey=100, initial_predators=0), 7300)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: WolfSheep(wolf_gian=3), "did you mean 'wolf_gain'"),
        (lambda: WolfSheep(wolf_gain=2.5), "whole number"),
        (lambda: WolfSheep(sheep_reproduce=1.5), "at most 1"),
        (lambda: lvfit.Steppe(K=-1), "K must be above 0"),
        (lambda: lvfit.Steppe(K=float("nan")), "must be a number"),
        (lambda: lvfit.Steppe(size=450), "multiple of 300"),
        (lambda: WellMixed(h=1), "no shared equilibrium"),
        (lambda: lvfit.simulate(WolfSheep(), 0), "steps"),
        (lambda: lvfit.simulate(WolfSheep(), 5, seed=-1), "seed"),
        (lambda: lvfit.simulate(WolfSheep(), 10**8, 10**6), "GB of memory"),
        (lambda: lvfit.simulate("steppe"), "expected an agent model"),
        (
            lambda: lvfit.simulate(WolfSheep(), 5, 3, interventions=[lvfit.hold("prey", [1, 2])]),
            "each of the 3 runs",
        ),
    ],
)
def test_bad_requests_name_their_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has a GPU")
def test_an_absent_gpu_is_an_error():
    with pytest.raises(InputError, match="no GPU"):
        lvfit.simulate(WolfSheep(), 5, device="gpu")


def test_snapshots_show_the_run_that_simulate_gives():
    runs = lvfit.simulate(WolfSheep(), 300, 3, seed=4)
    for world in lvfit.snapshots(WolfSheep(), [300, 0, 17], seed=4, run=2):
        row = runs.sel(run=2, time=world.step)
        assert (len(world.prey.places), world.food.sum()) == (row["prey"], row["grass"])
        assert world.predator.traits["energy"].sum() == row["predator_energy"]
