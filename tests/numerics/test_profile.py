"""Profiles of functions whose profiles have closed forms."""

import numpy as np
import pytest

from lvfit.numerics.minimise import Expansion, Problem
from lvfit.numerics.profile import Outcome, Profile


def first(point):
    return point[0], np.eye(len(point))[0]


def profile_of(value, size, curvature, quantity=first, **more):
    """Its minimum is at 0, and its gradient by differences."""

    def expand(point):
        steps = 1e-6 * np.eye(size)
        rises = np.array([value(point + step) - value(point - step) for step in steps])
        return Expansion(value(point), rises / 2e-6, curvature(point))

    problem = Problem(expand, np.full(size, -30.0), np.full(size, 30.0))
    return Profile(problem, np.zeros(size), expand(np.zeros(size)), quantity, 1, **more)


@pytest.mark.parametrize("seed", range(10))
def test_a_quadratic_crosses_where_walds_interval_ends(seed):
    random = np.random.default_rng(seed)
    root, normal = 5 * random.normal(size=(8, 4)), random.normal(size=4)
    hessian = root.T @ root
    wald = 1.96 * np.sqrt(normal @ np.linalg.solve(hessian, normal))
    profile = profile_of(
        lambda p: p @ hessian @ p / 2, 4, lambda _: hessian, lambda p: (normal @ p, normal)
    )
    found = profile.crossing(1.96, wald * random.uniform(0.3, 3), np.inf, 100)
    assert found.value == pytest.approx(wald, rel=2e-3) and found.evaluations < 10


def test_a_skewed_profile_is_followed_however_high_the_level():
    random = np.random.default_rng(0)
    for _ in range(100):
        level = 2 * np.exp(random.uniform(0, 5))
        reach = random.uniform(0.05, 0.8)
        bend = random.uniform(-1, 4)
        profile = profile_of(
            lambda p, s=level / reach, b=bend: (s * np.expm1(b * p[0]) / b) ** 2 / 2,
            1,
            lambda p, s=level / reach, b=bend: np.full((1, 1), (s * np.exp(b * p[0])) ** 2),
        )
        found = profile.crossing(level, reach, 7.0, 100)
        assert found.value == pytest.approx(np.log1p(bend * reach) / bend, rel=0.01)


def test_a_step_into_a_poorer_minimum_does_not_end_an_interval():
    def furrows(point):
        across = point[1] - 0.3 * np.tanh(point[0] / 0.3)
        return np.log1p(4 * point[0] ** 2) / 2 + 5 * (1 - np.cos(10 * across)) + 8 * across**2

    def curvature(point):
        across = np.array([-1 / np.cosh(point[0] / 0.3) ** 2, 1])
        return 516 * np.outer(across, across) + np.diag([4 / (1 + 4 * point[0] ** 2), 0])

    found = profile_of(furrows, 2, curvature).crossing(1.96, 1.0, 7.0, 300)
    assert found.value == pytest.approx(np.sqrt(np.expm1(1.96**2)) / 2, rel=0.02)


def two_wells(depth):
    """Between them the function is far above any level."""
    return lambda p: min(50 * p[0] ** 2, depth + 50 * (p[0] - 3) ** 2)


def test_a_rival_minimum_within_the_level_is_within_the_interval():
    rivals = [(np.array([3.0]), 1.0)]
    profile = profile_of(two_wells(1.0), 1, lambda _: 100 * np.eye(1), rivals=rivals)
    assert profile.crossing(2.0, 0.2, 7.0, 100).value == pytest.approx(3 + 50**-0.5, rel=0.01)
    assert profile.crossing(1.0, 0.1, 7.0, 100).value == pytest.approx(0.1, rel=0.01)


def test_a_profile_that_levels_off_and_falls_again_ends_at_its_last_crossing():
    def deviance(x):
        return 4.4 * x**2 * np.exp(1 - x**2) + (x / 2.5) ** 8

    profile = profile_of(lambda p: deviance(p[0]) / 2, 1, lambda _: 5 * np.eye(1))
    found = profile.crossing(2.05, 0.5, 7.0, 150)
    assert deviance(1.0) > 2.05**2 and found.value > 2
    assert deviance(found.value) == pytest.approx(2.05**2, rel=0.01)


def test_each_ending_has_its_outcome():
    def outcome(value, guess=1.0):
        found = profile_of(value, 1, lambda _: np.eye(1)).crossing(2.0, guess, 7.0, 100)
        assert found.value is None and found.evaluations < 150
        return found.outcome

    assert outcome(lambda p: np.tanh(p[0]) ** 2) is Outcome.OPEN
    assert outcome(lambda p: p[0] ** 2 * (1 - p[0]) / 2, guess=2.0) is Outcome.LOWER_MINIMUM
    with np.errstate(invalid="ignore"):
        assert outcome(lambda p: p[0] ** 2 if p[0] < 0.5 else np.inf) is Outcome.STALLED
