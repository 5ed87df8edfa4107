"""Opens whatever lvfit wrote, and any series."""

import json
import os
from pathlib import Path
from typing import Any

from lvfit.core.errors import InputError
from lvfit.core.files import existing_file
from lvfit.series.pieces import MANIFEST, read_sweep
from lvfit.series.read import open_netcdf, read_series


def read(source: Any, *, equations: Any = None, **columns: Any) -> Any:
    """A series from a file, folder or table; a fit from a saved fit; a dict from a JSON report.

    `time`, `prey`, `predator` and `run` name columns, or number them from 1; obvious names need
    no option. In a long table `prey` and `predator` are species labels, and `count` is the column
    of counts. "none" says that a species was not counted. `where={"column": value}` keeps the
    rows that match. `sheet`, `decimal` ("." or ","), `date_order` ("dmy" or "mdy") and
    `time_format` (as for `strptime`, or "number") settle what a file leaves ambiguous. `equations`
    is the class behind a saved fit of your own.
    """
    suffix = Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""
    if suffix == ".json":
        try:
            return json.loads(existing_file(Path(source).expanduser()).read_text(encoding="utf-8"))
        except ValueError as error:
            raise InputError(f"{source} is not readable JSON: {error}") from None
    if suffix == ".nc" and Path(source).expanduser().is_file():
        source = open_netcdf(Path(source).expanduser())
        if "fit" in source.attrs:
            from lvfit.inference.storage import load

            return load(source, equations)
        if "prey" not in source and "format_version" in source.attrs:
            return source
    if isinstance(source, str | os.PathLike) and (Path(source).expanduser() / MANIFEST).is_file():
        return read_sweep(Path(source).expanduser(), columns.get("where"))
    return read_series(source, **columns)
