"""Whether a world stays as it was while its threshold was measured."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from lvfit.agents.driver.census import census_arrays
from lvfit.agents.model import AgentModel
from lvfit.agents.variants import in_blocks
from lvfit.assays.pilot import is_coexisting
from lvfit.assays.runner import Runner
from lvfit.core.errors import ComputationError, InputError
from lvfit.core.estimates import Threshold
from lvfit.core.text import number
from lvfit.series import schema

# The long run's length, as multiples of a study's runs.
LONGEST = 32
SHORTEST = 8
TESTABLE = 2  # What must be left of it, where a species dies out.
MOST_WORK = {True: 1.5e8, False: 3e9}  # Animal-steps, for models with and without traits.
REPEATS = 8  # Runs that confirm a change, or replace a long run in which a species dies out.
FIRST_RUN = 3 * 10**9
WARM_UP = 0.25  # The share of a study's run in which a world may still forget its start.
BATCHES = 8
FALSE_ALARMS = 0.01  # The tests' joint level: over the single numbers, and within each array.
# A change counts only beyond these shares of the column's own sd, and of its largest value.
LEAST_IN_SDS = 0.5
LEAST_SHARE = 0.01

Found = TypeVar("Found", bound=Threshold)


def unsupported(found: Found, reason: str) -> Found:
    """In place of `found`, unless that already is so for another reason."""
    if found.status == "unsupported":
        return found
    return replace(
        found, estimate=None, lower=None, upper=None, status="unsupported", reason=reason
    )


@dataclass(frozen=True)
class Drift:
    """`changes` has the early and the late mean of each column that has not settled.

    `run` is the long run while all its species last, in `area` times the given world's.
    `untested` says why there was no test.
    An array that has not settled is there as the block that changed most, with a `long_name`.
    """

    changes: dict[str, tuple[float, float]] = field(default_factory=dict)
    run: xr.Dataset | None = None
    untested: str = ""
    area: int = 1

    def withdrawn(self, found: Found) -> Found:
        """In place of `found`, which was measured before the world had changed."""
        reason = f"the world has not settled: {self}. At its start the result was {found.brief}"
        return unsupported(found, reason)

    def __str__(self) -> str:
        if self.run is None:
            return f"drift was not tested, since {self.untested}"
        described = ", ".join(
            f"{self.run[name].attrs.get('long_name', name)} went from {number(early, 3)} to "
            f"{number(late, 3)}"
            for name, (early, late) in self.changes.items()
        )
        steps = self.run.sizes["time"] - 1
        where = f" in {self.area} times the area" * (self.area > 1)
        return f"over {steps:,} steps{where}, {described or 'nothing drifted'}"


def _is_large(window: np.ndarray, reference: np.ndarray, least: float) -> bool:
    by_swings = LEAST_IN_SDS * max(window.std(), reference.std())
    return bool(abs(window.mean() - reference.mean()) > max(by_swings, least))


def _is_significant(windows: np.ndarray, reference: np.ndarray, level: float) -> bool:
    """A t test of the mean of `windows`, a row for each run, against a stretch's batch means."""
    means = np.array([batch.mean() for batch in np.array_split(reference, BATCHES)])
    order = np.arange(BATCHES)
    # About a line, or a steady trend would pass for noise.
    residuals = means - np.polyval(np.polyfit(order, means, 1), order)
    variance = residuals.var(ddof=2)
    freedom = BATCHES - 2
    if len(windows) > 1:
        of_windows = windows.mean(axis=1).var(ddof=1) / len(windows)
        freedom = min(freedom, len(windows) - 1)
    else:
        of_windows = variance * max(1, len(reference) / BATCHES / windows.size)
    by_chance = stdtrit(freedom, 1 - level / 2) * np.sqrt(of_windows + variance / BATCHES)
    return bool(abs(windows.mean() - means.mean()) > by_chance)


def _values(runs: xr.Dataset, name: str) -> np.ndarray:
    """A row for each run. A mean over no animals is NaN, so the last known value stands in."""
    rows = pd.DataFrame(np.atleast_2d(runs[name].values), dtype=float)
    return rows.where(np.isfinite(rows)).ffill(axis=1).bfill(axis=1).fillna(0).to_numpy()


def drifting_columns(
    run: xr.Dataset, span: int, repeats: Callable[[], xr.Dataset]
) -> dict[str, tuple[float, float]]:
    """The early and the late mean of each column of one long `run` that has not settled.

    `span` is the number of steps, from the start, on which the threshold rests. `repeats` gives
    other runs of that length, and is called only if a change from the start needs confirming.
    """
    species = schema.species_of(run)
    events = {*schema.tallies_of(species), "refused_births"}
    names = [str(name) for name in run if run[name].dims == ("time",) and name not in events]
    level = FALSE_ALARMS / (2 * len(names))
    start = int(WARM_UP * span)
    middle = run.sizes["time"] // 2
    changes = {}
    # A change may be over by the second half, or begin in it, so each end meets the other half.
    for name in names:
        values = _values(run, name)[0]
        least = LEAST_SHARE * np.abs(values).max()
        first_half = values[start:middle]
        last = values[start - span :]
        if _is_large(last, first_half, least) and _is_significant(last[None], first_half, level):
            changes[name] = (float(first_half.mean()), float(last.mean()))
        second_half = values[middle:]
        first = values[None, start:span]
        if not _is_large(first, second_half, least):
            continue
        if repeats().sizes["run"] >= REPEATS / 2:
            first = _values(repeats(), name)[:, start:span]
        if _is_large(first, second_half, least) and _is_significant(first, second_half, level):
            changes[name] = (float(first.mean()), float(second_half.mean()))
    return changes


def _drift_in(
    run: xr.Dataset, span: int, repeats: Callable[[], xr.Dataset], arrays: Iterable[str]
) -> Drift:
    """Arrays are tested apart, so that their many blocks take no power from the other tests."""
    blocks = {name: [one for one in run if str(one).startswith(f"{name}[")] for name in arrays}
    shown = run.drop_vars([title for titles in blocks.values() for title in titles])
    changes = drifting_columns(shown, span, repeats)
    for name, titles in blocks.items():
        found = drifting_columns(run[titles], span, repeats)
        sizes = {title: abs(late - early) for title, (early, late) in found.items()}
        title = max(sizes, key=sizes.__getitem__, default=None)
        # A histogram's thin tail may change a great deal by its own measure.
        if title and sizes[title] > LEAST_SHARE * abs(run[titles].to_dataarray()).max():
            changes[name] = found[title]
            shown[name] = run[title].assign_attrs(long_name=title)
    return Drift(changes, shown)


def _rows_alive(runs: xr.Dataset) -> np.ndarray:
    """For each run, the number of rows in which all species last."""
    return np.logical_and.accumulate(is_coexisting(runs), axis=1).sum(axis=1)


def _longest_run(world: AgentModel, runner: Runner, steps: int, runs: int) -> xr.Dataset:
    """The run in which all species last longest, up to that time."""
    series = runner.free(world, steps, runs, FIRST_RUN)
    rows = _rows_alive(series)
    return series.isel(run=rows.argmax(), time=slice(rows.max()))


def _survivors(world: AgentModel, runner: Runner, steps: int) -> xr.Dataset:
    """Of some other runs, those in which all species last."""
    series = runner.free(world, steps, REPEATS, FIRST_RUN + REPEATS)
    return series.isel(run=_rows_alive(series) > steps)


def _long_run(
    model: AgentModel, runner: Runner, span: int, side: int, affordable: float
) -> tuple[AgentModel, xr.Dataset]:
    """In the given world if its species last, and otherwise in a wider one or another run.

    `affordable` is the number of steps in the given world.
    """

    def steps(area: int) -> int:
        return int(np.clip(affordable / area, SHORTEST * span, LONGEST * span))

    run = _longest_run(model, runner, steps(1), 1)
    if run.sizes["time"] > SHORTEST * span:
        return model, run
    if side > 1 and (wider := model.enlarged(side)):
        world, other = wider, _longest_run(wider, runner, steps(side**2), 1)
    else:
        world, other = model, _longest_run(model, runner, SHORTEST * span, REPEATS)
    return (world, other) if other.sizes["time"] > run.sizes["time"] else (model, run)


def drift_of(
    model: AgentModel, series: xr.Dataset, side: int, runner: Runner, is_brief: bool = False
) -> Drift:
    """Follow one long run of `model`, and test each count and census column for drift.

    `series` holds some free runs. `side` is how many times as wide a world may be made, so
    that its species last. If `is_brief`, the run has the least length.
    """
    span = runner.span(model) if model.has_cheap_runs else series.sizes["time"] - 1
    span = max(span, 2 * BATCHES)
    animals = sum(float(series[name].mean()) for name in model.species)
    affordable = MOST_WORK[bool(series.attrs["has_traits"])] / max(animals, 1)
    if is_brief or not model.has_cheap_runs:
        affordable = 0
    try:
        arrays = census_arrays(model, model.is_traceable)
        given = in_blocks(model) if arrays else model
        world, run = _long_run(given, runner, span, side, affordable)
        if run.sizes["time"] <= TESTABLE * span:
            return Drift(untested=f"no long run kept both species for {TESTABLE * span:,} steps")
        repeats = cache(partial(_survivors, world, runner, span))
        return replace(_drift_in(run, span, repeats, arrays), area=1 if world is given else side**2)
    except (ComputationError, InputError) as error:
        return Drift(untested=f"a long run failed: {error}")
