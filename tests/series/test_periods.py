import numpy as np
import pytest

import lvfit


@pytest.mark.parametrize("steps", [365, 1000])
def test_a_run_shorter_than_its_cycle_has_no_period(steps):
    summary = lvfit.summarise(lvfit.simulate(lvfit.WellMixed(), steps, 40))
    assert summary.by_run["period"].count() <= 3 and summary.to_dict()["period"] is None
    assert np.isnan(summary.by_run["period"][0]) and "unknown" in str(summary)


def test_a_clear_cycle_in_the_predators_beats_a_drift_in_the_prey():
    time, random = np.arange(230.0), np.random.default_rng(0)
    prey = np.exp(np.cumsum(random.normal(0, 0.1, 230)))
    predator = np.exp(np.sin(2 * np.pi * time / 7.2) + random.normal(0, 0.5, 230))
    summary = lvfit.summarise(lvfit.from_arrays(time, prey, predator))
    assert summary.to_dict()["period"] == pytest.approx(7.2, abs=0.1)
