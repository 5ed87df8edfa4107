import numpy as np
import pytest

import lvfit
from examples.food_chain import FoodChain
from lvfit import event, parameter

pytestmark = pytest.mark.slow


class Restated(lvfit.Equations):
    """Rosenzweig-MacArthur under other names, with no defaults and no help."""

    hopf_parameter = "capacity"

    growth_rate: float = parameter()
    capacity: float = parameter()
    most_kills: float = parameter()
    half_way: float = parameter()
    conversion: float = parameter()
    death: float = parameter()

    def events(self, prey, predator):
        kills = self.most_kills * prey * predator / (self.half_way + prey)
        return {
            "prey_births": event(self.growth_rate * prey, prey=1),
            "prey_deaths": event(self.growth_rate * prey**2 / self.capacity, prey=-1),
            "kills": event(kills, prey=-1),
            "predator_births": event(self.conversion * kills, predator=1),
            "predator_deaths": event(self.death * predator, predator=-1),
        }


def test_restated_equations_give_the_built_in_answer(mixed_runs, mixed_fit, tmp_path):
    fit = lvfit.fit(Restated, mixed_runs, check=False)
    ours, theirs = fit.hopf(), mixed_fit.hopf()
    assert fit.log_likelihood == pytest.approx(mixed_fit.log_likelihood, abs=0.01)
    assert [ours.estimate, ours.lower, ours.upper] == pytest.approx(
        [theirs.estimate, theirs.lower, theirs.upper], rel=0.005
    )
    assert fit.sensitivities().loc["growth_rate", "elasticity"] == pytest.approx(0, abs=1e-8)

    file = fit.save(tmp_path / "own.nc")
    assert lvfit.read(file, equations=Restated).model == fit.model
    with pytest.raises(lvfit.InputError, match="equations="):
        lvfit.read(file).states()


def test_restated_equations_need_no_start_for_the_filter(mixed_runs):
    counts = mixed_runs[["prey", "predator"]].isel(run=slice(3), time=slice(None, None, 60))
    restated, built_in = (
        lvfit.fit(equations, counts, assume_form=True, check=False, intervals=False)
        for equations in (Restated, "rosenzweig-macarthur")
    )
    assert restated.log_likelihood == pytest.approx(built_in.log_likelihood, abs=0.05)


@pytest.mark.parametrize("method", ["trajectory", "filter"])
def test_a_hidden_third_species_is_recovered(method, tmp_path):
    truth = lvfit.solve(FoodChain(b1=2.3, d1=0.38), (0.6, 0.3, 9), 120, times=np.arange(121)).series
    counts = truth[["prey", "predator"]] * np.random.default_rng(0).lognormal(0, 0.01, 121)
    fit = lvfit.fit(
        FoodChain,
        counts,
        method=method,
        fix={"a2": 0.1, "b2": 2, "d2": 0.01},
        intervals=False,
        check=False,
        assume_form=True,
    )
    assert [fit.values["b1"], fit.values["d1"]] == pytest.approx([2.3, 0.38], rel=0.05)
    np.testing.assert_allclose(fit.states()["top"], truth["top"], rtol=0.05)
    assert fit.hopf().estimate == pytest.approx(FoodChain(d1=0.38).hopf().estimate, rel=0.05)
    assert lvfit.plot.save(lvfit.plot.fit(fit), tmp_path / "fit.png", dpi=40).stat().st_size > 5000
