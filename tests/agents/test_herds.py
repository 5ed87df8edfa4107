import numpy as np
import pytest
from scipy.spatial import KDTree

import lvfit
from lvfit import Herds, hold, remove, stop_births, stop_deaths

STILL = [stop(species) for stop in (stop_births, stop_deaths) for species in ("prey", "predator")]


def worlds(species, count, **parameters):
    other = "predator" if species == "prey" else "prey"
    plan = [*STILL, hold(species, count), remove(other)]
    return [
        getattr(world, species)
        for world in lvfit.snapshots(
            Herds(prey_hunger_rate=0, **parameters), range(60, 200, 20), interventions=plan
        )
    ]


def neighbours(herds, radius=12):
    return np.mean(
        [2 * len(KDTree(herd.places).query_pairs(radius)) / herd.count for herd in herds]
    )


def agreement(herds):
    cosines = []
    for herd in herds:
        heading = herd.traits["heading"]
        i, j = KDTree(herd.places).query_pairs(12, output_type="ndarray").T
        cosines += list(heading.x[i] * heading.x[j] + heading.y[i] * heading.y[j])
    return np.mean(cosines)


def run(*plan, steps=100, **parameters):
    return lvfit.simulate(Herds(**parameters), steps, 12, interventions=plan)


@pytest.mark.slow
def test_cohesion_gathers_alignment_lines_up_and_separation_spaces_out():
    none = {"cohesion": 0, "alignment": 0, "separation": 0}
    loose = worlds("prey", 150, **none)
    assert neighbours(worlds("prey", 150)) > 1.5 * neighbours(loose)
    assert neighbours(worlds("prey", 150, **none | {"cohesion": 1})) > 1.5 * neighbours(loose)
    assert agreement(worlds("prey", 150, **none | {"alignment": 1})) > agreement(loose) + 0.5
    assert neighbours(worlds("prey", 150), 2) < 0.7 * neighbours(
        worlds("prey", 150, separation=0), 2
    )


@pytest.mark.slow
def test_predators_form_packs_and_packs_kill_more():
    assert neighbours(worlds("predator", 40), 16) > 1.3 * neighbours(
        worlds("predator", 40, pack_cohesion=0), 16
    )
    plan = [*STILL, hold("prey", 150, fresh=True), hold("predator", 60)]
    alone, helped = (
        run(*plan, hunting_skill=0.1, pack_help=help_)["kills"].sum() for help_ in (0, 1)
    )
    assert helped > 1.3 * alone


@pytest.mark.slow
def test_evasion_saves_prey_and_skill_kills_them():
    plan = [*STILL, hold("prey", 100, fresh=True), hold("predator", 3)]
    usual = run(*plan)["kills"].sum()
    assert (
        run(*plan, evasion=0)["kills"].sum()
        > 1.05 * usual
        > 1.3 * run(*plan, hunting_skill=0.3)["kills"].sum()
    )


def test_sated_animals_die_only_of_age_and_juveniles_do_not_breed():
    ageing = run(remove("predator"), stop_births("prey"), prey_hunger_rate=0, prey_life_span=50)[
        "prey"
    ]
    assert (ageing[:, 25] == 40).all() and ageing[:, 49].any() and not ageing[:, 50].any()
    births = run(
        remove("predator"), prey_hunger_rate=0, prey_life_span=60, prey_adult_fraction=0.25
    )["prey_births"]
    assert not births[:, :16].any() and births[:, 17:30].any()


def test_hunger_rises_without_food_and_then_kills():
    starving = run(remove("prey"), stop_births("predator"), steps=30, predator_life_span=10**6)
    assert starving["predator_hunger"][0, :4].values == pytest.approx([0.2, 0.4, 0.6, 0.8])
    survival = starving["predator"][:, 15].sum() / starving["predator"][:, 5].sum()
    assert survival == pytest.approx((1 - Herds().predator_starvation) ** 10, abs=0.1)


@pytest.mark.slow
def test_an_emptied_square_lies_fallow_and_then_regrows():
    model = Herds(food_growth_delay=7, food_growth_rate=0.1)
    food = np.array(
        [
            world.food.ravel()
            for world in lvfit.snapshots(model, range(60), interventions=[remove("predator")])
        ]
    )
    emptied = np.argwhere((food[1:50] == 0) & (food[:49] > 0))
    assert len(emptied) > 20
    for step, square in emptied:
        assert food[step + 1 : step + 9, square] == pytest.approx([0] * 7 + [0.1])


@pytest.mark.slow
def test_the_protocol_finds_values_near_the_papers():
    found = {
        name: estimate.estimate
        for name, estimate in lvfit.measure(Herds(), precision=0.03, runs=4).parameters.items()
    }
    assert found.pop("K") == pytest.approx(158, rel=0.15)
    for name, published in {
        "alpha": 0.075,
        "beta": 0.00543,
        "gamma": 0.0689,
        "delta": 0.0031,
    }.items():
        assert published / 2 < found[name] < 2 * published, name
