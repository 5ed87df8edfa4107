"""The fit in which every rate may depart from its form, and the threshold that follows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from lvfit.core.progress import name_stage
from lvfit.equations.extensions.departures import (
    DATA_CAPACITY,
    DepartureLayout,
    Flexible,
    centre_name,
    flexible,
)
from lvfit.equations.model import Equations
from lvfit.equations.stability.axes import CapacityAxis
from lvfit.equations.stability.branch import REACH, Branch, axis_for
from lvfit.inference.diagnostics.search import ThresholdSearch, centres_of
from lvfit.inference.form.layout import closure_layout, layout_for
from lvfit.inference.form.thinning import harmless_thinning, thin
from lvfit.inference.form.turnover import with_ceilings
from lvfit.inference.likelihoods.assemble import build, prior_term
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.optimise.search import (
    SAME_OPTIMUM,
    Optimum,
    best_of,
    coarser,
    descend,
    optimum_at,
    polish,
)
from lvfit.inference.optimise.unknowns import of_parameters
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.series.trials import Trials

CORRECTIONS = 3  # How often the method's corrections are measured again, each after a refit.
HIGHEST_START = 20  # Times the centre: the search for the threshold begins no higher.
CAPACITY_STEP = 0.3  # In its log, where lower capacities are checked for cycles.
# Rows times states. With fewer, the form's own kernel takes longer to compile than it would save.
FEW_VALUES = 200


def _layout(
    method: Method, objective: Objective, values: Mapping[str, float], centres: np.ndarray
) -> DepartureLayout:
    equations = method.equations
    # A capacity matters if the threshold or a driver moves it.
    moved = {one.parameter for one in equations.drivers}
    candidates = [method.options.vary]
    candidates += [n for n in equations.declared if moved and equations.in_form(n) in moved]
    candidates = [name for name in candidates if name in equations.declared]
    inside = objective.values(objective.point(values, inside=0.3))
    model = model_at(method.equations, inside, method.data.held).snapshot()
    if model.closure_error:
        return closure_layout(model, centres)
    return layout_for(model, centres, candidates, method.tallied)


def _shares_kernel(method: Method) -> bool:
    is_small = len(method.data.counts) * len(method.data.states) <= FEW_VALUES
    return method.estimates_states and is_small and not method.equations.closure_error


def flexible_likelihood(
    method: Method,
    trials: Trials | None,
    of_form: Objective,
    layout: DepartureLayout,
    values: Mapping[str, float],
) -> tuple[Method, Objective]:
    """Those of the flexible equations. The form's unknowns keep their coordinates.

    For counts alone, the rates at `values` with no departure set the ceilings on turnover.
    """
    equations = flexible(method.equations, layout)
    centres = [values[centre_name(state)] for state in equations.states]
    fixed = {**of_form.fixed, **equations.held_for(centres)}
    added = {n: one for n, one in equations.declared.items() if n not in method.equations.declared}
    unknowns = [*of_form.unknowns, *of_parameters(added, dict.fromkeys(added, 1.0))]
    options = replace(method.options, fix={})
    method = replace(method.approximated(), equations=equations, options=options)
    if equations.closure_error:
        # The data cannot lessen it: it lies between the runs' states and the equilibrium.
        terms = [*of_form.part(penalties=False).terms, prior_term(equations)]
    else:
        levels = {f"level_{state}": c for state, c in zip(equations.states, centres, strict=True)}
        terms = list(build(method, trials, {**values, **levels}).terms)
        if method.tallied is None:
            at_form = {**values, **dict.fromkeys(equations.coefficients, 0.0)}
            terms = [with_ceilings(t, method.data, at_form) if t.is_penalty else t for t in terms]
    # An optional unknown keeps its derivative, so that one kernel serves with and without it.
    constant = set(fixed) - {unknown.name for unknown in unknowns if unknown.optional}
    terms = [replace(term, fixed=term.fixed | constant) for term in terms]
    if _shares_kernel(method):
        terms[0] = replace(terms[0], batch=of_form.terms[0].directions)
    elif method.estimates_states and len(method.data.runs) == 1:  # So that two cores can share it.
        terms[0] = replace(terms[0], batch=-(-terms[0].directions // 2))
    return method, replace(of_form, terms=terms, unknowns=unknowns, fixed=fixed)


def _without_departures(
    method: Method, layout: DepartureLayout, centres: np.ndarray
) -> dict[str, float]:
    equations = flexible(method.equations, layout)
    return equations.held_for(centres.tolist()) | dict.fromkeys(equations.coefficients, 0.0)


def at_the_form(
    method: Method, of_form: Objective, values: dict[str, float]
) -> tuple[DepartureLayout, dict[str, float]]:
    """The form at these values, where every departure is zero."""
    centres = centres_of(method, values)
    layout = _layout(method, of_form, values, centres)
    return layout, values | _without_departures(method, layout, centres)


def nested_in_flexible(
    method: Method, trials: Trials | None, of_form: Objective, guess: Mapping[str, float]
) -> Objective:
    """The form's objective, by the flexible rates' compiled code where that saves time."""
    if not (_shares_kernel(method) and of_form.free):
        return of_form
    values = of_form.values(of_form.point(guess, inside=0.3))
    centres = np.array([guess[f"level_{state}"] for state in method.data.states])
    layout = _layout(method, of_form, values, centres)
    further = _without_departures(method, layout, centres)
    wider = flexible_likelihood(method, trials, of_form, layout, values | further)[1].terms[0]
    first, *rest = of_form.terms
    return replace(of_form, terms=[replace(first, nested_in=(wider, further)), *rest])


def _starts(method: Method, objective: Objective, values: Mapping[str, float]) -> list[np.ndarray]:
    """The form, and for tallies also the best fit in which only its own rates feel crowding.

    Where births fall with density too, the first may run off to a far capacity and stay there.
    """
    starts = [objective.point(values)]
    equations = cast(type[Flexible], method.equations)
    terms = zip(equations.coefficients, equations.layout.departures, strict=True)
    uncrowded = {name: 0.0 for name, term in terms if term.role == "uncrowded"}
    if method.tallied is not None and uncrowded:
        held = objective.fixing(uncrowded)
        found = descend(held, held.point(values), SAME_OPTIMUM)
        starts.append(objective.point(held.values(found.point)))
    return starts


def fit_flexible(method: Method, trials: Trials | None, of_form: Optimum) -> "FlexibleFit":
    name_stage("flexible rates", -of_form.value)
    layout, values = at_the_form(method, of_form.objective, of_form.values)
    every = harmless_thinning(method, trials, of_form)
    method = thin(method, every)
    starts: list[np.ndarray] = []
    for turn in range(CORRECTIONS + 1):
        freed, objective = flexible_likelihood(method, trials, of_form.objective, layout, values)
        starts = starts or _starts(freed, objective, values)
        best, counts = best_of(descend, coarser(objective), iter(starts), agreement=len(starts))
        starts = [best.point, *counts.others]
        values = objective.values(best.point)
        if turn == CORRECTIONS or method.equations.closure_error:
            break
        method = replace(method, corrections=freed.measured_corrections(values))
        if not method.corrections:
            break
    optimum = polish(objective, best.point, counts.others)
    return FlexibleFit(freed, Uncertainty(optimum), every=every)


def from_record(
    method: Method, trials: Trials | None, of_form: Optimum, record: Mapping[str, Any]
) -> "FlexibleFit":
    """From `FlexibleFit.record`."""
    layout = DepartureLayout.from_json(record["layout"])
    values = record["values"]
    every = record.get("every", 1)
    method = replace(thin(method, every), corrections=record["corrections"])
    at_form = values | of_form.values
    method, objective = flexible_likelihood(method, trials, of_form.objective, layout, at_form)
    objective = objective.with_settings(stride=record["stride"])
    return FlexibleFit(method, Uncertainty(optimum_at(objective, values)), every=every)


@dataclass(frozen=True)
class FlexibleFit(ThresholdSearch):
    """`method` is the likelihood of the flexible equations, on one row in `every`."""

    every: int = 1

    qualifier = " with flexible rates"
    _is_plain = False

    @property
    def equations(self) -> type[Flexible]:
        return self.method.equations  # type: ignore[return-value]

    @property
    def model(self) -> Equations:
        values = self.equations.enrichable(self.values)
        return model_at(self.equations, values, self.held)

    @property
    def prior_sds(self) -> np.ndarray:
        return np.array([term.sd for term in self.equations.layout.departures])

    def z_scores(self) -> np.ndarray:
        """Each departure over the sd that its estimate has if the prior is right."""
        optimum = self.uncertainty.optimum
        equations = self.equations
        places = optimum.objective.places(equations.coefficients)
        prior = self.prior_sds**2
        learned = np.maximum(prior - np.diag(self.uncertainty.inverse_hessian)[places], prior / 4)
        return np.abs(optimum.point[places]) / np.sqrt(learned)

    def record(self) -> dict[str, Any]:
        stride = self.uncertainty.optimum.objective.settings["stride"]
        return {
            "layout": self.equations.layout,
            "values": self.values,
            "stride": stride,
            "every": self.every,
            "corrections": self.method.corrections,
        }

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([self.values[centre_name(state)] for state in self.equations.states])

    @property
    def capacity(self) -> tuple[str, str] | None:
        layout = self.equations.layout
        return (layout.capacity, layout.crowded) if layout.capacity and layout.crowded else None

    def _branch(self) -> Branch:
        """Learned rates are unreliable far from the data, so start at the data's mean states."""
        name = self.varied
        if name not in self.equations.declared:
            return super()._branch()
        if not self._is_capacity:
            return self._at_centres(axis_for(self.model, name), self.values[name], one_way=False)
        value = min(self.values[name], HIGHEST_START * self.scale)
        axis = CapacityAxis(name, value / REACH, value * REACH, self.scale)
        return self._at_centres(axis, value, one_way=True)

    def _cycles_below(self, bound: float) -> bool:
        if not self._is_capacity:
            return False
        branch = self.locator.branch
        vector = self._vector(self.values)
        below = np.exp(np.arange(np.log(bound), np.log(self.scale), -CAPACITY_STEP))
        return any(branch.instability(vector, branch.axis.coordinate(at))[0] > 0 for at in below)

    def _vector(self, values: Mapping[str, float]) -> np.ndarray:
        return super()._vector(self.equations.enrichable(values))

    def _by_unknowns(self, gradient: np.ndarray) -> np.ndarray:
        if self.capacity:
            names = self.equations.flat_names
            gradient[names.index(self.capacity[0])] += gradient[names.index(DATA_CAPACITY)]
        return gradient
