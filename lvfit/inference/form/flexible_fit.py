"""The fit in which every rate may depart from its form, and the threshold that follows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lvfit.core.estimates import Threshold
from lvfit.equations.crossing import Crossing, Point
from lvfit.equations.departures import DATA_CAPACITY, Flexible, Layout, centre_name, flexible
from lvfit.equations.model import Equations
from lvfit.inference.diagnostics.threshold import NO_UPPER_BOUND, from_inverse
from lvfit.inference.form.layout import closure_layout, layout_for
from lvfit.inference.likelihoods.assemble import build, prior_term
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.optimise.lbfgs import minimise
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.optimise.search import ROUGHLY, Optimum, optimum_at, polish
from lvfit.inference.optimise.unknowns import of_parameters
from lvfit.inference.uncertainty import quantities
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.inference.uncertainty.quantities import Quantity
from lvfit.series.trials import Trials

CORRECTIONS = 3  # Times that they are measured, each after a fit with the last.
OPEN = 5  # An interval that reaches this many times its estimate counts as having no end.
RICHEST_START = 20  # Times the centre: the search for the threshold begins no higher.


def _centres(method: Method, values: Mapping[str, float]) -> np.ndarray:
    """The mean of each state's counts, or for a hidden state its equilibrium or start."""
    data = method.data
    if all(data.observed):
        return data.means
    hidden = model_at(method.equations, values, data.mean_covariates).equilibrium()
    hidden = np.exp(method.track(values, 0, 1.0).filtered[0]) if hidden is None else hidden
    return np.where(data.observed, data.means, hidden)


def _layout(method: Method, optimum: Optimum, centres: np.ndarray) -> Layout:
    objective, vary = optimum.objective, method.options.vary
    inside = objective.values(objective.point(optimum.values, inside=0.3))
    model = model_at(method.equations, inside, method.data.mean_covariates)
    if model.closure_error:
        return closure_layout(model, centres, vary)
    return layout_for(model, centres, vary, method.tallied)


def _likelihood(
    method: Method,
    trials: Trials | None,
    of_form: Objective,
    layout: Layout,
    values: Mapping[str, float],
) -> tuple[Method, Objective]:
    """Those of the flexible equations. The form's unknowns keep their coordinates."""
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
    terms = [replace(term, fixed=term.fixed | set(fixed)) for term in terms]
    return method, replace(of_form, terms=terms, unknowns=unknowns, fixed=fixed)


def fitted(method: Method, trials: Trials | None, of_form: Optimum) -> "FlexibleFit":
    """From the form's optimum, where every departure is zero."""
    centres = _centres(method, of_form.values)
    layout = _layout(method, of_form, centres)
    equations = flexible(method.equations, layout)
    values = of_form.values | equations.held_for(centres.tolist())
    values |= dict.fromkeys(equations.coefficients, 0.0)
    for turn in range(CORRECTIONS + 1):
        freed, objective = _likelihood(method, trials, of_form.objective, layout, values)
        point = minimise(objective, objective.point(values, inside=0.1), ROUGHLY).point
        values = objective.values(point)
        if turn == CORRECTIONS or equations.closure_error:
            break
        method = replace(method, corrections=freed.measured_corrections(values))
        if not method.corrections:
            break
    return FlexibleFit(freed, Uncertainty(polish(objective, point, ROUGHLY)))


def restored(
    method: Method, trials: Trials | None, of_form: Objective, record: Mapping[str, Any]
) -> "FlexibleFit":
    """From `FlexibleFit.record`."""
    layout, values = Layout.from_json(record["layout"]), record["values"]
    method = replace(method, corrections=record["corrections"])
    method, objective = _likelihood(method, trials, of_form, layout, values)
    objective = objective.with_settings(stride=record["stride"])
    return FlexibleFit(method, Uncertainty(optimum_at(objective, values)))


@dataclass(frozen=True)
class FlexibleFit:
    """`method` is the likelihood of the flexible equations."""

    method: Method
    uncertainty: Uncertainty
    step: float = 0.0  # Above zero, the threshold is that of taking the rates in steps this long.

    @property
    def equations(self) -> type[Flexible]:
        return self.method.equations  # type: ignore[return-value]

    @property
    def values(self) -> dict[str, float]:
        return self.uncertainty.optimum.values

    @property
    def model(self) -> Equations:
        values = self.equations.enrichable(self.values)
        return model_at(self.equations, values, self.method.data.mean_covariates)

    @property
    def prior_sds(self) -> np.ndarray:
        return np.array([term.sd for term in self.equations.layout.departures])

    def surprises(self) -> np.ndarray:
        """Each departure over the sd that its estimate has if the prior is right."""
        optimum, equations = self.uncertainty.optimum, self.equations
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
            "corrections": self.method.corrections,
        }

    @cached_property
    def _crossing(self) -> Crossing:
        equations, values, vary = self.equations, self.values, self.method.options.vary
        centres = [values[centre_name(state)] for state in equations.states]
        crowded, level = equations.layout.crowded, values[vary]
        if crowded:
            level = min(level, RICHEST_START * values[centre_name(crowded)])
        held = self.method.data.mean_covariates
        return Crossing(equations, vary, np.log([*centres, level]), bool(crowded), held, self.step)

    def _vector(self, values: Mapping[str, Any]) -> np.ndarray:
        values = self.equations.enrichable(values)
        return np.array([values[name] for name in self.equations.flat_names], float)

    @cached_property
    def _anchor(self) -> Point | None:
        point, crosses = self._crossing.search(self._vector(self.values))
        return point if crosses else None

    def inverse_at(self, values: Mapping[str, Any]) -> tuple[float, np.ndarray]:
        """One over the threshold, and its gradient by the equations' parameters.

        Where no capacity makes the populations cycle, it goes on below zero, as their least
        damping over the centre. An interval can then end at a fit that has no threshold.
        """
        equations, names = self.equations, self.equations.flat_names
        point, crosses = self._crossing.near(self._vector(values), self._anchor)
        if point and crosses:
            inverse = float(np.exp(-point.place[-1]))
            gradient = -inverse * point.gradient(of_crossing=True)
        elif point and equations.layout.crowded and point.instability < 0:
            centre = values[centre_name(equations.layout.crowded)]
            inverse, gradient = point.instability / centre, point.gradient(False) / centre
        else:
            return np.nan, np.zeros(len(names))
        if capacity := equations.layout.capacity:
            gradient[names.index(capacity)] = gradient[names.index(DATA_CAPACITY)]
        return inverse, gradient

    def hopf_at(self, values: Mapping[str, Any]) -> float:
        """Infinite where there is none."""
        inverse = self.inverse_at(values)[0]
        return 1 / inverse if inverse > 0 else np.inf

    def inverse(self, relative: bool = False) -> Quantity:
        """As a function of the coordinates. If `relative`, times the parameter's fitted value."""
        names = self.equations.flat_names
        place = names.index(self.method.options.vary)

        def at(vector: np.ndarray) -> tuple[float, np.ndarray]:
            inverse, gradient = self.inverse_at(dict(zip(names, vector, strict=True)))
            if not relative:
                return inverse, gradient
            by_unit = np.eye(1, len(names), place)[0] * inverse
            return inverse * vector[place], gradient * vector[place] + by_unit

        return quantities.of_parameters(self.uncertainty.optimum.objective, names, at)

    def threshold(self, relative: bool = False) -> Threshold:
        """If `relative`, as a multiple of the parameter's value in the data."""
        name, inverse = self.method.options.vary, self.inverse(relative)
        unknown = Threshold(parameter=name, status="unidentified")
        if not self.uncertainty.optimum.converged:
            return replace(unknown, reason="the fit with flexible rates did not converge")
        centre, gradient = inverse(self.uncertainty.optimum.point)
        if not np.isfinite(centre):
            return replace(unknown, reason="with flexible rates, the best fit has no threshold")
        if not gradient.any():
            return Threshold(1 / centre, 1 / centre, 1 / centre, name)
        reason = f"with the rates that the data show, no {name} makes the populations cycle"
        none = Threshold(parameter=name, status="none", reason=reason)
        if_open = NO_UPPER_BOUND + f" within {OPEN} times the best fit" * bool(centre > 0)
        return from_inverse(self.uncertainty, inverse, name, if_open, centre / OPEN) or none
