"""The usable part of each run of a series, and an account of what was left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError
from lvfit.core.text import counted
from lvfit.series import schema
from lvfit.series.periods import swing_of
from lvfit.series.summary import coexisting

ENOUGH_RUNS = 8
BLOCKS = 20


@dataclass(frozen=True)
class Run:
    """`counts` has a column for each state of the equations, NaN where it was not observed."""

    label: Any
    time: np.ndarray
    counts: np.ndarray
    tallies: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Run":
        tallies = {name: values[rows] for name, values in self.tallies.items()}
        return Run(self.label, self.time[rows], self.counts[rows], tallies)

    @property
    def gaps(self) -> np.ndarray:
        """The time since the row before; zero for the first."""
        return np.diff(self.time, prepend=self.time[0])


@dataclass(frozen=True)
class Data:
    runs: Sequence[Run]
    states: tuple[str, ...]
    notes: Sequence[str] = ()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.concatenate([run.counts for run in self.runs])

    @property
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
        return float(np.median(np.concatenate([np.diff(run.time) for run in self.runs])))

    @cached_property
    def period(self) -> float:
        """A time scale for the fit: the median period that the longest runs suggest, or NaN."""
        longest = sorted(self.runs, key=len)[-20:]
        swings = [[swing_of(run.time, counts) for counts in self.species(run).T] for run in longest]
        periods = [
            max(pair, key=lambda swing: (swing.is_clear, swing.cycles > 0)).period
            for pair in swings
        ]
        return float(np.nanmedian(periods)) if np.isfinite(periods).any() else np.nan

    def species(self, run: Run) -> np.ndarray:
        return run.counts[:, [self.states.index(name) for name in schema.SPECIES]]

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

    def thinned(self, every: int) -> "Data":
        """Counts alone, from every nth row that has any."""
        runs = [replace(run[::every], tallies={}) for run in self.runs]
        return Data([run for run in runs if len(run) > 1], self.states)

    def head(self, rows: int) -> "Data":
        """About the first `rows` rows."""
        before = np.cumsum([0, *map(len, self.runs)])
        runs = [
            run[: rows - at] for run, at in zip(self.runs, before, strict=False) if at < rows - 1
        ]
        return Data(runs, self.states)


def _refuse_mixed_settings(series: xr.Dataset) -> None:
    differing = schema.settings(series)
    differing |= {
        str(d): series[d].values.tolist() for d in series["prey"].dims[:-2] if series.sizes[d] > 1
    }
    for name, values in differing.items():
        raise InputError(
            f"the runs were made with different {name} ({', '.join(map(str, values[:8]))}); choose "
            f"one with `where={{{name!r}: {values[0]!r}}}`, or fit them as one with `pool=True`"
        )


def _usable(run: Run, states: tuple[str, ...], left_out: Counter[str]) -> Run:
    def cut(run: Run, rows: slice, reason: str) -> Run:
        if len(run[rows]) < len(run):
            left_out[reason] += len(run) - len(run[rows])
        return run[rows]

    refused = run.tallies.get("refused_births", np.zeros(0)) > 0
    if refused.any():
        run = cut(run, slice(int(refused.argmax())), "from where a population cap first bound")
    species = [run.counts[:, states.index(name)] for name in schema.SPECIES]
    end = coexisting(*species)
    run = cut(run, slice(end + 1), "after a species was zero for good")
    arrivals = [0]
    for values in species:
        zeros, positive = np.flatnonzero(values == 0), np.flatnonzero(values > 0)
        if len(zeros) and len(positive) and zeros[0] < positive[0]:
            arrivals.append(positive[0])
    return cut(run, slice(max(arrivals), None), "before both species had appeared")


def prepare(
    series: xr.Dataset,
    states: tuple[str, ...],
    tallies: Sequence[str],
    pool: bool,
    drop_zeros: bool,
) -> Data:
    """Keep each run from when both species are present up to an extinction or a cap."""
    notes = schema.notes(series)
    if not pool:
        _refuse_mixed_settings(series)
    elif differing := schema.settings(series):
        notes.append(f"Pooled runs that differ in {', '.join(differing)}, as asked.")
    time, shape = series["time"].values.astype(float), series["prey"].shape

    def by_run(name: str) -> np.ndarray:
        values = series[name].broadcast_like(series["prey"]).values if name in series else np.nan
        return np.broadcast_to(values, shape).reshape(-1, len(time))

    counts = np.stack([by_run(name) for name in states], axis=-1).astype(float)
    if (counts < 0).any():
        raise InputError(f"{states[np.argwhere(counts < 0)[0, -1]]} has negative values")
    if drop_zeros and (zeros := counts == 0).any():
        counts[zeros] = np.nan
        notes.append(f"Treated {counted(int(zeros.sum()), 'zero')} as missing, as asked.")
    wanted = [*tallies, "refused_births", "prey_adjusted", "predator_adjusted"]
    columns = {name: by_run(name) for name in wanted if name in series}
    labels = np.resize(series["run"].values, len(counts)).tolist()
    left_out: Counter[str] = Counter()
    has_counts = np.isfinite(counts).any(axis=2)
    runs, empty_rows, is_nobodys = [], 0, ~has_counts.any(axis=0)
    for index, label in enumerate(labels):
        run = Run(label, time, counts[index], {name: v[index] for name, v in columns.items()})
        filled = has_counts[index].copy()
        for values in run.tallies.values():
            filled |= np.isfinite(values) & np.maximum.accumulate(filled)
        run = _usable(run[filled], states, left_out)
        if len(run) > 1:
            runs.append(run)
            empty = ~filled & (run.time[0] < time) & (time < run.time[-1])
            # Where runs keep their own times, a row is empty because it is another run's.
            shares_times = empty.sum() < len(run) / 2
            empty_rows += int((empty if shares_times else empty & is_nobodys).sum())
        else:
            left_out["in runs with fewer than two usable times"] += len(run)
    reasons = [f"{counted(rows, 'row')} {reason}" for reason, rows in left_out.items() if rows]
    if not runs:
        detail = f" (left out: {'; '.join(reasons)})" if reasons else ""
        raise InputError(f"too few rows: no run has two times with both species present{detail}")
    data = Data(runs, states, notes + [f"Left out {reason}." for reason in reasons])
    gaps = int(np.isnan(data.counts[:, list(data.observed)]).sum()) + empty_rows * sum(
        data.observed
    )
    unseen = [name for name, seen in zip(states, data.observed, strict=True) if not seen]
    notes = [f"Skipped {counted(gaps, 'missing value')}."] * bool(gaps)
    notes += [f"Not observed, and so inferred: {', '.join(unseen)}."] * bool(unseen)
    return replace(data, notes=[*data.notes, *notes])
