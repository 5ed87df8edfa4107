"""The routes from an agent model to its threshold, and the choice among them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from lvfit.agents.model import AgentModel
from lvfit.agents.simulate import simulate
from lvfit.assays import onset as pushing
from lvfit.assays.push import RING, held_at, ring
from lvfit.core.estimates import Threshold
from lvfit.equations.models import RosenzweigMacArthur
from lvfit.inference.fit import fit
from lvfit.inference.results.series_fit import Fit

FIT, REFIT, BUDGET, PUSH = (
    "flexible fit",
    "flexible fit at the threshold",
    "energy budget",
    "push test",
)
NEAR_ENOUGH = 0.12  # The refit's extrapolation in K. Beyond it, new runs replace the last.
REFIT_RADIUS = 0.2  # Of the ring of starts, in log counts.
HALF_WIDTH = 0.035  # That the refit aims for.
MOST_ROWS = 2_500_000
MOST_WORK = {True: 5e8, False: 2e10}  # Animal-steps, for models with and without traits.
MOST_TURNS = 4
CONTRADICTION = 3.0  # Standard errors between the refit and the push test.


@dataclass(frozen=True)
class Answer(Threshold):
    """`route` says where it came from, and is None if no route holds."""

    route: str | None = None

    @classmethod
    def by(cls, route: str | None, found: Threshold) -> "Answer":
        fields = ("estimate", "lower", "upper", "parameter", "status", "reason")
        return cls(**{name: getattr(found, name) for name in fields}, route=route)


class Refit(NamedTuple):
    """`unit` is the fit's K over the agents' own, and `area` its world over theirs."""

    fit: Fit
    threshold: Threshold
    unit: float
    area: int


def scaled(threshold: Threshold, factor: float) -> Threshold:
    values = {name: getattr(threshold, name) for name in ("estimate", "lower", "upper")}
    return replace(threshold, **{name: value and value * factor for name, value in values.items()})


def _runs_near_equilibrium(
    world: AgentModel, centre: np.ndarray, steps: int, runs: int, first: int, **options: Any
) -> xr.Dataset:
    starts = held_at(world.species, ring(np.log(centre), np.full(2, REFIT_RADIUS), runs), 0)
    return simulate(world, steps, runs, first_run=first, interventions=starts, **options)


def _affordable_runs(series: xr.Dataset, wanted: float) -> int:
    """How many more runs to make, in whole rings, toward `wanted` times as many."""
    work = float(series["prey"].sum() + series["predator"].sum())
    most = min(MOST_WORK[bool(series.attrs["has_traits"])] / work, MOST_ROWS / series["prey"].size)
    return RING * math.floor(series.sizes["run"] * (min(wanted, most) - 1) / RING + 0.5)


def refit_at_threshold(
    model: AgentModel, first: Fit, side: int, seed: int, device: str
) -> Refit | None:
    """Fit runs made at the estimated threshold, so that the answer is no extrapolation.

    The question is the stability of the equilibrium, so they start near it, in a world `side`
    times as wide: in a small one, noise drives the swings far away. The fit says by what factor K
    must change, which holds even if the agents' K is not quite their carrying capacity.
    """
    name, source, found = model.capacity_parameter, first, None
    source_model = first.learned_model if first.hopf().estimate else first.model
    level = first.hopf().estimate or first.hopf(assume_form=True).estimate
    if level is None:
        return None
    aim, more, series = getattr(model, name) * level / first.values["K"], 0, None
    aim = aim if aim > 0 else level / model.capacity_scale
    steps = model.study_steps // 3 if side > 1 else model.study_steps
    for turn in range(1, MOST_TURNS + 1):
        if not more:
            centre = source_model.replace(K=level).equilibrium()
            if centre is None:
                break
            centre, series = centre * (side**2 if source is first else 1), None
            model = model.changing_only(name, aim)
        world = (model.enlarged(side) if side > 1 else None) or model
        runs = more or (2 if side > 1 else 4) * RING
        made = _runs_near_equilibrium(
            world, centre, steps, runs, turn * 10**8, seed=seed, device=device
        )
        series = made if series is None else xr.concat([series, made], "run", data_vars="minimal")
        source = fit(RosenzweigMacArthur, series, seed=seed, intervals=False)
        threshold, here = source.hopf(), getattr(model, name)
        if source.flexible and source.supported:
            threshold = scaled(source.flexible.threshold(relative=True), here)
        source_model = source.learned_model
        unit = source_model.parameters["K"] / here
        found = Refit(source, replace(threshold, parameter=name), unit, side**2)
        if threshold.status != "found" or not source.flexible:
            break
        aim, lower, upper = threshold.numbers
        level, spread = aim * unit, (upper - lower) / 2 / aim
        if abs(math.log(aim / here)) > NEAR_ENOUGH:
            more = 0
        elif (
            spread <= HALF_WIDTH
            or (more := _affordable_runs(series, 1.2 * (spread / HALF_WIDTH) ** 2)) <= 0
        ):
            break
    return found


def contradicts(onset: pushing.Onset, fitted: Threshold) -> bool:
    if onset.status != "found":
        return onset.status == "none"
    (ours, low, high), (theirs, onset_low, onset_high) = fitted.numbers, onset.numbers
    error = math.hypot(high - low, onset_high - onset_low) / 3.92
    return abs(ours - theirs) > CONTRADICTION * error


def best_supported(fitted: Answer, onset: pushing.Onset | None, budget: Threshold | None) -> Answer:
    """The fit unless the agents contradict it; else their push test; else the energy budget."""
    is_comparable = onset is not None and onset.parameter == fitted.parameter
    if fitted.status == "found" and not (onset and is_comparable and contradicts(onset, fitted)):
        return fitted
    if onset and onset.status != "undecided":
        return Answer.by(PUSH, onset)
    if budget and budget.status == "found":
        return Answer.by(BUDGET, budget)
    if fitted.status == "unsupported":
        also = f"; and the push test is undecided: {onset.reason}" if onset else ""
        return replace(fitted, reason=fitted.reason + also, route=None)
    return fitted
