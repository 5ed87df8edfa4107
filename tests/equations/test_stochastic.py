"""Stochastic runs of equations, against closed forms and the limit of a fast state."""

import numpy as np
import pytest
from scipy import integrate, linalg

import lvfit
from lvfit import event, flow, parameter
from lvfit.equations.solving import stochastic

RUNS = 400
SLOW = {"r": 2.0, "K": 5000.0, "a": 0.002, "e": 0.2, "m": 1.0, "tau": 1e-5}
REST = np.array([2500.0, 500.0, 5.0])


class Stored(lvfit.Equations):
    """Logistic prey, and predators whose births follow their meals after a lag of `tau`."""

    states = ("prey", "predator", "store")
    r: float = parameter(1.0)
    K: float = parameter(1.0)
    a: float = parameter(1.0)
    e: float = parameter(1.0)
    m: float = parameter(1.0)
    tau: float = parameter(1.0)

    def events(self, prey, predator, store):
        return {
            "births": event(self.r * prey, prey=+1),
            "deaths": event(self.r * prey**2 / self.K + self.a * prey * predator, prey=-1),
            "digestion": flow((self.a * prey - store) / self.tau, store=+1),
            "predator_births": event(self.e * store * predator, predator=+1),
            "predator_deaths": event(self.m * predator, predator=-1),
        }


class Counting(np.random.Generator):
    leaps = 0

    def normal(self, size):
        self.leaps += 1
        return super().normal(size=size)


def runs(start, times, demographic=0.0, environmental=0.0, **changes):
    random = Counting(np.random.PCG64(0))
    noise = np.outer([demographic, environmental], [1, 1, 0])
    starts = np.tile(start, (RUNS if demographic else 1, 1))
    found = stochastic.paths(Stored, SLOW | changes, starts, np.array(times), *noise, random, {})
    return found[..., :2], random.leaps


@pytest.mark.parametrize("speed", [1, 1000])
def test_the_spread_at_rest_is_that_of_the_linear_noise_approximation(speed):
    faster = {name: speed * SLOW[name] for name in ("r", "a", "m")} | {"tau": 1e-5 / speed}
    found, leaps = runs(
        REST * [1, 1, speed], [0, *range(8, 33, 3)], 1.0, 0.05 * speed**0.5, **faster
    )
    diffusion = np.diag([4 / 2500, 2 / 500]) + 0.05**2 * np.eye(2)
    expected = linalg.solve_continuous_lyapunov([[-1, -1], [1, 0]], -diffusion)
    logs = np.log(found[:, 1:] / REST[:2]).reshape(-1, 2)
    assert np.cov(logs.T) == pytest.approx(expected, rel=0.1)
    assert np.abs(logs.mean(axis=0)).max() < 0.02 and leaps < 150


def test_a_fast_store_gives_the_cycles_of_the_two_species_alone():
    def field(_, state):
        prey, predator = state
        return [prey * (2 - 0.002 * predator), predator * (0.0004 * prey - 1)]

    times = np.arange(16.0)
    exact = integrate.solve_ivp(field, (0, 15), [1000, 500], t_eval=times, rtol=1e-9).y.T
    found, leaps = runs([1000, 500, 20], times, K=np.inf, tau=1e-9)
    assert found[0] == pytest.approx(exact, rel=0.03) and leaps < 300


def test_a_few_animals_die_out_as_a_birth_and_death_process_does():
    """Kendall (1948), for three predators that are born at the rate 0.8 and die at the rate 1."""
    found, _ = runs([2e9, 3, 4], [0, 4.0], 1.0, K=2e9, a=2e-9, tau=1e-3)
    decay = np.exp(-0.2 * 4)
    predators = found[:, -1, 1]
    assert (predators % 1 == 0).all() and predators.mean() == pytest.approx(3 * decay, abs=0.25)
    assert (predators == 0).mean() == pytest.approx(
        ((1 - decay) / (1 - 0.8 * decay)) ** 3, abs=0.05
    )


def test_endless_fast_cycles_are_given_up(monkeypatch):
    monkeypatch.setattr(stochastic, "MOST_LEAPS", 300)
    with pytest.raises(lvfit.ComputationError, match="too fast"):
        runs([1000, 500, 2], [0, 1e5], K=np.inf)


class Hatching(lvfit.Equations):
    """Eggs are laid at a constant rate, and hatch into animals that die."""

    states = ("prey", "predator", "eggs")
    laid: float = parameter(10.0)

    def events(self, prey, predator, eggs):
        return {
            "laying": event(self.laid, eggs=+1),
            "hatching": event(5 * eggs, eggs=-1, predator=+1),
            "deaths": event(0.1 * predator, predator=-1),
        }


@pytest.mark.parametrize("eggs", [1.0, 4.0])
def test_a_stage_of_few_animals_keeps_poissons_moments_in_long_leaps(eggs):
    random = Counting(np.random.PCG64(0))
    starts = np.tile([1, 50 * eggs, eggs], (RUNS, 1))
    noise = np.array([0.0, 0, 1]), np.zeros(3)
    found = stochastic.paths(
        Hatching, {"laid": 5 * eggs}, starts, np.arange(60.0), *noise, random, {}
    )
    later = found[:, 20:]
    assert later.mean(axis=(0, 1)) == pytest.approx(starts[0], rel=0.03)
    assert later[..., 2].var() == pytest.approx(eggs, rel=0.15)
    assert later.min() > 0 and random.leaps < 1500
