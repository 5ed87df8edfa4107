"""Runs that explode, among runs that do not."""

import numpy as np
import pytest

import lvfit


class Growing(lvfit.AgentModel):
    birth: float = 0.0

    def initial_counts(self):
        return 10, 1

    def new_prey(self, draws):
        return {"age": 0}

    def step(self, world, engine):
        breeds = engine.each(world.prey, lambda _, draws: draws.chance(self.birth))
        return world._replace(prey=engine.breed(world.prey, breeds)[0]), {}


def test_a_ceiling_blanks_the_runs_that_pass_it_and_no_others():
    options = {"per_run": {"birth": [0.5, 0.002, 0.012, 0.005]}, "form": "kernel", "device": "cpu"}
    found = lvfit.simulate(Growing, 300, ceiling=150, every=10, **options)
    assert found.attrs["runaways"] == 2 and np.isnan(found["prey"][0, 1:]).all()
    for run in (1, 2, 3):
        model = Growing(birth=options["per_run"]["birth"][run])
        alone = lvfit.simulate(model, 300, first_run=run, every=10, form="kernel", device="cpu")
        expected = alone["prey"].where(alone["prey"] <= 150)
        np.testing.assert_array_equal(found["prey"][run], expected[0])


class Bursting(lvfit.AgentModel):
    limit: int = 5

    def initial_counts(self):
        return 1, 1

    def step(self, world, engine):
        prey = world.prey.tallied(born=1)
        return world._replace(prey=prey.out_of_hand(prey.count > self.limit)), {}


def test_a_sweep_goes_on_past_a_cell_that_explodes(tmp_path):
    swept = lvfit.sweep(Bursting, {"limit": [100, 5]}, tmp_path, runs=3, steps=20)
    runs = swept.open()
    assert swept.runaways == runs.attrs["runaways"] == 3
    assert (runs["prey"][0] == np.arange(1, 22)).all() and runs["kills"][1, :, 1:].isnull().all()
    with pytest.raises(lvfit.ComputationError, match="grew beyond"):
        lvfit.simulate(Bursting, 20)


def test_sensitivity_counts_them(tmp_path):
    ranges = {"limit": (10, 40)}
    found = lvfit.sensitivity(Bursting, ranges, "prey_mean", simulations=64, steps=20, out=tmp_path)
    exploded = int((lvfit.read(tmp_path)["limit"] < 21).sum())
    assert 0 < exploded == found.to_dict()["runaways"] and f"{exploded} of 64 runs" in str(found)
