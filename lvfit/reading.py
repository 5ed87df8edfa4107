"""Opens whatever lvfit wrote, and any series."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lvfit.core.errors import InputError
from lvfit.core.files import existing_file
from lvfit.series.pieces import MANIFEST, read_sweep
from lvfit.series.read import open_netcdf, read_series
from lvfit.series.tables.missing import Missing
from lvfit.series.tables.table import Column, Columns

if TYPE_CHECKING:
    from lvfit.equations.model import Equations


def read(
    source: Any,
    *,
    time: Columns | None = None,
    prey: Column | None = None,
    predator: Column | None = None,
    species: Mapping[str, Column] | Sequence[str] | None = None,
    run: Columns | None = None,
    count: Column | None = None,
    where: Mapping[Any, Any] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    time_format: str | None = None,
    missing: Missing = None,
    keep: Sequence[str] = (),
    equations: "type[Equations] | None" = None,
) -> Any:
    """A series from a file, folder or table; a fit from a saved fit; a dict from a JSON report.

    `time`, `prey`, `predator` and `run` name columns, or number them from 1; obvious names need
    no option. `species` adds further ones, as in `{"top": "otter"}`, or lists the columns of all.
    In a long table those are species' labels, and `count` is the column of counts. "none" says
    that a species was not counted. `where={"column": value}` keeps the rows that match.

    `time=["year", "week"]` joins a year to its season, quarter, month, week or day, and
    `run=["site", "seed"]` gives a run for each combination. `missing` is a code for a missing
    value, such as -9999, or a list of them; "none" says that values which look like codes are real.

    A list of tables with one header gives a run for each. `keep` names columns for a fit's drivers
    that would be left out, as constant or as text. They also tell runs apart where times repeat.

    `sheet`, `decimal` ("." or ","), `date_order` ("dmy" or "mdy") and `time_format` (as for
    `strptime`, or "number") settle what a file leaves ambiguous. `equations` is the class behind
    a saved fit of your own.
    """
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".json":
        try:
            return json.loads(existing_file(path).read_text(encoding="utf-8"))
        except ValueError as error:
            raise InputError(f"{source} is not readable JSON: {error}") from None
    if path and path.suffix.lower() == ".nc" and path.is_file():
        source = open_netcdf(path)
        if "fit" in source.attrs:
            from lvfit.inference.results.storage import load  # Only a fit needs JAX.

            return load(source, equations)
        if "time" not in source.coords and "format_version" in source.attrs:
            return source
    if path and (path / MANIFEST).is_file():
        return read_sweep(path, where)
    return read_series(
        source,
        time=time,
        prey=prey,
        predator=predator,
        species=species,
        run=run,
        count=count,
        where=where,
        sheet=sheet,
        decimal=decimal,
        date_order=date_order,
        time_format=time_format,
        missing=missing,
        keep=keep,
    )
