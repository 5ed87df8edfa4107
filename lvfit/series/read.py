"""One entry for every source of a series."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError, choose
from lvfit.core.files import PathLike, existing_file
from lvfit.core.text import listing
from lvfit.series import schema
from lvfit.series.pieces import MANIFEST, read_sweep
from lvfit.series.tables.columns import Choices, is_none
from lvfit.series.tables.layout import open_table
from lvfit.series.tables.numerals import to_number
from lvfit.series.tables.reshape import series_from
from lvfit.series.tables.table import Column

STUDY_RUNS = "runs.nc"


def open_netcdf(path: Path) -> xr.Dataset:
    existing_file(path)
    try:
        dataset = xr.load_dataset(path, decode_timedelta=False)
    except (OSError, KeyError, IndexError, RuntimeError, TypeError, ValueError):
        raise InputError(f"{path} is damaged or is not NetCDF") from None
    schema.check_version(dataset.attrs.get("format_version", 0), path.name)
    return dataset


def files_behind(source: PathLike) -> list[Path]:
    """The files that reading this file or folder would open."""
    path = Path(source).expanduser()
    return [path, path / STUDY_RUNS, path / MANIFEST, *path.glob("pieces/*")]


def _selected(series: xr.Dataset, where: Mapping[Any, Any]) -> xr.Dataset:
    for name, value in where.items():
        along = {
            str(key): series[key]
            for key, variable in series.variables.items()
            if variable.ndim <= 1 and "time" not in variable.dims
        }
        spelled = next((key for key in along if key.casefold() == str(name).casefold()), name)
        coordinate = along[choose("coordinate", name if name in along else spelled, along)]
        text, present = str(value).strip(), np.atleast_1d(coordinate.values)
        keep = np.array([str(one).casefold() == text.casefold() for one in present.tolist()])
        if present.dtype.kind in "iuf" and not keep.any():
            keep = present == to_number(text, ".")
        if not keep.any():
            values = listing(np.unique(coordinate).tolist())
            raise InputError(f"no run has {name} = {value}; the values are {values}")
        for dimension in coordinate.dims:
            series = series.isel({dimension: keep if dimension == "run" else int(keep.argmax())})
    return series


def read_series(
    source: Any,
    *,
    time: Column | None = None,
    prey: Column | None = None,
    predator: Column | None = None,
    run: Column | None = None,
    count: Column | None = None,
    where: Mapping[Any, Any] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    time_format: str | None = None,
) -> xr.Dataset:
    """A series from a table, a workbook, NetCDF, a NetLogo or Mesa export, a DataFrame or arrays.

    `time`, `prey`, `predator` and `run` name columns, or number them from 1; obvious names need
    no option. In a long table `prey` and `predator` are species labels, and `count` is the column
    of counts. "none" says that a species was not counted. `where` keeps the rows that match.
    `decimal` ("." or ","), `date_order` ("dmy" or "mdy") and `time_format` (as for `strptime`, or
    "number") settle what a file leaves ambiguous.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if (path / MANIFEST).is_file():
            source, where = read_sweep(path, where), None
        elif (path / STUDY_RUNS).is_file():
            source = open_netcdf(path / STUDY_RUNS)
        elif path.suffix.lower() in (".nc", ".nc4"):
            source = open_netcdf(path)
    if isinstance(source, xr.Dataset):
        roles = {"time": time, "prey": prey, "predator": predator, "run": run}
        for role, name in roles.items():
            if is_none(name):
                source = source.drop_vars(role, errors="ignore")
        known = list(map(str, {*source.variables, *source.dims}))
        renames = {
            choose("variable", name, known): role
            for role, name in roles.items()
            if name is not None and not is_none(name)
        }
        replaced = [role for role in renames.values() if role not in renames]
        source = source.drop_vars(replaced, errors="ignore").rename(renames)
        return _selected(schema.validated(source), where or {})
    table = open_table(source, (time, prey, predator, run, count), sheet, decimal).where(where)
    species = {"prey": prey, "predator": predator}
    return series_from(table, Choices(species, time, run, count, date_order, time_format))


def from_arrays(time: Any, prey: Any = None, predator: Any = None, **others: Any) -> xr.Dataset:
    """A series from arrays of shape (time,) or (run, time). NaN or a mask marks a gap."""
    if np.ma.is_masked(time):
        raise InputError("some times are masked; every count needs its time")
    given = {"prey": prey, "predator": predator, **others}
    try:
        variables: dict[str, Any] = {
            name: (schema.DIMS, np.atleast_2d(np.ma.asarray(values, float).filled(np.nan)))
            for name, values in given.items()
            if values is not None
        }
        series = xr.Dataset(variables, {"time": np.asarray(time)}, schema.attributes({}))
    except (ValueError, TypeError) as error:
        raise InputError(f"the arrays do not form a series: {error}") from None
    series = schema.validated(series)
    return series.assign_coords(run=np.arange(series.sizes["run"]))
