"""Flexible rates are fitted on fewer rows only where the others say little more."""

from dataclasses import replace

import numpy as np
import pytest

import lvfit
from lvfit.inference.form.thinning import harmless_thinning

AS_WRITTEN = {"assume_form": True, "check": False, "intervals": False}


@pytest.fixture(scope="module")
def every_step():
    return lvfit.simulate(lvfit.WellMixed(K=500), 6000, seed=2)[["prey", "predator"]]


@pytest.mark.slow
def test_exact_counts_are_thinned_and_keep_their_threshold(every_step, tmp_path):
    fit = lvfit.fit("rosenzweig-macarthur", every_step, check=False, intervals=False)
    assert fit.flexible.every > 1
    truth = lvfit.RosenzweigMacArthur(**lvfit.WellMixed().mean_field()[1]).hopf()
    assert fit.hopf().covers(truth.estimate)
    fit.save(tmp_path / "fit.nc")
    opened = lvfit.read(tmp_path / "fit.nc").flexible
    assert opened.uncertainty.optimum.value == pytest.approx(fit.flexible.uncertainty.optimum.value)


@pytest.mark.slow
def test_rows_are_kept_if_fewer_pass_the_integrators_limit(every_step):
    fit = lvfit.fit("rosenzweig-macarthur", every_step, **AS_WRITTEN)
    optimum = fit.uncertainty.optimum
    starved = replace(optimum, objective=optimum.objective.with_settings(patience=1e-6))
    vars(starved)["expansion"] = optimum.expansion
    assert harmless_thinning(fit.process.method, None, optimum) > 1
    assert harmless_thinning(fit.process.method, None, starved) == 1


@pytest.mark.slow
def test_counts_with_error_keep_every_row(every_step):
    errors = np.random.default_rng(0).lognormal(0, 0.5, (2, *every_step["prey"].shape))
    noisy = every_step.assign(
        prey=every_step["prey"] * errors[0], predator=every_step["predator"] * errors[1]
    )
    fit = lvfit.fit("rosenzweig-macarthur", noisy, **AS_WRITTEN)
    assert harmless_thinning(fit.process.method, None, fit.uncertainty.optimum) == 1
