import sys
import time

import numpy as np
import pandas as pd
import pytest

import lvfit
from lvfit.agents.external.simulator import seed_of


def meadow(steps, seed, *, gain=20.0, size=3, step_length=0.5, label="plain"):
    random = np.random.default_rng(seed)
    assert step_length == 0.5 and isinstance(size, int)
    print("what a simulator prints is no reply")
    sheep, wolves = random.poisson([[gain * size], [5]], (2, steps + 1))
    return pd.DataFrame({"Sheep": sheep, "Wolves": wolves, "Grass": len(label), "kills": 2})


def test_a_function_runs_with_a_seed_for_each_run():
    model = lvfit.simulator(meadow, size=4, label="xy")
    runs = lvfit.simulate(model, 30, seed=3, first_run=5, every=10, per_run={"gain": [1.5, 40]})
    for row, gain in enumerate((1.5, 40)):
        direct = meadow(30, seed_of(3, 5 + row), gain=gain, size=4)
        assert runs["prey"][row].values.tolist() == direct["Sheep"][::10].tolist()
    assert runs["kills"][0].values.tolist()[1:] == [20] * 3 and (runs["grass"] == 2).all()
    for job in (lvfit.onset, lvfit.measure, lvfit.feeding_trials, lvfit.check):
        with pytest.raises(lvfit.InputError, match="needs interventions"):
            job(model)


def faulty(steps, seed, *, fault: int = 0):
    counts = np.random.default_rng(None if fault == 3 else seed).poisson(50, (2, steps + 1))
    if fault == 1:
        raise ZeroDivisionError("no grass")
    time.sleep(100 * (fault == 2))
    if fault == 5:
        sys.exit(7)
    return {"prey": counts[0][: steps if fault == 4 else None], "predator": counts[1]}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "raised ZeroDivisionError: no grass"),
        (2, "stopped as hung"),
        (3, "ignores its seed"),
        (4, r"shape \(9,\), but 9 steps need 10 rows"),
        (5, "raised SystemExit"),
    ],
)
def test_a_fault_is_named_with_its_parameters_and_seed(fault, message):
    model = lvfit.simulator(faulty, timeout=3).replace(fault=fault)
    with pytest.raises(
        lvfit.InputError, match=f"fault={fault} and seed {seed_of(0, 0)}, .*{message}"
    ):
        lvfit.simulate(model, 9)


def test_a_constant_seed_is_refused():
    def stuck(steps, seed):
        return {"prey": np.random.default_rng(0).poisson(50, steps + 1)}

    with pytest.raises(lvfit.InputError, match="same run as with other seeds"):
        lvfit.simulate(stuck, 5)


SOURCE = """
import numpy as np
def meadow(steps, seed, *, gain=1.0):
    assert gain < {limit}, "too rich"
    counts = np.random.default_rng(seed).poisson({mean} * gain, (2, steps + 1))
    return {{"prey": counts[0], "predator": counts[1]}}
"""


def test_a_sweep_keeps_its_runs_until_the_simulator_is_mended(cli, tmp_path):
    file = tmp_path / "meadow.py"
    command = ["sweep", f"{file}:meadow", "--vary", "gain=1,2,3", "--runs", 4, "--steps", 5]
    command += ["--out", tmp_path / "runs", "--json"]
    file.write_text(SOURCE.format(limit=3, mean=50))
    status, _, said = cli(*command)
    assert status == 2 and "gain=3.0 and seed" in said and "too rich (in meadow, line 4)" in said
    file.write_text(SOURCE.format(limit=9, mean=70))
    assert "other numbers" in cli(*command)[2]
    file.write_text(SOURCE.format(limit=9, mean=50))
    assert cli(*command)[1]["reused"] == 2


def test_mesas_own_wolf_sheep_runs_unmodified(cli, tmp_path):
    example = pytest.importorskip("mesa.examples.advanced.wolf_sheep.model")
    model, small = f"{example.__file__}:WolfSheep", ["--steps", 6, "--set", "width=10", "--json"]
    vary = ["--vary", "initial_sheep=20,60", "--runs", 2, "--out", tmp_path / "runs"]
    assert cli("sweep", model, *vary, *small)[0] == 0
    swept = lvfit.read(tmp_path / "runs").isel(time=0)
    assert swept["prey"].values.tolist() == [[20, 20], [60, 60]] and (swept["predator"] == 50).all()
    vary = ["--vary", "initial_wolves=5..80", "--vary", "wolf_reproduce=0.04..0.05"]
    found = cli(
        "sensitivity", model, *vary, "--output", "predator_mean", "--simulations", 64, *small
    )
    first = found[1]["outputs"]["predator_mean"]["first"]
    assert first["initial_wolves"]["estimate"] > 0.8 > 0.1 > first["wolf_reproduce"]["estimate"]
