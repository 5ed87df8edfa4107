"""How often a fit's checks catch a wrong period, and how often they raise a false alarm.

Run: python experiments/check_power.py given|fitted [SERIES] [SEED]. Each series is one run of 20
cycles in a random Rosenzweig-MacArthur world, simulated here without lvfit. `given` checks the true
equations, and the same on a slower and a faster clock, so that nothing but the period is wrong.
`fitted` fits each series with the defaults. The checks were chosen with the seed 1.

`runs [SETS] [SEED]` tries the test between runs, on tanks that differ or not, and on ensembles.
`dying [RUNS] [SEED]` fits single runs of `well-mixed` at 1.3 times its threshold, which often die.
`noise [SERIES] [SEED]` looks for a period in autoregressive noise, for each length and correlation.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from drivers_worlds import with_tanks
from scipy import integrate, linalg, optimize, signal

import lvfit
from lvfit.inference.diagnostics.checks import observed_period, predictive_check
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.likelihoods.assemble import methods, prepared
from lvfit.inference.options import Options

REGIMES = ("noise-sustained cycles", "limit cycle")
STRETCHES = (1.0, 1.4, 0.6)  # The model's period over the true one.
CYCLES, BURN_IN, STEPS_A_CYCLE = 20, 5, 120
PREY, E = 1000.0, 0.2  # At the equilibrium, and predator births per kill.


@dataclass(frozen=True)
class World:
    r: float
    m: float
    saturation: float  # The share of a predator's time that goes on handling.
    K: float

    @property
    def parameters(self) -> dict[str, float]:
        a = self.m / (E * PREY * (1 - self.saturation))
        h = self.saturation * E / self.m
        return {"r": self.r, "K": self.K, "e": E, "m": self.m, "a": a, "h": h}

    def _attack(self, prey: float) -> float:
        return self.m / E / (PREY * (1 - self.saturation) + self.saturation * prey)

    def growth(self, logs: np.ndarray) -> np.ndarray:
        prey, predator = np.exp(logs)
        attack = self._attack(prey)
        return np.array(
            [self.r * (1 - prey / self.K) - attack * predator, E * attack * prey - self.m]
        )

    @property
    def centre(self) -> np.ndarray:
        return np.log([PREY, self.r * (1 - PREY / self.K) / self._attack(PREY)])

    @property
    def jacobian(self) -> np.ndarray:
        return optimize.approx_fprime(self.centre, self.growth)

    @property
    def damping(self) -> float:
        return -np.trace(self.jacobian) / 2 / np.sqrt(np.linalg.det(self.jacobian))

    @property
    def period(self) -> float:
        small = 2 * np.pi / np.linalg.eigvals(self.jacobian).imag.max()
        if self.damping > 0:
            return small

        def crossing(_: float, logs: np.ndarray) -> float:
            return logs[0] - self.centre[0]

        span, start = (0, 15 * small), self.centre + 0.5
        solved = integrate.solve_ivp(
            lambda _, logs: self.growth(logs), span, start, events=crossing, rtol=1e-6
        )
        return solved.t_events[0][-1] - solved.t_events[0][-3]


def draw(regime: str, random: np.random.Generator) -> tuple[World, float]:
    """A world and its environmental noise, which gives damped prey a log sd of 0.25 to 0.5."""
    rates = random.uniform([0.6, 0.25, 0.3], [1.5, 0.6, 0.6])
    threshold = PREY * (1 + 1 / rates[2])
    if regime == "limit cycle":
        return World(*rates, threshold * random.uniform(1.1, 1.6)), random.uniform(0.02, 0.08)
    damping = random.uniform(0.05, 0.3)
    capacity = optimize.brentq(lambda K: World(*rates, K).damping - damping, 1.01 * PREY, threshold)
    world = World(*rates, capacity)
    variance = linalg.solve_continuous_lyapunov(world.jacobian, -np.eye(2))[0, 0]
    return world, random.uniform(0.25, 0.5) / np.sqrt(variance)


def census(world: World, noise: float, error: float, random: np.random.Generator) -> Any:
    """From 6 to 15 counts a cycle, by midpoint steps in the logs."""
    every, step = random.choice([8, 10, 12, 15, 20]), world.period / STEPS_A_CYCLE
    logs = [world.centre + 0.5 * (world.damping < 0)]
    for shock in random.normal(size=((BURN_IN + CYCLES) * STEPS_A_CYCLE, 2)):
        middle = logs[-1] + step / 2 * world.growth(logs[-1])
        logs.append(logs[-1] + step * (world.growth(middle) - noise**2 / 2))
        logs[-1] += noise * np.sqrt(step) * shock
    seen = np.array(logs[BURN_IN * STEPS_A_CYCLE :: every])
    counts = np.exp(seen + error * random.normal(size=seen.shape))
    return lvfit.from_arrays(every * step * np.arange(len(counts)), *counts.T)


def given(world: World, noise: float, error: float, series: Any, stretch: float, seed: int) -> Any:
    """The fitted process that these values would give, with every rate slowed by `stretch`."""
    equations, options = lvfit.RosenzweigMacArthur, Options("filter", "lognormal", seed=seed)
    values = world.parameters
    values |= {name: values[name] / stretch for name in "rma"} | {"h": values["h"] * stretch}
    for species in equations.species:
        values |= {f"sigma_{species}": error, f"environmental_{species}": noise / stretch**0.5}
    method = methods()["filter"](equations, prepared(equations, series, options), options)
    return FittedProcess(method, values, 0.25, series["time"].values)


def between_runs(count: int, seed: int) -> None:
    """Each tank has 40 counts with 10% error. An ensemble costs more, so there are fewer."""

    def tanks(number: int, size: int, **sds: float) -> Any:
        return with_tanks([seed, number], size, **sds)[0].rename(columns={"tank": "run"})

    cases = {
        "2 to 10 tanks alike": (tanks(n, 2 + n % 9) for n in range(2 * count)),
        "6 tanks, sd 0.15 in log K": (tanks(1000 + n, 6, K=0.15) for n in range(count)),
        "6 tanks, sd 0.15 in log m": (tanks(2000 + n, 6, m=0.15) for n in range(count)),
        "32 runs of well-mixed or steppe": (
            lvfit.simulate(model, 1000, 32, seed + n)
            for model in (lvfit.WellMixed(), lvfit.Steppe())
            for n in range(count // 3)
        ),
    }
    for name, sets in cases.items():
        fits = (lvfit.fit("rosenzweig-macarthur", series, intervals=False) for series in sets)
        tests = [next((one for one in fit.checks if one["kind"] == "runs"), None) for fit in fits]
        alarms = sum(not test["agrees"] for test in tests if test)
        print(f"{name}: {alarms} alarms in {len(tests)}, {tests.count(None)} untested", flush=True)


def dying_runs(count: int, seed: int) -> None:
    threshold = lvfit.mean_field(lvfit.WellMixed()).hopf().estimate
    found = lvfit.calibrate(lvfit.WellMixed(K=1.3 * threshold), count, seed, runs=1).to_dict()
    print(f"{found['statuses'].get('unsupported', 0)} alarms in {found['repeats']}")


def periods_in_noise(count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    found = []
    for rows, correlation, _ in product((30, 60, 120, 250), (0.0, 0.5, 0.9), range(count)):
        logs = signal.lfilter([0.2], [1, -correlation], random.normal(size=(2, 2 * rows)))
        series = lvfit.from_arrays(np.arange(rows), *(100 * np.exp(logs[:, rows:])))
        found.append(observed_period(prepared(lvfit.LotkaVolterra, series, Options("filter"))))
    print(f"a period in {len(found) - found.count(None)} of {len(found)} series")


def main(task: str, count: int, seed: int) -> None:
    for regime in REGIMES:
        random = np.random.default_rng([seed, REGIMES.index(regime), task == "fitted"])
        alarms: dict[float, list[set[str]]] = {}
        errors = []
        for number in range(count):
            world, noise = draw(regime, random)
            error = random.uniform(0.05, 0.2)
            series = census(world, noise, error, random)
            if task == "fitted":
                fit = lvfit.fit("rosenzweig-macarthur", series, intervals=False)
                data, found = fit.data, {1.0: fit.checks}
            else:
                models = {s: given(world, noise, error, series, s, number) for s in STRETCHES}
                data = models[1.0].method.data
                found = {
                    s: list(predictive_check(model, None).checks) for s, model in models.items()
                }
            for stretch, checks in found.items():
                failed = {check["kind"] for check in checks if not check["agrees"]}
                alarms.setdefault(stretch, []).append(failed)
            errors.append(np.log((observed_period(data) or np.nan) / world.period))
        print(f"{regime}: the data show a period in {np.isfinite(errors).sum()} of {count}, with a")
        print(f"  log error of {np.nanmean(errors):.3f} and an sd of {np.nanstd(errors):.3f}")
        for stretch, kinds in alarms.items():
            by_kind = Counter(kind for failed in kinds for kind in failed)
            print(f"  period x {stretch}: {sum(map(bool, kinds))} of {count} fail, {dict(by_kind)}")


if __name__ == "__main__":
    tasks = {name: partial(main, name) for name in ("given", "fitted")}
    tasks |= {"runs": between_runs, "dying": dying_runs, "noise": periods_in_noise}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("series", type=int, nargs="?", default=100)
    parser.add_argument("seed", type=int, nargs="?", default=2027)
    options = parser.parse_args()
    tasks[options.task](options.series, options.seed)
