import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lvfit
from lvfit import WellMixed, WolfSheep

GAINS = [12, 16, 20]


@pytest.fixture(scope="module")
def varied():
    return lvfit.simulate(WolfSheep(), 60, seed=5, per_run={"wolf_gain": GAINS})


def test_each_run_is_a_plain_run_of_its_model_and_nothing_more_compiles(varied):
    before = lvfit.compilations()
    for run, gain in enumerate(GAINS):
        alone = lvfit.simulate(WolfSheep(wolf_gain=gain), 60, seed=5, first_run=run)
        assert varied.isel(run=[run]).drop_vars("wolf_gain").equals(alone)
    assert lvfit.compilations() == before and varied["wolf_gain"].values.tolist() == GAINS
    with pytest.raises(lvfit.InputError, match="different wolf_gain"):
        lvfit.fit("logistic", varied)


def test_defaults_follow_each_runs_values():
    runs = lvfit.simulate(WellMixed(), 2, per_run={"K": [320, 900]})
    assert runs["predator"][:, 0].values.tolist() == [
        WellMixed(K=K).initial_predators for K in (320, 900)
    ]


@pytest.mark.parametrize(
    ("per_run", "fault"),
    [
        ({"size": [5, 6]}, "cannot differ"),
        ({"cap": [5]}, "each of the 2"),
        ({"cap": [1, -1]}, "at least"),
        ({"gain": [1, 2]}, "unknown"),
    ],
)
def test_bad_values_are_named(per_run, fault):
    with pytest.raises(lvfit.InputError, match=fault):
        lvfit.simulate(WolfSheep(), 2, 2, per_run=per_run)


def test_rollout_takes_jit_and_vmap_in_64_bits(varied):
    def run(number, gain):
        return lvfit.rollout(WolfSheep(wolf_gain=gain), 5, number, steps=60, capacity=600)

    with jax.enable_x64():
        found = jax.jit(jax.vmap(run))(jnp.arange(3), jnp.array(GAINS))
    assert not found.pop("overflow").any()
    for name, values in found.items():
        np.testing.assert_array_equal(values, varied[name])


def test_overflow_comes_back_as_data(varied):
    found = jax.jit(
        lambda seed: lvfit.rollout(WolfSheep(), seed, 2, steps=60, capacity=256, form="loop")
    )(5)
    sound = np.asarray(found["prey"]) >= 0
    assert found["overflow"] and 5 < sound.sum() < 61
    np.testing.assert_array_equal(found["prey"][sound], varied["prey"][2][sound])
