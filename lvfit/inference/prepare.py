"""The usable part of each run of a series, and an account of what was left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError
from lvfit.core.text import counted
from lvfit.equations.drivers import Driven
from lvfit.equations.model import Equations
from lvfit.equations.removals import is_removal, removal_of
from lvfit.inference import inputs
from lvfit.inference.data import Data
from lvfit.inference.options import Options
from lvfit.inference.runs import KILL_RATE, Run
from lvfit.series import schema
from lvfit.series.runs import each_run
from lvfit.series.summary import coexisting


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


def _held(equations: type[Equations], runs: Sequence[Run], options: Options) -> dict[str, float]:
    """A driver's reference or first label, and any other covariate's mean over time."""
    spans = np.concatenate([np.diff(run.time) for run in runs])
    found = {
        name: float(
            np.average(np.concatenate([r.covariates[name][:-1] for r in runs]), weights=spans)
        )
        for name in runs[0].covariates
        if not is_removal(name)
    }
    if issubclass(equations, Driven):
        found |= dict.fromkeys(equations.labels, 0.0)
        found |= {column: options.fix[name] for column, name in equations.references().items()}
    return found


def prepare(
    equations: type[Equations], series: xr.Dataset, tallies: Sequence[str], options: Options
) -> Data:
    """Keep each run from when every species is present up to an extinction or a cap."""
    states, species, drop_zeros = equations.states, equations.species, options.drop_zeros
    sources = inputs.sources(equations, series, options)
    notes = inputs.check_settings(series, list(sources.values()), options.pool)
    if options.noise != "normal":
        schema.refuse_negative(series, states)
    further = inputs.as_variables(equations, series, sources)
    series = series.assign({f"input {name}": values for name, values in further.items()})
    says_zero = {name: (values == 0).any() for name, (_, values) in further.items()}
    notes += [
        f"Took the empty cells of {column!r} as no removal."
        for name, column in options.removed.items()
        if not says_zero[removal_of(name)] and np.isnan(further[removal_of(name)][1]).any()
    ]
    tallies = [*tallies, "refused_births", *(f"{name}_adjusted" for name in species)]
    left_out: Counter[str] = Counter()
    runs, zeros, empty_rows = [], 0, 0
    counted_states = series[[name for name in states if name in series]].to_dataarray().notnull()
    is_nobodys = ~counted_states.any(
        [d for d in counted_states.dims if d not in series["time"].dims]
    ).values
    for label, time, columns in each_run(
        series, [*states, *tallies, *(f"input {n}" for n in sources)]
    ):
        counts = np.stack([columns.get(name, time * np.nan) for name in states], axis=1).astype(
            float
        )
        if drop_zeros:
            zeros += int((counts == 0).sum())
            counts[counts == 0] = np.nan
        covariates = {name: columns[f"input {name}"] for name in sources}
        run = Run(label, time, counts, {n: columns[n] for n in tallies if n in columns}, covariates)
        if options.kill_rate:
            run.tallies[KILL_RATE] = covariates.pop(KILL_RATE) / options.kill_rate_per
            if (run.tallies[KILL_RATE] < 0).any():
                raise InputError(f"{options.kill_rate!r} has negative values")
        for name, column in options.removed.items():
            covariates[removal_of(name)] = inputs.removals(
                run, states.index(name), name, column, says_zero[removal_of(name)]
            )
        filled = np.isfinite(counts).any(axis=1)
        has_begun, is_before_last = (
            np.maximum.accumulate(filled),
            np.maximum.accumulate(filled[::-1])[::-1],
        )
        for values in run.tallies.values():
            filled |= np.isfinite(values) & has_begun
        for name, values in covariates.items():
            is_news = values != (0 if is_removal(name) else np.roll(values, 1))
            filled |= np.isfinite(values) & has_begun & is_before_last & is_news
        run = _usable(run[filled], [states.index(name) for name in species], left_out)
        if len(run) < 2:
            left_out["in runs with fewer than two usable times"] += len(run)
            continue
        inputs.check_gaps(run)
        runs.append(run)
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
    return replace(data, notes=notes, held=_held(equations, runs, options))
