"""Push tests, against the truth or against the energy budget. For the steppe see later_turns.py.

Run: python experiments/thresholds.py [mixed] [grid]. Both take about five minutes.
"""

import sys
import time
from typing import Any

import lvfit


def pushed(model: lvfit.AgentModel, **options: Any) -> lvfit.Threshold:
    began = time.process_time()
    found = lvfit.onset(model, **options)
    theory = lvfit.mean_field(model)
    truth = f", mean field {theory.hopf().brief}" if theory else ""
    seconds = time.process_time() - began
    print(f"onset {model.name} {model.given}: {found}{truth}; {seconds:.0f} CPU s", flush=True)
    return found


def mixed() -> None:
    for parameters in (
        {},
        {"h": 0.01, "K": 400},
        {"r": 4, "a": 0.2, "h": 0.025, "e": 0.1, "m": 1.2},
        {"h": 0},
    ):
        pushed(lvfit.WellMixed(**parameters))


def grid() -> None:
    for model, vary in (
        (lvfit.WolfSheep(), "wolf_gain"),
        (lvfit.WolfSheep(), "grass_regrowth"),
        (lvfit.WolfSheep(grass_regrowth=13), "wolf_gain"),
        (lvfit.WolfSheep(wolf_reproduce=0.04), "wolf_gain"),
        (lvfit.RabbitFox(), "food_per_rabbit"),
        (lvfit.RabbitFox(), "grass_regrowth"),
    ):
        print(pushed(model, vary=vary, precision=0.025).report())
        print(f"  energy budget: {lvfit.fit_energy_budget(model, vary=vary).hopf()}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("mixed", "grid"):
        {"mixed": mixed, "grid": grid}[name]()
