import numpy as np
import pytest

from lvfit.checks import causes, faults
from lvfit.checks.comparison import as_check
from lvfit.checks.statistics import Replicates
from lvfit.checks.wording import summary

TIME = np.arange(100.0)
NAMES = ("hare", "lynx")


def run_of(logs):
    return Replicates(TIME[: logs.shape[1]], logs, *np.zeros((3, len(logs))))


@pytest.mark.parametrize(
    ("jacobian", "cycles"),
    [
        ([[-1, -2], [3, 0]], 1 / 4),
        ([[-1, -2], [3, -1]], 1 / 8),  # A predator that limits itself.
        ([[0, -1, 0], [0, 0, 2], [3, 0, -1]], 3 / 8),  # A stage adds the eighth.
    ],
)
def test_the_needed_phase_is_that_of_the_closed_form(jacobian, cycles):
    found = causes.response_phase(np.array(jacobian, float), 0, 1, 2 * np.pi)
    assert found == pytest.approx(2 * np.pi * cycles)


def phase_check(lag, seed):
    """Of ten drifting cycles of 10 years, with an error of 0.3 of their amplitude."""
    random = np.random.default_rng(seed)
    years = TIME + np.cumsum(random.normal(0, 0.2, len(TIME)))
    logs = np.cos(2 * np.pi * (years[:, None] - [0, lag]) / 10) + random.normal(0, 0.3, (100, 2))
    logs[3::11, 1] = np.nan
    return next(causes.phase([run_of(logs[None])], NAMES, 10, np.pi / 2, "year"))


@pytest.mark.parametrize(("lag", "named"), [(2.5, 0), (2, 0), (0, 40), (5, 40), (-1.5, 40)])
def test_a_wrong_phase_is_named_and_measured(lag, named):
    checks = [phase_check(lag, seed) for seed in range(40)]
    assert sum(not check["agrees"] for check in checks) == named
    assert np.mean([check["observed"] for check in checks]) == pytest.approx(lag, abs=0.15)


def test_a_cause_comes_before_larger_consequences():
    lost = as_check("persistence", "x", (0, 1, 1, 1), False, 50, "runs lose a species")
    differ = as_check("runs", "x", (1, 0, 0, 1), False, 50, "the runs differ")
    words = summary([lost, differ, phase_check(-1.5, 0)])
    assert "years before hare, but the equations need 2.5 years after" in words
    assert words.endswith("; and runs lose a species.") and "differ" not in words
    assert summary([lost, differ]).endswith("the runs differ; and runs lose a species.")


@pytest.mark.parametrize(("growth", "agrees"), [(0, False), (1.5, True), (3, True)])
def test_a_species_that_the_model_cannot_establish_is_named(growth, agrees):
    random = np.random.default_rng(0)
    logs = np.zeros((51, 20, 2))
    logs[0, :, 1] = np.minimum(1.5 * TIME[:20], 6)
    logs[1:, :, 1] = np.minimum(growth * TIME[:20], 6) + random.normal(0, 0.3, (50, 20))
    logs[30:, 1:] = np.nan
    (check,) = causes.recovery([run_of(logs)], NAMES, 8, "day")
    assert check["agrees"] == agrees
    assert agrees or "lynx starts scarce it multiplies by 20 in 2 days" in check["fault"]


def test_changes_are_stated_as_the_correlations_that_they_imply():
    words = faults.of_changes("hare", "1 year", 0.1, np.sqrt(0.6), np.sqrt(1.6), np.sqrt(2.2))
    assert "more alike" in words and "0.70, against -0.10 to 0.20" in words
