import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import lvfit
from lvfit.assays.drift import drift_of, drifting_columns
from lvfit.assays.runner import Runner

SPAN = 200
STEPS = np.arange(32 * SPAN + 1)


def flagged(trait_mean, seed):
    """Of cycling counts and a trait with a memory of a quarter of the span."""
    random = np.random.default_rng(seed)
    noise = lfilter([0.2], [1, -0.98], random.normal(size=(9, len(STEPS))))
    cycle = 100 + 30 * np.sin(STEPS / 9 + random.uniform(0, 7, (9, 1))) + 5 * noise[::-1]
    columns = {"prey": cycle, "predator": cycle / 4, "trait": trait_mean + noise}
    runs = xr.Dataset({name: (("run", "time"), values) for name, values in columns.items()})
    repeats = runs.isel(run=slice(1, None), time=slice(SPAN + 1))
    return list(drifting_columns(runs.isel(run=0), SPAN, lambda: repeats))


@pytest.mark.parametrize(
    "trait_mean",
    [STEPS / 1000, 4.0 * (STEPS > 2 * SPAN), 8.0 * (STEPS > 28 * SPAN)],
    ids=["steady", "soon over", "late"],
)
def test_a_drifting_column_is_named(trait_mean):
    assert [flagged(trait_mean, seed) for seed in range(5)] == [["trait"]] * 5


def test_settled_columns_are_rarely_flagged():
    warm_up = 10 * np.exp(-STEPS / 10)
    assert sum(bool(flagged(warm_up, seed)) for seed in range(60)) <= 3


class Warming(lvfit.AgentModel):
    """The counts stand still while the water warms."""

    study_steps = 50
    rate: float = lvfit.parameter(0.01)
    cull: int = lvfit.parameter(0)

    def initial_counts(self):
        return 100, 20

    def init(self, engine):
        return jnp.float32(10)

    def step(self, world, engine):
        prey, predators, water = world
        predators = predators.tallied(0, jnp.minimum(self.cull, predators.count))
        return lvfit.World(prey, predators, water + self.rate), {}

    def census(self, world, engine):
        return {"water": world.environment}


def drift_in(model):
    return drift_of(model, lvfit.simulate(model), 1, Runner(0, "cpu"))


def test_a_changing_world_loses_its_threshold():
    drift = drift_in(Warming())
    assert list(drift.changes) == ["water"]
    answer = drift.withdrawn(lvfit.Threshold(400, 390, 410))
    assert (answer.status, answer.estimate, answer.lower) == ("unsupported", None, None)
    assert "water went from 10.3 to 22" in answer.reason
    assert not drift_in(Warming(rate=0)).changes


def test_an_array_is_named_for_its_block_that_changes_most():
    class Layers(Warming):
        def census(self, world, engine):
            shares = jnp.zeros((2, 20)).at[1, 4:7].set(1)
            return {"water": 10 + (world.environment - 10) * shares.at[0, 4].set(-1), "bed": shares}

    drift = drift_in(Layers())
    assert list(drift.changes) == ["water"]
    assert "water[water_dim_0=1] went from 201 to 236" in str(drift)


def test_counts_from_a_wider_world_say_so():
    class Lasting(Warming):
        def enlarged(self, side):
            return Lasting(cull=0)

    model = Lasting(cull=1)
    assert "in 4 times the area, water" in str(
        drift_of(model, lvfit.simulate(model), 2, Runner(0, "cpu"))
    )


def test_a_world_that_dies_out_is_not_called_settled():
    assert "no long run kept both species" in drift_in(Warming(cull=1)).untested
