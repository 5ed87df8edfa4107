"""The `events` likelihood: each step's tallies are Poisson, at the rates of that step's counts.

It assumes exact counts, and steps so short that the rates hardly change within one.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import gammaln

from lvfit.core.kernels import Kernel, in_batches, once
from lvfit.equations.dynamics import TIME, Event, add_up
from lvfit.equations.extensions.departures import Flexible
from lvfit.equations.extensions.removals import by_state, removal_of
from lvfit.equations.model import Equations
from lvfit.inference.likelihoods import serial
from lvfit.inference.likelihoods.kalman import role_holders
from lvfit.inference.likelihoods.method import Method, Parts
from lvfit.inference.likelihoods.tallies import tallied_changes, with_turnover
from lvfit.inference.optimise.search import Optimum, descend, polish
from lvfit.inference.optimise.terms import Settings, Term
from lvfit.inference.optimise.unknowns import Unknown
from lvfit.inference.uncertainty.profile import Uncertainty

TURNOVER = "turnover"
MOST_EVENTS_A_HEAD = 0.15  # Births and deaths in a step.
ROWS_A_TERM = 4096
BINS_AN_SD = 12  # Of a log count. The information lost within bins is 1 part in 12**3.
MEMORY = 1 / 16  # Of a cycle: how long noise may go on affecting events.


def _rates(equations: type[Equations], values: Any, counts: Any, inputs: Any) -> dict[str, Event]:
    model = equations.from_vector(values).with_inputs(**inputs)
    return with_turnover(model, values[len(equations.flat_names)], model.state_from(counts, inputs))


def pointwise(equations: type[Equations], values: Any, columns: Any, settings: Settings) -> Array:
    def of_step(step: dict[str, Any]) -> Array:
        events, parts = _rates(equations, values, step["counts"], step["covariates"]), []
        for name, seen in step["tallies"].items():
            rate = events[name].rate
            if (shift := settings.get(f"shift of {name}")) is not None:
                moved = [jnp.maximum(n + shift[i], n / 2) for i, n in enumerate(step["counts"])]
                rate = _rates(equations, values, moved, step["covariates"])[name].rate
            parts.append(
                seen * jnp.log(jnp.where(seen > 0, rate, 1.0))
                - events[name].rate * step["exposure"]
            )
        return add_up(parts)

    return jax.vmap(of_step)(columns)  # So that rates need only be written for one state.


@once
def _rates_kernel(equations: type[Equations], inputs: tuple[str, ...]) -> Kernel:
    def of_step(values: Array, row: Array) -> dict[str, Array]:
        given = dict(zip(inputs, row[len(equations.states) :], strict=True))
        events = _rates(equations, values, list(row[: len(equations.states)]), given)
        return {name: jnp.asarray(one.rate, float) for name, one in events.items()}

    return Kernel(jax.vmap(of_step, (None, 0)), x64=True)


def rates_at(
    equations: type[Equations], vector: np.ndarray, rows: np.ndarray, inputs: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """Of each tally. `vector` ends with the turnover, and `rows` have the states and `inputs`."""
    kernel = _rates_kernel(equations, inputs)
    return in_batches(lambda some, _: kernel(vector, some), rows, ROWS_A_TERM)


class Steps(NamedTuple):
    """Those with every state above zero. `conditions` has the states, and then the inputs."""

    conditions: np.ndarray
    tallies: pd.DataFrame  # With their exposure.
    clusters: np.ndarray
    lengths: list[int]  # Of each run.


def _merged(
    conditions: np.ndarray, steps: pd.DataFrame, bins: np.ndarray
) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
    """The mean conditions and total tallies of the steps in each bin, and a label for each."""
    labels = steps.groupby(list(bins.T)).ngroup().to_numpy()
    merged, weights = steps.groupby(labels).sum(), steps["exposure"].to_numpy()
    totals = np.column_stack([np.bincount(labels, weights * column) for column in conditions.T])
    # A mean of equal values must stay exact, since it may be a label's index.
    first = conditions[np.unique(labels, return_index=True)[1]]
    means = totals / merged[["exposure"]].to_numpy()
    return (
        np.where(np.isclose(means, first, 1e-13, 0), first, means),
        merged,
        np.arange(len(merged)),
    )


def _middles(time: np.ndarray) -> np.ndarray:
    """Of the step after each time. Its start would put a season's peak half a step early."""
    return time + np.diff(time, append=time[-1]) / 2


class Events(Method):
    name = "events"
    preference = 2

    @property
    def tallied(self) -> Collection[str]:
        return tallied_changes(self.equations)

    def _tallies(self, name: str) -> np.ndarray:
        return np.concatenate([run.tallies[name][1:] for run in self.data.runs])

    def obstacle(self) -> str | None:
        data, changes = self.data, tallied_changes(self.equations)
        if data.counting.derived:
            return "the counts are not the states themselves"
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
            seen = np.concatenate(list(map(np.diff, counts)))
            seen -= tallies.get(f"{species}_adjusted", 0)
            if removal_of(species) in data.runs[0].covariates:
                seen += np.concatenate([r.covariates[removal_of(species)][:-1] for r in data.runs])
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
            "covariates": dict(zip(self._inputs, conditions.T[states:], strict=True)),
            "exposure": steps["exposure"].to_numpy(),
            "tallies": {
                name: steps[name].to_numpy(float) for name in tallied_changes(self.equations)
            },
        }
        # Flexible rates may get corrections later, and are slow to compile again for them.
        later = tallied_changes(self.equations) if issubclass(self.equations, Flexible) else ()
        shifts = {name: [0.0] * states for name in later} | dict(self.corrections)
        parts = [slice(at, at + ROWS_A_TERM) for at in range(0, len(steps), ROWS_A_TERM)]
        return [
            Term(
                pointwise,
                self.equations,
                (*self.equations.flat_names, TURNOVER),
                jax.tree.map(lambda column, part=part: column[part], columns),
                clusters[part],
                {f"shift of {name}": shift for name, shift in shifts.items()},
                scalar=False,
                least_length=ROWS_A_TERM,
            )
            for part in parts
        ]

    @property
    def _inputs(self) -> list[str]:
        """The time, covariates and auxiliary columns that the rates use and the data have."""
        run = self.data.runs[0]
        inputs = [name for name in self.equations.inputs if name in (TIME, *run.covariates)]
        return inputs + [name for name in self.equations.auxiliary if name in run.tallies]

    @cached_property
    def steps(self) -> Steps:
        data, names = self.data, tallied_changes(self.equations)
        left = [run.counts.copy() for run in data.runs]
        for run, counts in zip(data.runs, left, strict=True):
            for index, removed in by_state(data.states, run.covariates).items():
                counts[:, index] -= removed
        columns = (
            [
                counts,
                *((run.tallies | run.covariates).get(n, _middles(run.time)) for n in self._inputs),
            ]
            for run, counts in zip(data.runs, left, strict=True)
        )
        conditions = np.concatenate([np.column_stack(of_run)[:-1] for of_run in columns])
        by_run = [(counts[:-1] > 0).all(axis=1) for counts in left]
        usable = np.concatenate(by_run)
        exposure = np.concatenate([np.diff(run.time) for run in data.runs])
        tallies = pd.DataFrame({n: self._tallies(n) for n in names} | {"exposure": exposure})
        clusters = np.concatenate([labels[1:] for labels in data.clusters])
        lengths = [int(rows.sum()) for rows in by_run]
        return Steps(conditions[usable], tallies[usable], clusters[usable], lengths)

    def expected(self, values: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Each tally at each of the `steps`."""
        vector = np.array([values[name] for name in (*self.equations.flat_names, TURNOVER)], float)
        rates = rates_at(self.equations, vector, self.steps.conditions, tuple(self._inputs))
        return {name: rate * self.steps.tallies["exposure"].values for name, rate in rates.items()}

    @property
    def _changes(self) -> dict[str, np.ndarray]:
        return {
            name: np.nan_to_num([change.get(state, 0.0) for state in self.data.states])
            for name, change in tallied_changes(self.equations).items()
        }

    def measured_corrections(self, values: Mapping[str, float]) -> dict[str, list[float]]:
        data, steps, changes = self.data, self.steps, self._changes
        seen = {name: steps.tallies[name].to_numpy(float) for name in changes}
        window = max(1, round(MEMORY * 2 * np.pi / data.frequency / data.spacing))
        counts, expected = steps.conditions[:, : len(data.states)], self.expected(values)
        return serial.shifts(
            seen, expected, changes, counts, steps.lengths, window, self.corrections
        )

    def approximated(self) -> Self:
        return (
            replace(self, is_approximate=True) if len(self.data.counts) > 2 * ROWS_A_TERM else self
        )

    def _bins(self, conditions: np.ndarray) -> np.ndarray:
        """Steps under the same conditions have the same rates, so they can merge into one row."""
        if not self.is_approximate:
            return conditions
        logs, inputs = np.split(conditions, [len(self.data.states)], axis=1)
        logs = np.log(logs)
        return np.hstack([np.rint(BINS_AN_SD * logs / (logs.std(axis=0) + 1e-9)), inputs])

    def parts(self, guess: Mapping[str, float]) -> Parts:
        data, names = self.data, list(tallied_changes(self.equations))
        conditions, steps, clusters, _ = self.steps
        seen = steps[names].to_numpy(float)
        log_factorials = gammaln(seen[(seen != 0) & (seen != 1)] + 1).sum()
        constant = seen.sum(axis=1) @ np.log(steps["exposure"].to_numpy()) - log_factorials

        first, *rest = self._terms(*_merged(conditions, steps, self._bins(conditions)))
        detail = cache(partial(self._terms, conditions, steps, clusters))
        first = replace(first, constant=constant, detail=detail)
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
        found = descend(simpler, simpler.point(optimum.values))
        return (
            polish(simpler, found.point) if 2 * (found.value - optimum.value) < allowed else optimum
        )

    def notes(self, values: Mapping[str, float]) -> list[str]:
        note = f"Prey also die at a rate, {TURNOVER}, that further births make up for."
        return [note] if values[TURNOVER] else []

    def noise_levels(self, values: Mapping[str, Any], role: str) -> list[Any]:
        """Tallied events are those of single animals, though regular ones add less noise."""
        if role == "demographic" and self.corrections:
            totals = self.steps.tallies.sum().to_dict()
            return serial.noise_multipliers(totals, self._changes, self.corrections).tolist()
        return [float(role in ("start", "demographic"))] * len(role_holders(self.equations)[role])


METHOD = Events
