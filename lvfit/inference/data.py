"""The usable part of each run of a series, and an account of what was left out."""

import inspect
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError
from lvfit.core.text import counted
from lvfit.equations.model import Equations
from lvfit.series import schema
from lvfit.series.periods import Swing, swing_of
from lvfit.series.runs import each_run
from lvfit.series.summary import coexisting
from lvfit.series.tables.reshape import variable_name

ENOUGH_RUNS = 8
BLOCKS = 20


@dataclass(frozen=True)
class Run:
    """`counts` has a column for each state of the equations, NaN where it was not observed."""

    label: Any
    time: np.ndarray
    counts: np.ndarray
    tallies: dict[str, np.ndarray] = field(default_factory=dict)
    covariates: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # Each holds until the next row.

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Run":
        tallies, covariates = (
            {name: values[rows] for name, values in group.items()}
            for group in (self.tallies, self.covariates)
        )
        return Run(self.label, self.time[rows], self.counts[rows], tallies, covariates)

    def covariate_at(self, name: str, times: np.ndarray) -> np.ndarray:
        """The value that holds at each time. The last row may lack one."""
        last = len(self) - 1 - np.isnan(self.covariates[name][-1])
        return self.covariates[name][(np.searchsorted(self.time, times, "right") - 1).clip(0, last)]

    @property
    def gaps(self) -> np.ndarray:
        """The time since the row before; zero for the first."""
        return np.diff(self.time, prepend=self.time[0])


@dataclass(frozen=True)
class Data:
    runs: Sequence[Run]
    states: tuple[str, ...]
    species: tuple[str, ...]
    notes: Sequence[str] = ()
    source_rows: int = 0  # Of the data that these are a sample of.
    skips_steps: bool = False  # Whether agents took several steps between two rows.

    @cached_property
    def counts(self) -> np.ndarray:
        return np.concatenate([run.counts for run in self.runs])

    @cached_property
    def has_zeros(self) -> bool:
        return bool((self.counts == 0).any())

    @cached_property
    def detection_limits(self) -> np.ndarray:
        """Half the smallest value above zero, for each state."""
        return np.where(self.counts > 0, self.counts, np.inf).min(axis=0).clip(max=1e300) / 2

    @cached_property
    def mean_covariates(self) -> dict[str, float]:
        """Over time."""
        spans = np.concatenate([np.diff(run.time) for run in self.runs])
        return {
            name: float(
                np.average(
                    np.concatenate([run.covariates[name][:-1] for run in self.runs]), weights=spans
                )
            )
            for name in self.runs[0].covariates
        }

    @cached_property
    def observed(self) -> tuple[bool, ...]:
        return tuple(np.isfinite(self.counts).any(axis=0).tolist())

    @property
    def observations(self) -> int:
        return int(np.isfinite(self.counts).sum())

    @cached_property
    def means(self) -> np.ndarray:
        """NaN for a state that was never observed."""
        seen = np.isfinite(self.counts).sum(axis=0)
        return np.nansum(self.counts, axis=0) / np.where(seen, seen, np.nan)

    @cached_property
    def spacing(self) -> float:
        """The usual time between counts."""
        times = (run.time[np.isfinite(run.counts).any(axis=1)] for run in self.runs)
        return float(np.median(np.concatenate(list(map(np.diff, times)))))

    @cached_property
    def _swings(self) -> list[Swing]:
        """The clearest of each of the longest runs."""
        return [
            max(
                (swing_of(run.time, counts) for counts in self.of_species(run).T),
                key=lambda swing: (swing.is_clear, swing.cycles > 0),
            )
            for run in sorted(self.runs, key=len)[-20:]
        ]

    @cached_property
    def period(self) -> float:
        """A time scale for the fit: the median period that the longest runs suggest, or NaN."""
        periods = [swing.period for swing in self._swings]
        return float(np.nanmedian(periods)) if np.isfinite(periods).any() else np.nan

    @property
    def clear_period(self) -> float:
        """NaN unless a run shows its cycle beyond doubt."""
        periods = [swing.period for swing in self._swings if swing.is_clear]
        return float(np.median(periods)) if periods else np.nan

    @cached_property
    def frequency(self) -> float:
        """The angular frequency of the cycles, or of a slow swing if none shows."""
        span = max(run.time[-1] - run.time[0] for run in self.runs)
        return 2 * np.pi / (self.period if np.isfinite(self.period) else span)

    def of_species(self, run: Run) -> np.ndarray:
        return run.counts[:, [self.states.index(name) for name in self.species]]

    @cached_property
    def clusters(self) -> list[np.ndarray]:
        """For each run's rows: the run itself if there are enough, and otherwise blocks of time."""
        lengths = np.array([len(run) for run in self.runs])
        enough = lengths.sum() ** 2 / (lengths @ lengths) >= ENOUGH_RUNS
        size = lengths.max() if enough else max(3, lengths.sum() // BLOCKS)
        return [
            index * BLOCKS * 2 + np.arange(length) * max(1, length // size) // length
            for index, length in enumerate(lengths)
        ]

    def _sample(self, runs: Sequence[Run]) -> "Data":
        return Data(
            runs, self.states, self.species, source_rows=self.source_rows or len(self.counts)
        )

    def thinned(self, every: int) -> "Data":
        """Counts alone, from every nth row that has any."""
        runs = []
        for run in (run for run in self.runs if len(run) > every):
            is_kept = np.arange(len(run)) % every == 0
            # The rows between must stay where they carry covariates.
            blanked = replace(
                run, counts=np.where(is_kept[:, None], run.counts, np.nan), tallies={}
            )
            runs.append(blanked if run.covariates else blanked[is_kept])
        return self._sample(runs)

    def head(self, rows: int) -> "Data":
        """About the first `rows` rows."""
        before = np.cumsum([0, *map(len, self.runs)])
        runs = [
            run[: rows - at] for run, at in zip(self.runs, before, strict=False) if at < rows - 1
        ]
        return self._sample(runs)


def _differences(series: xr.Dataset, covariates: Collection[str]) -> dict[str, list[Any]]:
    """The settings in which the runs differ, and that the equations do not allow for."""
    axes = series[schema.species_of(series)[0]].dims[:-2]
    differing = schema.settings(series)
    differing |= {
        str(axis): series[axis].values.tolist() for axis in axes if series.sizes[axis] > 1
    }
    return {name: values for name, values in differing.items() if name not in covariates}


def _refuse_mixed_settings(differing: dict[str, list[Any]]) -> None:
    for name, values in differing.items():
        raise InputError(
            f"the runs were made with different {name} ({', '.join(map(str, values[:8]))}); choose "
            f"one with `where={{{name!r}: {values[0]!r}}}`, or fit them as one with `pool=True`"
        )


def _usable(run: Run, places: list[int], left_out: Counter[str]) -> Run:
    def cut(run: Run, rows: slice, reason: str) -> Run:
        if len(run[rows]) < len(run):
            left_out[reason] += len(run) - len(run[rows])
        return run[rows]

    refused = run.tallies.get("refused_births", np.zeros(0)) > 0
    if refused.any():
        run = cut(run, slice(int(refused.argmax())), "from where a population cap first bound")
    species = list(run.counts.T[places])
    end = coexisting(*species)
    run = cut(run, slice(end + 1), "after a species was zero for good")
    arrivals = [0]
    for values in species:
        zeros, positive = np.flatnonzero(values == 0), np.flatnonzero(values > 0)
        if len(zeros) and len(positive) and zeros[0] < positive[0]:
            arrivals.append(positive[0])
    return cut(run, slice(max(arrivals), None), "before every species had appeared")


def _covariate_columns(equations: type[Equations], series: xr.Dataset) -> dict[str, str]:
    """The series' name for each covariate. One with a default need not be there."""
    present, found = list(map(str, series.variables)), {}
    for name in equations.covariates:
        matches = [column for column in present if variable_name(column) == variable_name(name)]
        if matches:
            found[name] = name if name in matches else matches[0]
            if series[found[name]].dtype.kind not in "iufb":
                raise InputError(f"the covariate {name} must hold numbers")
        elif equations.inputs[name] is inspect.Parameter.empty:
            raise InputError(
                f"{equations.name} depends on {name}, but the series has no such column of numbers "
                f"that varies; it has {', '.join(present)}"
            )
    return found


def _with_sound_covariates(run: Run) -> Run:
    for name, values in run.covariates.items():
        if (faulty := ~np.isfinite(values[:-1])).any():
            raise InputError(
                f"{name} is missing at time {run.time[faulty.argmax()]:g} of run {run.label!r}; "
                "fill it in, since a covariate holds from its row until the next"
            )
    return run


def prepare(
    equations: type[Equations],
    series: xr.Dataset,
    tallies: Sequence[str],
    pool: bool,
    drop_zeros: bool,
) -> Data:
    """Keep each run from when every species is present up to an extinction or a cap."""
    states, species, notes = equations.states, equations.species, schema.notes(series)
    sources = _covariate_columns(equations, series)
    differing = _differences(series, sources.values())
    if not pool:
        _refuse_mixed_settings(differing)
    elif differing:
        notes.append(f"Pooled runs that differ in {', '.join(differing)}, as asked.")
    tallies = [*tallies, "refused_births", *(f"{name}_adjusted" for name in species)]
    left_out: Counter[str] = Counter()
    runs, zeros, empty_rows = [], 0, 0
    counted_states = series[[name for name in states if name in series]].to_dataarray().notnull()
    is_nobodys = ~counted_states.any(
        [d for d in counted_states.dims if d not in series["time"].dims]
    ).values
    for label, time, columns in each_run(series, [*states, *tallies, *sources.values()]):
        counts = np.stack([columns.get(name, time * np.nan) for name in states], axis=1).astype(
            float
        )
        if (counts < 0).any():
            raise InputError(f"{states[np.argwhere(counts < 0)[0, -1]]} has negative values")
        if drop_zeros:
            zeros += int((counts == 0).sum())
            counts[counts == 0] = np.nan
        covariates = {name: columns[column].astype(float) for name, column in sources.items()}
        run = Run(label, time, counts, {n: columns[n] for n in tallies if n in columns}, covariates)
        filled = np.isfinite(counts).any(axis=1)
        has_begun, is_before_last = (
            np.maximum.accumulate(filled),
            np.maximum.accumulate(filled[::-1])[::-1],
        )
        for values in run.tallies.values():
            filled |= np.isfinite(values) & has_begun
        for values in covariates.values():
            filled |= (
                np.isfinite(values) & has_begun & is_before_last & (values != np.roll(values, 1))
            )
        run = _usable(run[filled], [states.index(name) for name in species], left_out)
        if len(run) < 2:
            left_out["in runs with fewer than two usable times"] += len(run)
            continue
        runs.append(_with_sound_covariates(run))
        empty = ~filled & (run.time[0] < time) & (time < run.time[-1])
        # On a grid of runs that keep their own times, a row is empty because it is another run's.
        shares_times = schema.ROW in series.dims or empty.sum() < len(run) / 2
        empty_rows += int((empty if shares_times else empty & is_nobodys).sum())
    reasons = [f"{counted(rows, 'row')} {reason}" for reason, rows in left_out.items() if rows]
    if not runs:
        detail = f" (left out: {'; '.join(reasons)})" if reasons else ""
        raise InputError(f"too few rows: no run has two times with every species present{detail}")
    skips_steps = "step" in series.coords and bool((np.diff(series["step"]) > 1).any())
    data = Data(runs, states, species, skips_steps=skips_steps)
    gaps = int(np.isnan(data.counts[:, list(data.observed)]).sum()) + empty_rows * sum(
        data.observed
    )
    unseen = [name for name, seen in zip(states, data.observed, strict=True) if not seen]
    notes += [f"Treated {counted(zeros, 'zero')} as missing, as asked."] * bool(zeros)
    notes += [f"Left out {reason}." for reason in reasons]
    notes += [f"Skipped {counted(gaps, 'missing value')}."] * bool(gaps)
    notes += [f"Not observed, and so inferred: {', '.join(unseen)}."] * bool(unseen)
    return replace(data, notes=notes)
