"""An ensemble of agent runs, as a series."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from lvfit.agents.ensemble import Ensemble
from lvfit.agents.hardware import breadth, hardware
from lvfit.agents.interventions import Schedule
from lvfit.agents.model import AgentModel
from lvfit.agents.stepping import Record
from lvfit.core.derivatives import refuse_tracers
from lvfit.core.errors import InputError, choose, valid_seed, whole
from lvfit.core.machine import cores, in_threads, require_memory, returnable_zeros
from lvfit.core.progress import progress
from lvfit.series import schema

MOST_STEPS = 10**9
MOST_RUNS = 10**8


def as_model(model: Any) -> AgentModel:
    """An agent model from an instance or a class."""
    if isinstance(model, type) and issubclass(model, AgentModel):
        return model()
    if not isinstance(model, AgentModel):
        raise InputError(f"expected an agent model, such as lvfit.Steppe(), not {model!r}")
    refuse_tracers("an ensemble", "rollout", model)
    return model


def as_prey_and_predator(model: Any, job: str) -> AgentModel:
    """For a job that is defined only for the classical pair."""
    model = as_model(model)
    if model.species != schema.SPECIES:
        raise InputError(
            f"{job} needs the species prey and predator, and {model.name} has "
            f"{', '.join(model.species)}; use simulate, fit and onset instead"
        )
    return model


def _one_for_each_run(model: AgentModel, per_run: Mapping[str, Any], runs: int) -> list[AgentModel]:
    for name, values in per_run.items():
        declared = model.declared[choose(f"parameter of {model.name}", name, model.declared)]
        if declared.shapes or declared.shape:
            raise InputError(
                f"{name} is an array or sets the size of one, so it cannot differ by run"
            )
        if np.shape(values) != (runs,):
            raise InputError(f"per_run needs one value of {name} for each of the {runs:,} runs")
    rows = zip(*(np.asarray(values, object).tolist() for values in per_run.values()), strict=True)
    return [model.replace(**dict(zip(per_run, row, strict=True))) for row in rows]


class _Columns:
    """Collects records: states at every `every`th step, tallies summed up to each."""

    def __init__(self, runs: int, steps: int, every: int, species: Sequence[str]) -> None:
        self._species = species
        self.recorded = np.append(np.arange(0, steps, every), steps)
        self.states: dict[str, np.ndarray] = {}
        self.tallies: dict[str, np.ndarray] = {}
        self.extinction = np.full(runs, np.nan)
        self._lock = threading.Lock()

    def _column(self, group: dict[str, np.ndarray], name: str, like: np.ndarray) -> np.ndarray:
        with self._lock:
            if name not in group:
                dtype = np.int64 if like.dtype.kind == "i" else np.float64
                group[name] = returnable_zeros((len(self.extinction), len(self.recorded)), dtype)
        return group[name]

    def add(self, rows: slice, done: int, record: Record) -> None:
        gone = np.any([record.states[name] == 0 for name in self._species], axis=0)
        steps = np.arange(done - gone.shape[1], done) + 1
        first_gone = np.where(gone.any(axis=1), steps[gone.argmax(axis=1)], np.nan)
        self.extinction[rows] = np.fmin(self.extinction[rows], first_gone)

        intervals = np.searchsorted(self.recorded, steps)
        closes = self.recorded[intervals] == steps
        first, opens = intervals[0], np.flatnonzero(np.diff(intervals, prepend=-1))
        every_step = closes.all()
        for name, values in record.states.items():
            kept = values if every_step else values[:, closes]
            self._column(self.states, name, values)[rows, first : first + kept.shape[1]] = kept
        for name, values in record.tallies.items():
            column = self._column(self.tallies, name, values)
            sums = values if every_step else np.add.reduceat(values, opens, 1, column.dtype)
            column[rows, first : first + len(opens)] += sums


def simulate(
    model: AgentModel | type[AgentModel],
    steps: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    *,
    every: int = 1,
    first_run: int = 0,
    per_run: Mapping[str, ArrayLike] | None = None,
    interventions: Sequence[Any] = (),
    device: str = "auto",
    form: str | None = None,
    workers: int | None = None,
    buffer: int | None = None,
) -> xr.Dataset:
    """Run an agent model `runs` times, and return the counts and tallies as a series.

    A run depends only on the model, the seed and its number, which counts from `first_run`.
    `every` records each nth step and the last, with tallies summed in between. `steps` defaults
    to the length that suits the model. `per_run` gives parameters a value for each run, and so
    sets `runs`, which is otherwise 1.

    `device` ("auto", "cpu" or "gpu") decides the engine's `form` ("loop" or "array") unless that
    is given. `workers` is the number of threads, by default one a core. `buffer` is the number
    of animals to make room for at first. Neither of those two changes the result.
    """
    refuse_tracers("simulate", "rollout", seed, first_run, per_run)
    model, seed, per_run = as_model(model), valid_seed(seed), dict(per_run or {})
    runs = max(map(np.size, per_run.values()), default=1) if runs is None else runs
    steps = whole("steps", model.study_steps if steps is None else steps, 1, MOST_STEPS)
    runs, every = whole("runs", runs, 1, MOST_RUNS), whole("every", every, 1, MOST_STEPS)
    first_run = whole("first_run", first_run, 0, 2**32 - runs)
    buffer = None if buffer is None else whole("buffer", buffer, 1, 10**8)
    threads = cores() if workers is None else whole("workers", workers, 1, 4096)
    require_memory(
        8 * 14 * runs * (steps // every + 2),
        f"{runs:,} runs of {steps:,} steps",
        "record fewer steps with `every`, or use fewer runs",
    )
    machine, schedule = (
        hardware(device, form, runs * breadth(model)),
        Schedule(interventions, runs, model.species),
    )
    numbers = first_run + np.arange(runs)
    models = _one_for_each_run(model, per_run, runs) or [model]
    ensemble = Ensemble(models, seed, numbers, machine, schedule, buffer)
    columns, stopped = _Columns(runs, steps, every, model.species), threading.Event()

    if machine.form == "array":
        # Two batches a device, so that it computes one while the host files the other.
        threads = 2 * len(machine.devices)
        size = min(ensemble.group_size, -(-runs // len(machine.devices)))
    else:
        threads = ensemble.threads_that_fit(threads)
        lanes = max(threads, len(machine.devices))
        rounds = -(-runs // (ensemble.group_size * lanes))
        size = -(-runs // (rounds * lanes))

    def work(start: int) -> None:
        rows = np.arange(start, min(start + size, runs))
        on = machine.devices[start // size % len(machine.devices)]
        for part, done, _, record in ensemble.unfold(rows, [steps], on):
            if stopped.is_set():
                return
            columns.add(slice(part[0], part[-1] + 1), done, record)
            advance(record.states[model.species[0]].size)

    with progress(f"simulating {model.name}", runs * (steps + 1)) as advance:
        try:
            in_threads(work, range(0, runs, size), threads)
        finally:
            stopped.set()

    shared = {
        name: value
        for name, value in models[0].parameters.items()
        if name not in per_run and all(np.array_equal(getattr(one, name), value) for one in models)
    }
    series = schema.from_runs(
        numbers,
        columns.recorded,
        model.step_length,
        columns.states,
        columns.tallies,
        columns.extinction,
        {
            "model": model.name,
            "species": list(model.species),
            "parameters": shared,
            "seed": seed,
            "time_unit": model.time_unit,
            "device": machine.description,
            "form": machine.form,
            "has_traits": int(ensemble.has_traits),
            "interventions": schedule.interventions,
        },
    )
    for name in per_run:
        values = [getattr(one, name) for one in models]
        series.coords[schema.axis_name(name, series.variables)] = ("run", values, {"setting": name})
    return series
