"""What a series shows without any model: peaks, extinctions, period and lag."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.text import counted, number, table
from lvfit.series import schema
from lvfit.series.periods import period_and_lag, typical


def coexisting(prey: np.ndarray, predator: np.ndarray) -> int:
    """How many samples come before a species is zero for good."""
    ends = []
    for values in (prey, predator):
        seen, positive = np.flatnonzero(np.isfinite(values)), np.flatnonzero(values > 0)
        later = seen[seen > positive[-1]] if len(positive) else seen
        ends.append(later[0] if len(later) else len(values))
    return int(min(ends))


@dataclass(frozen=True)
class Summary:
    """`by_run` has each run's peaks, means, period and lag, up to its first extinction."""

    by_run: xr.Dataset
    time_unit: str

    def to_dict(self) -> dict[str, Any]:
        """Medians: of peaks over all runs, and of the rest over the runs that kept both species."""
        extinct = self.by_run["extinct"]
        survivors = self.by_run if extinct.all() else self.by_run.isel(run=~extinct.values)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # Runs too short to have a period.
            medians = {
                str(name): float((self.by_run if "peak" in str(name) else survivors)[name].median())
                for name in self.by_run.data_vars
                if name not in ("extinct", "capped")
            }
        medians |= {name: float(typical(survivors[name])) for name in ("period", "lag")}
        flags = {"extinctions": int(extinct.sum()), "capped": int(self.by_run["capped"].sum())}
        return {"runs": extinct.size, **flags, **medians, "time_unit": self.time_unit}

    def __str__(self) -> str:
        values = self.to_dict()
        rows = [
            (name.replace("_", " "), number(values[name]))
            for name in ("prey_peak", "predator_peak", "prey_mean", "predator_mean")
        ]
        rows += [
            (name, number(values[name]) + f" ({self.time_unit}s)" * bool(np.isfinite(values[name])))
            for name in ("period", "lag")
        ]
        capped = f", {values['capped']} reached the cap" if values["capped"] else ""
        return (
            f"{counted(values['runs'], 'run')}: {counted(values['extinctions'], 'extinction')}"
            f"{capped}. Medians:\n{table(rows)}"
        )


def summarise(series: xr.Dataset) -> Summary:
    """Peaks, means, standard deviations, extinction, period and lag of each run."""
    series = schema.validated(series)
    time, rows = series["time"].values.astype(float), []
    for prey, predator in zip(series["prey"].values, series["predator"].values, strict=True):
        seen = np.isfinite(prey) | np.isfinite(predator)
        own_time, prey, predator = (
            time[seen],
            prey[seen].astype(float),
            predator[seen].astype(float),
        )
        end = coexisting(prey, predator)
        period, lag = period_and_lag(own_time[:end], prey[:end], predator[:end])
        row = {"extinct": end < len(prey), "period": period, "lag": lag}
        for name, values in (("prey", prey), ("predator", predator)):
            together = values[: end or None][np.isfinite(values[: end or None])]
            together = together if len(together) else np.array([np.nan])
            row[f"{name}_peak"] = np.fmax.reduce(values, initial=np.nan)
            row[f"{name}_mean"], row[f"{name}_sd"] = together.mean(), together.std()
        rows.append(row)
    by_run = xr.Dataset({name: ("run", [row[name] for row in rows]) for name in rows[0]})
    by_run["capped"] = (
        "run",
        series["capped"].values if "capped" in series else [False] * len(rows),
    )
    return Summary(
        by_run.assign_coords(run=series["run"]), series.attrs.get("time_unit", "time unit")
    )
