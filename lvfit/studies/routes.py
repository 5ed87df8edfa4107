"""The routes from an agent model to its threshold, and the choice among them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from lvfit.agents.driver.placement import compile_for
from lvfit.agents.interventions import IDLE
from lvfit.agents.model import AgentModel
from lvfit.assays.onset import PushTest
from lvfit.assays.onset_result import Onset
from lvfit.assays.onset_search import Hint
from lvfit.assays.pilot import widened
from lvfit.assays.push import RING, held_at, ring
from lvfit.assays.runner import Runner
from lvfit.core.estimates import Threshold
from lvfit.equations.model import Equations
from lvfit.equations.models.catalogue import RosenzweigMacArthur
from lvfit.equations.stability import equilibria
from lvfit.inference.fit import fit
from lvfit.inference.form.advice import half_width
from lvfit.inference.results.series_fit import Fit
from lvfit.studies.hidden_states import omitted_variable_bound

FIT, REFIT, BUDGET, PUSH = (
    "flexible fit",
    "flexible fit at the threshold",
    "energy budget",
    "push test",
)
# Their names among a study's `thresholds`.
TRIALS_ROW = "trials, one predator"
FIT_ROW = "fit"
REFIT_ROW = "refit at the threshold"
PUSH_ROW = "agents, by push test"
NEAR_ENOUGH = 0.12  # The refit's extrapolation in K. Beyond it, new runs replace the last.
REFIT_RADIUS = 0.4  # Of the ring of starts, in log counts.
HALF_WIDTH = 0.035  # That the refit aims for.
MOST_ROWS = 2_500_000
MOST_WORK = {True: 5e8, False: 2e10}  # Animal-steps, for models with and without traits.
MOST_OUTSIDE_ROWS = 20_000  # Such runs are slow, and so is the filter that their counts need.
MOST_TURNS = 4
# The push test's relative errors: to test a fit, and to be the answer.
ROUGH_PUSH = 0.03
FINE_PUSH = 0.015
FARTHEST = 8  # Times the model's own K, as for the push test.


@dataclass(frozen=True)
class Answer(Threshold):
    """A study's `Threshold`, with the way in which it was found.

    Attributes:
        route: "flexible fit", "flexible fit at the threshold", "energy budget" or "push test". None
            if no route holds.
    """

    route: str | None = None

    @classmethod
    def by(cls, route: str | None, found: Threshold) -> "Answer":
        fields = ("estimate", "lower", "upper", "parameter", "status", "reason", "kind")
        return cls(**{name: getattr(found, name) for name in fields}, route=route)


class Refit(NamedTuple):
    """`unit` is the fit's K over the agents' own, and `area` its world over theirs.

    `hidden_bias` is the relative error from hidden states that the threshold's interval includes.
    """

    fit: Fit
    threshold: Threshold
    unit: float
    area: int
    hidden_bias: float = 0.0


def scaled(threshold: Threshold, factor: float) -> Threshold:
    values = {name: getattr(threshold, name) for name in ("estimate", "lower", "upper")}
    return replace(threshold, **{name: value and value * factor for name, value in values.items()})


def _runs_near_equilibrium(
    world: AgentModel, centre: np.ndarray, steps: int, runs: int, first: int, runner: Runner
) -> xr.Dataset:
    if not world.allows_interventions:  # It can only start as it always does.
        return runner.free(world, steps, runs, first)
    starts = held_at(world.species, ring(np.log(centre), np.full(2, REFIT_RADIUS), runs), 0)
    return runner.treated(world, steps, runs, first, starts)


def _at_capacity(equations: Equations, capacity: float) -> Equations:
    return equations.replace(**{equations.hopf_parameter: capacity})


def compile_wide_world(model: AgentModel, side: int, device: str) -> None:
    """Compile the world that the refit and the push test will use."""
    if side > 1 and (world := model.enlarged(side)):
        compile_for(world, 2 * RING, [IDLE], device)


def _affordable_runs(series: xr.Dataset, wanted: float) -> int:
    """How many more runs to make, in whole rings, toward `wanted` times as many."""
    work = float(series["prey"].sum() + series["predator"].sum())
    most = min(MOST_WORK[bool(series.attrs["has_traits"])] / work, MOST_ROWS / series["prey"].size)
    most = (
        min(most, MOST_OUTSIDE_ROWS / series["prey"].size)
        if series.attrs["form"] == "process"
        else most
    )
    return RING * math.floor(series.sizes["run"] * (min(wanted, most) - 1) / RING + 0.5)


def _hidden_bias(refit: Fit) -> float:
    """The bound on the threshold's relative bias, or zero without the tallies that measure it."""
    if refit.method != "events":
        return 0.0
    return omitted_variable_bound(refit.learned_model, refit.series)


def fitted_near_threshold(
    series: xr.Dataset, seed: int, equations: type[Equations] = RosenzweigMacArthur
) -> Fit:
    """With its checks, unless all that they find is a hidden state whose size the tallies show."""
    refit = partial(fit, equations, series, seed=seed, intervals=False, coexisting_only=True)
    checked = refit()
    if {check["kind"] for check in checked.checks if not check["agrees"]} != {"memory"}:
        return checked
    unchecked = refit(check=False)
    return unchecked if unchecked.flexible and _hidden_bias(unchecked) else checked


def allowing_for_hidden_states(refit: Refit) -> Refit:
    """Move the end of the interval on the stable side out by the bound on their bias."""
    found = refit.threshold
    if found.status != "found":
        return refit
    bias = _hidden_bias(refit.fit)
    _, lower, upper = found.numbers
    # Growth is nearly a straight line against one over K, so the bound is a share of that.
    if bias < 0:
        found = replace(found, lower=lower / (1 - bias))
    elif bias < 1:
        found = replace(found, upper=upper / (1 - bias))
    else:
        reason = "states other than the counts could keep the equilibrium stable at any capacity"
        found = replace(found, estimate=None, upper=None, status="unidentified", reason=reason)
    return refit._replace(threshold=found, hidden_bias=abs(bias))


def refit_at_threshold(model: AgentModel, first: Fit, side: int, runner: Runner) -> Refit | None:
    """Fit runs made at the estimated threshold, so that the answer is no extrapolation.

    The question is the stability of the equilibrium, so they start near it, in a world `side`
    times as wide: in a small one, noise drives the swings far away. The fit says by what factor K
    must change, which holds even if the agents' K is not quite their carrying capacity. Tallies
    measure a whole step's change, so the threshold is that of the map from step to step.
    """
    name, found, more = model.capacity_parameter, None, 0
    # Even a fit that fails its checks says where to look. The refit has checks of its own.
    known = first.learned_model if first.hopf().estimate else first.model
    level = first.hopf().estimate or known.hopf().estimate
    if level is None or level > FARTHEST * model.capacity_scale * getattr(model, name):
        return None
    if (centre := _at_capacity(known, level).equilibrium()) is None:
        return None
    aim, centre = level / model.capacity_scale, centre * side**2
    parts: list[xr.Dataset] = []
    for turn in range(1, MOST_TURNS + 1):
        if not more:
            model, parts = model.changing_only(name, aim), []
        world = widened(model, side)
        steps, runs = (
            (model.study_steps // 3, 2 * RING) if side > 1 else (model.study_steps, 4 * RING)
        )
        if not model.has_cheap_runs:
            steps, runs = first.series.sizes["time"] - 1, first.series.sizes["run"]
        parts.append(
            _runs_near_equilibrium(world, centre, steps, more or runs, turn * 10**8, runner)
        )
        series = xr.concat(parts, "run", data_vars="minimal")
        refit = fitted_near_threshold(series, runner.seed, first.equations)
        here = getattr(model, name)
        unit = refit.learned_model.parameters[refit.options.vary] / here
        step = model.step_length * (refit.method == "events")
        threshold = (
            scaled(replace(refit.flexible, step=step).threshold(relative=True), here)
            if refit.flexible
            else scaled(refit.hopf(), 1 / (side**2 * model.capacity_scale))
        )
        found = Refit(refit, replace(threshold, parameter=name), unit, side**2)
        found = allowing_for_hidden_states(found)
        if not refit.flexible or threshold.status == "none":
            break
        aim = threshold.estimate or here
        # More runs cannot lessen the allowance for hidden states.
        excess = half_width(threshold) / max(HALF_WIDTH, found.hidden_bias / 2)
        if abs(math.log(aim / here)) > NEAR_ENOUGH:
            moved = _at_capacity(refit.learned_model, aim * unit).equilibrium()
            more, centre = 0, centre if moved is None else moved
        elif excess <= 1 or (more := _affordable_runs(series, 1.2 * excess**2)) <= 0:
            break
    return found


def _push_from(
    model: AgentModel,
    vary: str,
    refit: Refit | None,
    side: int,
    runner: Runner,
    near: float | None,
    is_answer: bool,
) -> Onset:
    """`near` and a `refit` in this parameter say where to look first.

    Unless the result `is_answer`, it is rough, and may borrow the refit's slope of growth.
    """

    def linearised(value: float) -> tuple[np.ndarray, np.ndarray] | None:
        if not refit or refit.threshold.status != "found":
            return None
        equations = _at_capacity(refit.fit.learned_model, value * refit.unit)
        if (state := equations.equilibrium()) is None:
            return None
        return np.log(state), equilibria.linearise(equations, np.log(state))[1] * model.step_length

    hint = None if near is None else Hint(near, linearised, gives_slope=not is_answer)
    precision = FINE_PUSH if is_answer else ROUGH_PUSH
    return PushTest(model, vary, None, runner, precision, side, hint).search()


def contradicts(onset: Onset | None, found: Threshold) -> bool:
    """Whether the push test rules out every value in this threshold's interval."""
    if onset is None or onset.parameter != found.parameter:
        return False
    _, lower, upper = found.numbers
    _, onset_lower, onset_upper = onset.numbers
    return onset.status == "none" or upper < onset_lower or onset_upper < lower


def _is_twice_as_precise(onset: Onset | None, found: Threshold) -> bool:
    if onset is None or onset.parameter != found.parameter:
        return False
    return 2 * half_width(onset) < half_width(found)


def best_supported(fitted: Answer, onset: Onset | None, budget: Threshold | None) -> Answer:
    """The fit unless the push test overrules it; else that test; else the energy budget."""
    # Under a season no refit is made, so the fit is an extrapolation in a cosine that may not hold.
    is_seasonal = bool(onset and onset.period and onset.status == "found")
    is_overruled = is_seasonal or contradicts(onset, fitted) or _is_twice_as_precise(onset, fitted)
    if fitted.status == "found" and not is_overruled:
        return fitted
    if onset and onset.status != "undecided":
        return Answer.by(PUSH, onset)
    if budget and budget.status == "found" and not contradicts(onset, budget):
        return Answer.by(BUDGET, budget)
    if onset and contradicts(onset, fitted):
        return Answer.by(PUSH, onset)
    if fitted.status == "unsupported":
        also = f"; and the push test is undecided: {onset.reason}" if onset else ""
        return replace(fitted, reason=fitted.reason + also, route=None)
    return fitted


def push_test(
    model: AgentModel,
    vary: str,
    fitted: Answer,
    budget: Threshold | None,
    refit: Refit | None,
    side: int,
    runner: Runner,
) -> Onset:
    """A rough push test from the fitted threshold, and a finer one if that would be the answer."""
    hints = (one.estimate for one in (fitted, budget) if one and one.parameter == vary)
    push = partial(_push_from, model, vary, refit, side, runner)
    near = next(filter(None, hints), None)
    is_final = bool(runner.season)
    first = push(near, is_answer=is_final)
    # A wild fit leads the search past a threshold that lies near the model's own value.
    if near and first.status == "none" and (unled := push(None, is_answer=is_final)).estimate:
        first = unled
    if is_final or not first.estimate or best_supported(fitted, first, None).route != PUSH:
        return first
    finer = push(first.estimate, is_answer=True)
    return finer if finer.status == "found" else first
