"""The minimisers, on problems with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from lvfit.numerics import lbfgs
from lvfit.numerics.minimise import NOISE, Expansion, Problem, Status, minimise


def least_squares(residuals, jacobian, lower, upper, **more):
    def expand(point):
        misses, slopes = residuals(point), jacobian(point)
        return Expansion(misses @ misses / 2, misses @ slopes, slopes.T @ slopes)

    return Problem(expand, np.array(lower, float), np.array(upper, float), **more)


def narrow_valley(**more):
    """Rosenbrock's function, as steep as a likelihood of millions of tallies."""
    return least_squares(
        lambda p: np.array([3e3 * (p[1] - p[0] ** 2), 3 * (p[0] - 1)]),
        lambda p: np.array([[-6e3 * p[0], 3e3], [3, 0]]),
        [-30, -30],
        [30, 30],
        **more,
    )


def test_a_narrow_curved_valley_takes_few_evaluations():
    found = minimise(narrow_valley(), np.array([-1.2, 1]), most_evaluations=60)
    assert found.converged and found.point == pytest.approx([1, 1], abs=1e-3)


def test_a_step_that_fails_in_preview_is_not_evaluated():
    exact = narrow_valley().expand
    problem = narrow_valley(preview=lambda _, point: exact(point))
    values = []

    def expand(point):
        values.append(exact(point).value)
        return exact(point)

    found = minimise(replace(problem, expand=expand), np.array([-1.2, 1]))
    assert found.converged and found.point == pytest.approx([1, 1], abs=1e-3)
    assert max(np.diff(values)) <= NOISE


@pytest.mark.parametrize("seed", range(20))
def test_bounded_least_squares_are_scipys(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(12, 6)) * np.exp(random.uniform(0, 4, 6))
    target = 10 * random.normal(size=12)
    lower, upper = -random.uniform(0, 0.3, 6), random.uniform(0, 0.3, 6)
    problem = least_squares(lambda p: matrix @ p - target, lambda _: matrix, lower, upper)
    expected = optimize.lsq_linear(matrix, target, (lower, upper), "bvls").x
    assert minimise(problem, np.zeros(6), 1e-12).point == pytest.approx(expected, abs=1e-5)


def test_a_poor_curvature_is_corrected():
    hessian = np.diag([6.0, 30, 150])
    bounds = np.full(3, 30.0)
    problem = Problem(
        lambda p: Expansion(p @ hessian @ p / 2, hessian @ p, 30 * np.eye(3)), -bounds, bounds
    )
    assert minimise(problem, np.ones(3), 1e-8, most_evaluations=20).value < 1e-4


def test_a_curvature_that_is_far_too_high_is_unlearned():
    bounds = np.full(2, 30.0)
    problem = Problem(lambda p: Expansion(p @ p / 2, p, 1000 * np.eye(2)), -bounds, bounds)
    assert minimise(problem, np.array([3.0, 2]), 1e-8, most_evaluations=20).value < 1e-4


def test_an_open_direction_is_not_walked_along():
    problem = least_squares(np.exp, lambda p: np.diag(np.exp(p)), [-1000], [1000])
    found = minimise(problem, np.zeros(1), 1e-4)
    assert found.converged and found.value < 1e-2 and found.point[0] > -10


def test_each_ending_has_its_status():
    start = np.array([-1.2, 1])
    assert minimise(narrow_valley(), start, most_evaluations=3).status is Status.EXHAUSTED
    assert minimise(narrow_valley(deadline=0.0), start).status is Status.OUT_OF_TIME

    def walled(point):
        return Expansion(point[0] if point[0] >= 0 else np.inf, np.ones(1), np.eye(1))

    problem = Problem(walled, np.array([-9.0]), np.array([9.0]))
    assert minimise(problem, -np.ones(1)).status is Status.UNDEFINED
    stalled = minimise(problem, np.ones(1))
    assert stalled.status is Status.STALLED and 0 <= stalled.value < 0.05


def test_lbfgs_nears_the_minimum_of_many_coordinates():
    centre = np.random.default_rng(0).normal(size=80)
    problem = least_squares(
        lambda p: 5 * np.sinh(p - centre),
        lambda p: np.diag(5 * np.cosh(p - centre)),
        np.full(80, -1),
        np.full(80, 30),
    )
    found = lbfgs.descend(problem, lambda p: problem.expand(p)[:2], np.zeros(80), 1e-8)
    assert found == pytest.approx(centre.clip(-1), abs=0.1)
