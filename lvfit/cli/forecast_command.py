"""Forecasts from a saved fit."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lvfit
from lvfit.cli import loading
from lvfit.cli import options as o
from lvfit.cli.output import draw, figure_path, show
from lvfit.core.errors import InputError, whole
from lvfit.core.text import number, table

MOST_TIMES = 100_000


def _from_file(path: Path, fit: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The times, covariates and removals of a table whose columns are named as in the data."""
    import numpy as np

    from lvfit.series.tables.layout import open_table
    from lvfit.series.variables import matching, titles_of

    sheet = open_table(path, fit.columns)

    def column(name: str) -> int | None:
        found = matching(name, sheet.names)
        return sheet.named(found[0] if len(found) == 1 else name) if found else None

    covariates = {
        name: sheet.numbers(at) if sheet.is_numeric(at) else sheet.labels(at)
        for name in fit.equations.covariates
        if (at := column(name)) is not None
    }
    removed = {
        species: np.nan_to_num(sheet.numbers(at))
        for species, name in fit.options.removed.items()
        if (at := column(name)) is not None
    }
    used = [column(name) for name in fit.columns if name != "time"]
    time = column(titles_of(fit.series).get("time", "time"))
    others = [at for at, name in enumerate(sheet.names) if name and at not in used]
    time = sheet.for_role("time", None, others) if time is None else time
    if unused := [at for at in others if at != time]:
        raise InputError(
            f"{sheet.source}: the fit does not use {sheet.numbered(unused, ' and ')}; it takes "
            f"{', '.join(['the time', *fit.columns])}"
        )
    return sheet.numbers(time), covariates, removed


def forecast(
    file: Annotated[Path, Argument(metavar="FIT", help="A fit that was saved with --out.")],
    until: Annotated[float | None, Option(help="The last time, in steps like the data's.")] = None,
    scenario: Annotated[
        Path | None, Option(help="A table of future times, with covariates and removals.")
    ] = None,
    covariate: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Hold a covariate; can repeat.")
    ] = None,
    removed: Annotated[
        list[str] | None,
        Option(metavar="SPECIES=NUMBER", help="Taken at every time; negative for releases."),
    ] = None,
    extinct_below: Annotated[
        list[str] | None, Option(metavar="SPECIES=NUMBER", help="Count fewer as extinct.")
    ] = None,
    run: Annotated[str | None, Option(help="The run to go on from. By default the first.")] = None,
    model: Annotated[str | None, Option(help="file.py:Class, for equations of your own.")] = None,
    draws: Annotated[int, Option(help="Number of simulated futures.")] = 1000,
    seed: o.Seed = 0,
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Forecast a fitted system under a scenario, with the risk of extinction.

    Example: lvfit forecast fit.nc --until 2040 --covariate winter=0 --removed prey=50
    """
    import numpy as np

    from lvfit.series.variables import Vocabulary

    plot, fit = (
        figure_path(plot),
        lvfit.read(file, equations=loading.equations(model) if model else None),
    )
    if not isinstance(fit, lvfit.Fit):
        raise InputError(f"{file} is not a saved fit of a series; make one with lvfit fit --out")
    if (until is None) == (scenario is None):
        raise InputError("give either --until or --scenario")
    runs = {str(one.label): one for one in fit.data.runs}
    start = runs.get(run or next(iter(runs)))
    if start is None:
        raise InputError(f"run {run!r} is not among the fitted runs")
    covariates: dict[str, Any]
    taken: dict[str, Any]
    if until is not None:
        count = np.floor((until - start.time[-1]) / fit.data.spacing + 1e-9)
        count = whole("the number of times from the last count to --until", count, 1, MOST_TIMES)
        times, covariates, taken = (
            start.time[-1] + fit.data.spacing * np.arange(1, count + 1),
            {},
            {},
        )
    elif scenario is not None:
        times, covariates, taken = _from_file(scenario, fit)
    found = fit.forecast(
        times,
        run=start.label,
        covariates=covariates | o.pairs("--covariate", covariate),
        removed=taken | o.values("--removed", removed),
        extinct_below=o.values("--extinct-below", extinct_below),
        draws=draws,
        seed=seed,
    )
    draw(plot, "forecast", fit, found)
    words, notes = Vocabulary(fit.series), json.loads(found.attrs["notes"])
    columns = [["time", *(number(time, 8) for time in times)]]
    for name in fit.data.species:
        ends = zip(*(found[name + end].values for end in ("", "_lower", "_upper")), strict=True)
        columns.append([words.label(name), *(str(lvfit.Estimate(*one)) for one in ends)])
        columns.append(["extinct", *(f"{risk:.1%}" for risk in found[f"{name}_extinct"].values)])
    text = "\n".join([table(list(zip(*columns, strict=True))), *(f"- {note}" for note in notes)])
    show({str(n): v.values for n, v in found.variables.items()} | {"notes": notes}, as_json, text)
