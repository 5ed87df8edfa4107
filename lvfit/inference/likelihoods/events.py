"""The `events` likelihood: each step's tallies are Poisson, at the rates of that step's counts.

It assumes exact counts, and steps so short that the rates hardly change within one.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import gammaln, xlogy

from lvfit.core.kernels import once
from lvfit.equations.dynamics import TIME, Event, event, summed
from lvfit.equations.model import Equations
from lvfit.inference.likelihoods.method import Method, Parts
from lvfit.inference.optimise.lbfgs import minimise
from lvfit.inference.optimise.search import ROUGHLY, Optimum, polish
from lvfit.inference.optimise.terms import Settings, Term
from lvfit.inference.optimise.unknowns import Unknown
from lvfit.inference.uncertainty.profile import Uncertainty

TURNOVER = "turnover"
MOST_EVENTS_A_HEAD = 0.15  # Births and deaths in a step.
ROWS_A_TERM = 4096


def _events(model: Equations, turnover: Any, state: list[Any]) -> dict[str, Event]:
    """The first species may also die at a rate `turnover` that further births make up for."""
    events, prey = (
        {name: one for name, one in model.rates(state).items() if one.random},
        model.species[0],
    )
    if f"{prey}_births" in events:
        events.setdefault(f"{prey}_deaths", event(0.0, **{prey: -1}))
        extra = turnover * state[model.states.index(prey)]
        for name in (f"{prey}_births", f"{prey}_deaths"):
            events[name] = events[name]._replace(rate=events[name].rate + extra)
    return events


@once
def tallied_changes(equations: type[Equations]) -> dict[str, dict[str, float]]:
    """For each tally, what one event does to each state. NaN where that is no constant."""
    found = {}

    def look(vector: Array) -> None:
        inputs = dict.fromkeys(equations.inputs, vector[0])
        model, state = (
            equations.from_vector(vector).with_inputs(**inputs),
            [vector[0]] * len(equations.states),
        )
        model.drift(state)
        for name, one in _events(model, vector[0], state).items():
            found[name] = {
                key: float(v) if isinstance(v, Real) else np.nan for key, v in one.changes.items()
            }

    with jax.enable_x64(True):
        jax.eval_shape(look, np.ones(len(equations.flat_names) + 1))
    return dict(sorted(found.items()))


def pointwise(equations: type[Equations], values: Any, columns: Any, _: Settings) -> Array:
    def of_step(step: dict[str, Any]) -> Array:
        model = equations.from_vector(values).with_inputs(**step["inputs"])
        events = _events(model, values[len(equations.flat_names)], list(step["counts"]))
        return summed(
            [
                seen * jnp.log(jnp.where(seen > 0, events[name].rate, 1.0))
                - events[name].rate * step["exposure"]
                for name, seen in step["tallies"].items()
            ]
        )

    return jax.vmap(of_step)(columns)  # So that rates need only be written for one state.


class Events(Method):
    name = "events"
    preference = 2

    def _tallies(self, name: str) -> np.ndarray:
        return np.concatenate([run.tallies[name][1:] for run in self.data.runs])

    def obstacle(self) -> str | None:
        data, changes = self.data, tallied_changes(self.equations)
        if missing := [name for name in changes if name not in data.runs[0].tallies]:
            return f"the data have no tallies of {', '.join(missing)}"
        tallies = {name: self._tallies(name) for name in data.runs[0].tallies}
        if np.isnan(data.counts).any() or any(
            np.isnan(values).any() for values in tallies.values()
        ):
            return "some states or tallies are missing"
        for species in data.species:
            counts = [run.counts[:, data.states.index(species)] for run in data.runs]
            moves = [
                tallies[name] * change[species]
                for name, change in changes.items()
                if species in change
            ]
            seen = np.concatenate(list(map(np.diff, counts))) - tallies.get(
                f"{species}_adjusted", 0
            )
            if not np.allclose(seen, sum(moves), rtol=0, atol=1e-6):
                return f"the {species} counts do not follow from the tallies, so they carry error"
            if np.abs(moves).sum() > MOST_EVENTS_A_HEAD * sum(run[:-1].sum() for run in counts):
                return "the tallies cover intervals in which the rates change too much"
        return "the tallies span several of the model's steps" if data.skips_steps else None

    def _terms(
        self, conditions: np.ndarray, steps: pd.DataFrame, clusters: np.ndarray
    ) -> list[Term]:
        """`conditions` has a column for each state, and then for each of the inputs."""
        states = len(self.data.states)
        columns = {
            "counts": list(conditions.T[:states]),
            "inputs": dict(zip(self._inputs, conditions.T[states:], strict=True)),
            "exposure": steps["exposure"].to_numpy(),
            "tallies": {
                name: steps[name].to_numpy(float) for name in tallied_changes(self.equations)
            },
        }
        parts = [slice(at, at + ROWS_A_TERM) for at in range(0, len(steps), ROWS_A_TERM)]
        return [
            Term(
                pointwise,
                self.equations,
                (*self.equations.flat_names, TURNOVER),
                jax.tree.map(lambda column, part=part: column[part], columns),
                clusters[part],
                scalar=False,
                least_length=ROWS_A_TERM,
            )
            for part in parts
        ]

    @property
    def _inputs(self) -> list[str]:
        return [
            name for name in self.equations.inputs if name in (TIME, *self.data.runs[0].covariates)
        ]

    def parts(self, guess: Mapping[str, float]) -> Parts:
        data, names = self.data, list(tallied_changes(self.equations))
        conditions = np.concatenate(
            [
                np.column_stack(
                    [run.counts, *(run.covariates.get(name, run.time) for name in self._inputs)]
                )[:-1]
                for run in data.runs
            ]
        )
        usable = (conditions[:, : len(data.states)] > 0).all(axis=1)
        exposure = np.concatenate([np.diff(run.time) for run in data.runs])
        steps = pd.DataFrame(
            {name: self._tallies(name) for name in names} | {"exposure": exposure}
        )[usable]
        conditions, seen = conditions[usable], steps[names].to_numpy(float)
        clusters = np.concatenate([labels[1:] for labels in data.clusters])[usable]
        constant = (xlogy(seen, steps[["exposure"]].to_numpy()) - gammaln(seen + 1)).sum()

        # Steps under the same conditions have the same rates, so they merge into one row.
        merged = steps.groupby(list(conditions.T)).sum()
        first, *rest = self._terms(
            merged.index.to_frame().to_numpy(float), merged, np.arange(len(merged))
        )
        first = replace(
            first, constant=constant, detail=lambda: self._terms(conditions, steps, clusters)
        )
        terms = [first, *(replace(term, detail=list) for term in rest)]

        prey = data.species[0]
        deaths = (
            steps[f"{prey}_deaths"].sum()
            if {f"{prey}_births", f"{prey}_deaths"} <= set(names)
            else 0
        )
        prey_time = conditions[:, data.states.index(prey)] @ steps["exposure"].to_numpy()
        turnover = Unknown(TURNOVER, "nonnegative", (deaths or 1) / prey_time / 4, optional=True)
        # Closures are fitted to the deaths as they are.
        unused = {} if deaths and not self.equations.closure_error else {TURNOVER: 0.0}
        return Parts(terms, [turnover], unused, seen.size)

    def simplified(self, optimum: Optimum) -> Optimum:
        objective = optimum.objective
        if TURNOVER in objective.fixed:
            return optimum
        simpler = objective.fixing({TURNOVER: 0.0})
        axis = np.array([unknown.name == TURNOVER for unknown in objective.free], float)
        allowed = 2 * Uncertainty(optimum).critical_root(axis) ** 2
        found = minimise(simpler, simpler.point(optimum.values, inside=0.05), ROUGHLY)
        return (
            polish(simpler, found.point) if 2 * (found.value - optimum.value) < allowed else optimum
        )

    def notes(self, values: Mapping[str, float]) -> list[str]:
        note = f"Prey also die at a rate, {TURNOVER}, that further births make up for."
        return [note] if values[TURNOVER] else []

    def noise_levels(self, values: Mapping[str, Any], role: str) -> list[Any]:
        """Tallied events are those of single animals."""
        return [float(role in ("start", "demographic"))] * len(self.data.states)


METHOD = Events
