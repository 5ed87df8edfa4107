"""Push tests and whole studies, against the truth or against each other.

Run: python experiments/thresholds.py [mixed] [steppe] [grid]. All three take about 15 minutes.
"""

import sys
import time
from typing import Any

import lvfit


def pushed(model: lvfit.AgentModel, **options: Any) -> lvfit.Threshold:
    began = time.perf_counter()
    found = lvfit.onset(model, **options)
    theory = lvfit.mean_field(model)
    truth = f", mean field {theory.hopf().brief}" if theory else ""
    print(
        f"onset {model.name} {model.given}: {found}{truth}; {time.perf_counter() - began:.0f} s",
        flush=True,
    )
    return found


def mixed() -> None:
    for parameters in (
        {},
        {"h": 0.01, "K": 400},
        {"r": 4, "a": 0.2, "h": 0.025, "e": 0.1, "m": 1.2},
        {"h": 0},
    ):
        pushed(lvfit.WellMixed(**parameters))


def steppe() -> None:
    for parameters, capacities in (
        ({}, (250, 300, 500)),
        ({"e": 0.085}, (300,)),
        ({"e": 0.06}, (300,)),
        ({"handling_days": 4}, (300,)),
        ({"handling_days": 7}, (300,)),
    ):
        onset = pushed(lvfit.Steppe(**parameters), seed=1)
        for capacity in capacities:
            study = lvfit.study(lvfit.Steppe(K=capacity, **parameters), onset=False)
            first, miss = study.thresholds["fit"].brief, study.hopf.estimate / onset.estimate - 1
            print(
                f"  study from K = {capacity}: first fit {first}, answer {study.hopf}, {miss:+.1%}",
                flush=True,
            )


def grid() -> None:
    for model, vary in (
        (lvfit.WolfSheep(), "wolf_gain"),
        (lvfit.WolfSheep(), "grass_regrowth"),
        (lvfit.WolfSheep(grass_regrowth=13), "wolf_gain"),
        (lvfit.WolfSheep(wolf_reproduce=0.04), "wolf_gain"),
        (lvfit.RabbitFox(), "food_per_rabbit"),
        (lvfit.RabbitFox(), "grass_regrowth"),
    ):
        print(pushed(model, vary=vary).report())
        print(f"  energy budget: {lvfit.fit_energy_budget(model, vary=vary).hopf()}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mixed", "steppe", "grid"):
        {"mixed": mixed, "steppe": steppe, "grid": grid}[name]()
