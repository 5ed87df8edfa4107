import numpy as np
import pytest
from scipy import stats

from lvfit.checks.comparison import Statistic

NORMAL = stats.norm.ppf(np.linspace(0, 1, 4001)[1:-1])
SKEWED = np.where(NORMAL < 0, 10 * NORMAL, NORMAL)


@pytest.mark.parametrize(
    ("observed", "tolerance", "excess"), [(7, 0, 2), (-7, 0, 0.2), (7, 14, 0.5)]
)
def test_a_fault_is_beyond_both_the_tolerance_and_chance_on_its_side(observed, tolerance, excess):
    statistic = Statistic("level", "x", np.append(observed, SKEWED), tolerance, cut_off=3.5)
    assert statistic.excess == pytest.approx(excess, rel=0.01)
    assert statistic.check()["agrees"] == (excess < 1)


def test_few_simulated_values_raise_no_more_false_alarms_than_the_usual_number():
    def alarms(copies):
        draws = np.random.default_rng(copies).normal(size=(2000, 1 + copies))
        return np.mean(
            [not Statistic("x", "x", one, 0, 2.2, is_normal=True).agrees for one in draws]
        )

    assert alarms(6) < 0.045 and alarms(50) == pytest.approx(2 * stats.t.sf(2.18, 49), abs=0.01)


def test_a_far_cut_off_is_kept():
    assert Statistic("x", "x", np.append(20, NORMAL), cut_off=40).excess == pytest.approx(0.5, 0.01)
