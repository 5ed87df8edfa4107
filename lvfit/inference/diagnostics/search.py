"""What the likelihood says about the threshold: found, none or unidentified."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lvfit.core.estimates import Estimate, Threshold
from lvfit.core.text import number
from lvfit.equations.extensions import drivers as kinds
from lvfit.equations.model import Equations
from lvfit.equations.stability import periodic, thresholds
from lvfit.equations.stability.axes import Axis, LinearAxis
from lvfit.equations.stability.branch import REACH, Branch, is_capacity, with_value
from lvfit.equations.stability.thresholds import Locator
from lvfit.inference.diagnostics.inverse import NO_UPPER_BOUND, OTHERS_HAVE_ONE, from_inverse
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.uncertainty import quantities
from lvfit.inference.uncertainty.profile import TWO_FREEDOMS, Uncertainty
from lvfit.inference.uncertainty.quantities import Quantity

MOST_PROFILED = 6  # Labels. With more, each threshold gets Wald's interval.
NEVER_CYCLES = "with the rates that the data show, no {} makes the populations cycle"
POINTS = 8  # Of a profile that is shown.
Found = TypeVar("Found", bound=Estimate)


def centres_of(method: Method, values: Mapping[str, float]) -> np.ndarray:
    """The mean of each state's counts, or for a hidden state its equilibrium or start."""
    data = method.data
    is_counted = data.observed[: len(data.states)]
    means = data.means[: len(data.states)]
    if all(is_counted):
        return means
    hidden = model_at(method.equations, values, data.held).equilibrium()
    hidden = np.exp(method.track(values, 0, 1.0).filtered[0]) if hidden is None else hidden
    return np.where(is_counted, means, hidden)


@dataclass(frozen=True)
class ThresholdSearch:
    """A fit's threshold, in a parameter or a column, with its interval from a profile.

    The profile is that of `Locator.inverse`, which is mostly one over the threshold.

    Attributes:
        method: The likelihood.
        uncertainty: Its optimum, and the profiles around it.
        step: If above 0, a flexible fit's threshold is that of taking steps this long.
        labels: Indices of the labels under which to find it, in place of the first.
    """

    method: Method
    uncertainty: Uncertainty
    step: float = 0.0
    labels: Mapping[str, float] = field(default_factory=dict)

    qualifier = ""  # In reasons.

    @property
    def equations(self) -> type[Equations]:
        return self.method.equations

    @property
    def values(self) -> dict[str, float]:
        return self.uncertainty.optimum.values

    @property
    def held(self) -> dict[str, float]:
        return {**self.method.data.held, **self.labels}

    @property
    def model(self) -> Equations:
        return model_at(self.equations, self.values, self.held)

    @cached_property
    def centres(self) -> np.ndarray:
        return centres_of(self.method, self.values)

    @property
    def name(self) -> str:
        """The threshold's parameter or column, without a label."""
        return self.equations.in_form(self.method.options.vary)

    @property
    def varied(self) -> str:
        """The same, under the held labels."""
        return self.equations.under(self.method.options.vary, self.held)

    @property
    def why_undefined(self) -> str | None:
        return thresholds.why_undefined(self.model, self.varied)

    @property
    def capacity(self) -> tuple[str, str] | None:
        """A carrying capacity, and the state that it limits."""
        name = self.equations.hopf_parameter
        return (name, self.equations.species[0]) if is_capacity(self.equations, name) else None

    def _vector(self, values: Mapping[str, float]) -> np.ndarray:
        return np.array([values[name] for name in self.equations.flat_names], float)

    def _by_unknowns(self, gradient: np.ndarray) -> np.ndarray:
        """From a gradient by the entries of `_vector`."""
        return gradient

    def _column_axis(self) -> Axis:
        """A column with a linear effect, or with negative values, is measured in its range."""
        name = self.varied
        low, high = self.method.data.range_of(name)
        uses = {one.kind for one in self.equations.drivers if one.column == name}
        origin = self.held[name]
        if kinds.LOG in uses or not (kinds.LINEAR in uses or low < 0) and origin > 0:
            return Axis(name, origin / REACH, origin * REACH)
        unit = (high - low) or 1.0
        reach = unit * np.log(REACH)
        return LinearAxis(name, origin - reach, origin + reach, origin, unit)

    def _column_enriches(self) -> bool:
        """Whether the column raises a carrying capacity, and does nothing else."""
        equations = self.equations
        if not (self.capacity and equations.drivers):
            return False
        return self.name not in equations.without_drivers().inputs and all(
            one.parameter == equations.in_form(self.capacity[0])
            and all(self.values[name] > 0 for name in one.names)
            for one in equations.drivers
            if one.column == self.name
        )

    def _at_centres(self, axis: Axis, value: float, one_way: bool) -> Branch:
        """The branch that passes near the data's states at this value."""
        model = with_value(self.model, axis.name, self.model.value_of(axis.name))
        logs = np.log(self.centres)
        steps = 0
        if periodic.is_forced(model) and not (steps := periodic.steps_for(model, logs)):
            logs = np.full_like(logs, np.nan)
        start = np.append(logs, axis.coordinate(value))
        return Branch(model, axis, start, steps, self.step, one_way)

    def _branch(self) -> Branch:
        if self.varied in self.equations.declared:
            return thresholds.branch_for(self.model, self.varied, [np.log(self.centres)])
        axis = self._column_axis()
        return self._at_centres(axis, self.held[axis.name], self._column_enriches())

    @property
    def _is_capacity(self) -> bool:
        return self.capacity is not None and self.capacity[0] == self.method.options.vary

    @property
    def scale(self) -> float:
        """A usual value of one over `inverse`."""
        if self.capacity and self._is_capacity:
            return float(self.centres[self.equations.states.index(self.capacity[1])])
        return 1.0 if self.unit else self.model.value_of(self.varied)

    @cached_property
    def locator(self) -> Locator:
        return Locator(self.model, self.varied, self._branch)

    @property
    def unit(self) -> float:
        """The axis's, if it is linear. Otherwise 0."""
        return 0.0 if self.locator.has_formula else getattr(self.locator.branch.axis, "unit", 0.0)

    def quantity(self, of_vector: Quantity) -> Quantity:
        """As a function of the fit's coordinates."""
        names = self.equations.flat_names

        def at(vector: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = of_vector(self._vector(dict(zip(names, vector, strict=True))))
            return value, self._by_unknowns(gradient)

        return quantities.of_parameters(self.uncertainty.optimum.objective, names, at)

    def hopf_at(self, values: Mapping[str, float]) -> float:
        """The threshold at values near the optimum. Infinite where there is none."""
        return self.locator.value(self._vector(values))

    def inverse(self, relative: bool = False) -> Quantity:
        """As a function of the coordinates. If `relative`, times the parameter's fitted value."""

        def times_value(vector: np.ndarray) -> tuple[float, np.ndarray]:
            inverse, gradient = self.locator.inverse(vector)
            place = self.equations.flat_names.index(self.varied)
            gradient = gradient * vector[place]
            gradient[place] += inverse
            return inverse * vector[place], gradient

        return self.quantity(times_value if relative else self.locator.inverse)

    @property
    def depends_on_fit(self) -> bool:
        """Whether any unknown moves the threshold, or brings one nearer."""
        return bool(self.inverse()(self.uncertainty.optimum.point)[1].any())

    def _cycles_below(self, bound: float) -> bool:
        """Whether the equilibrium is also unstable below `bound`. Only flexible rates can be."""
        return False

    def _may_cycle_at_highest_capacity(self) -> bool:
        """The profile follows the least damped capacity, but the highest may lose stability first.

        Ruling out cycles everywhere has two degrees of freedom: their growth, and the capacity.
        """
        branch = self.locator.branch
        richest = self.quantity(lambda vector: branch.instability(vector, branch.axis.bounds[1]))
        exists = np.isfinite(richest(self.uncertainty.optimum.point)[0])
        return bool(exists) and self.uncertainty.end(richest, 1, 0.0, TWO_FREEDOMS) is None

    @property
    def _is_plain(self) -> bool:
        """Whether the threshold is in a parameter of the equations as written, at rest.

        It then seldom jumps, and a search that finds none shows that there is none.
        """
        return self.varied in self.equations.declared and self.model.is_autonomous

    def _without_a_slope(self) -> Threshold:
        """Where nothing near the best fit moves the threshold, or brings one nearer."""
        at_best = self.locator.threshold
        if at_best.status != "none":
            return at_best
        objective = self.uncertainty.optimum.objective
        others = self.uncertainty.draws(200 if self.locator.has_formula else 20, 1.5)
        if any(self.hopf_at(objective.values(point)) < np.inf for point in others):
            return Threshold(status="unidentified", reason=OTHERS_HAVE_ONE)
        return at_best

    def _profile_interval(self, relative: bool) -> Threshold:
        unknown = Threshold(status="unidentified")
        if self.why_undefined:
            return replace(unknown, reason=self.why_undefined)
        if not self.uncertainty.optimum.converged:
            return replace(unknown, reason=f"the fit{self.qualifier} did not converge")
        if not self.uncertainty.optimum.is_settled:
            return replace(unknown, reason=f"the likelihood{self.qualifier} has no clear maximum")
        locator = self.locator
        inverse = self.inverse(relative)
        centre, gradient = inverse(self.uncertainty.optimum.point)
        if np.isnan(centre) and not self._is_plain:
            return replace(unknown, reason=f"the best fit{self.qualifier} has no threshold")
        if not gradient.any() and centre > 0:
            return Threshold(1 / centre, 1 / centre, 1 / centre)
        if not gradient.any():
            return self._without_a_slope()
        if_open = NO_UPPER_BOUND
        if self._is_plain and (locator.has_formula or self._is_capacity):
            if_open += ", as when they allow predators that never saturate"
        elif centre > 0:
            if_open += " near the best fit"
        found = from_inverse(self.uncertainty, inverse, self.name, if_open, relative)
        if found is None:
            if locator.has_formula or not locator.branch.one_way:
                return locator.threshold
            if self._may_cycle_at_highest_capacity():
                return replace(unknown, reason=OTHERS_HAVE_ONE)
            return Threshold(status="none", reason=NEVER_CYCLES.format(self.name))
        unit = self.values[self.varied] if relative else 1.0
        if found.lower and self._cycles_below(found.lower * unit):
            reason = f"the best fit{self.qualifier} changes stability more than once"
            return replace(unknown, upper=found.upper, reason=reason)
        return found

    def threshold_on_axis(self, relative: bool = False) -> Threshold:
        """`threshold`, as one over `inverse`."""
        found = replace(self._profile_interval(relative), parameter=self.name)
        if not self.why_undefined and self.locator.crossing:
            return replace(found, kind=self.locator.crossing.kind)
        return found

    def in_own_units(self, found: Found) -> Found:
        """From `threshold_on_axis` to the parameter's own units."""
        ends = {end: getattr(found, end) for end in Estimate.__dataclass_fields__}
        convert = self.locator.in_own_units
        known: dict[str, Any] = {end: convert(v) for end, v in ends.items() if v is not None}
        return replace(found, **known)

    def threshold(self, relative: bool = False) -> Threshold:
        """If `relative`, as a multiple of the parameter's value in the data."""
        return self.in_own_units(self.threshold_on_axis(relative))

    def other_labels(self) -> dict[str, dict[str, float]]:
        """The labels that occur, if anything but the threshold's own parameter differs by them."""
        equations = self.equations
        splits = [one for one in equations.drivers if one.splits]
        columns = list(dict.fromkeys(one.column for one in splits if one.parameter != self.name))
        if not columns:
            return {}
        runs = self.method.data.runs
        table = np.concatenate([[run.covariates[c][:-1] for c in columns] for run in runs], 1).T
        present = (dict(zip(columns, row, strict=True)) for row in np.unique(table, axis=0))
        return {
            ", ".join(equations.labels[c][int(index)] for c, index in indices.items()): indices
            for indices in present
        }

    def by_label(self, first: Threshold) -> dict[str, Threshold]:
        """Under each of `other_labels`. `first` is the fit's own, which is that under the first."""
        present = self.other_labels()
        uncertainty = replace(self.uncertainty, wald=len(present) > MOST_PROFILED)
        found = {}
        for label, indices in present.items():
            under = replace(self, uncertainty=uncertainty, labels=indices)
            found[label] = under.threshold() if any(indices.values()) else first
        return found

    def notes(self, found: Threshold) -> list[str]:
        """For a threshold in a column: which side cycles, and whether the data reach it."""
        data = self.method.data
        mine = (one for one in self.equations.drivers if one.kind == kinds.EQUAL)
        column = next((one.column for one in mine if one.parameter == self.name), self.name)
        if found.estimate is None or column not in data.held:
            return []
        rises = self.locator.crossing is None or self.locator.crossing.rises
        low, high = data.range_of(column)
        note = f"The populations cycle {'above' if rises else 'below'} this {self.name}."
        if not low <= found.estimate <= high:
            note += f" The data span {number(low)} to {number(high)}, so it is an extrapolation."
        return [note]

    def profile(self, found: Threshold) -> pd.Series:
        """About the bounds that were `found`, or else about the best fit, or from the counts up."""
        profile = pd.Series(name="log_likelihood", dtype=float)
        if self.why_undefined:
            return profile
        inverse = self.inverse()
        centre, gradient = inverse(self.uncertainty.optimum.point)
        if not (np.isfinite(centre) and gradient.any()):
            return profile
        if found.lower and not self.unit:
            span = np.geomspace(found.lower, found.upper or 15 * found.lower, POINTS - 1)
            values = np.array([0.7 * span[0], *span[1:-1], 1.4 * span[-1]])
        elif centre > 0 and (found.status != "unidentified" or self.capacity is None):
            values = np.geomspace(0.4, 2.5, POINTS) / centre
        else:
            values = np.geomspace(1.5, 100, POINTS) * self.scale
        for at, deviance in self.uncertainty.deviances(inverse, 1 / values).items():
            if at > 0:
                profile[self.locator.in_own_units(1 / at)] = -deviance / 2
        profile.attrs["cut_off"] = -(self.uncertainty.critical_root(gradient) ** 2) / 2
        # The search for each bound has found that point already, and from more starts.
        for bound in (found.lower, found.upper):
            if bound is not None and len(profile) and not self.uncertainty.wald:
                profile[bound] = profile.attrs["cut_off"]
        return profile.sort_index()
