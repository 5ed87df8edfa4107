"""Commands that run an agent model."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lvfit
from lvfit.cli import groups, loading
from lvfit.cli import options as o
from lvfit.cli.loading import agent_model, under_covariates
from lvfit.cli.output import draw, figure_path, show, wrote


def study(
    model: o.Model,
    out: Annotated[
        Path | None, groups.output(help="The folder for the report. By default lvfit-MODEL.")
    ] = None,
    settings: o.Settings = None,
    covariate: o.Covariates = None,
    equations: Annotated[
        str | None,
        groups.model(
            "--model",
            help="The equations to fit: a name or file.py:Class. By default rosenzweig-macarthur.",
        ),
    ] = None,
    season: o.Season = None,
    period: o.WorldPeriod = None,
    runs: o.Runs = 32,
    steps: o.Steps = None,
    burn_in: o.BurnIn = 0,
    seed: o.Seed = 0,
    onset: Annotated[bool, groups.runs(help="Test the threshold against the agents.")] = True,
    vary: Annotated[
        str | None, groups.model(help="The parameter that the push test's threshold is in.")
    ] = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Simulate, fit, and find the response and the threshold.

    Writes report.png, report.json and runs.nc. A world that drifts gets no threshold, nor does one
    whose season was not stated.

    Example: lvfit study steppe --set K=350 --out steppe

    Example: lvfit study meadow.py:Meadow --model mine.py:Mine --season r --period 100
    """
    from lvfit.core.files import output_file, output_folder

    agents = under_covariates(agent_model(model, settings), covariate)
    folder = out or Path("lvfit-" + "".join(c if c.isalnum() else "-" for c in agents.name))
    files = [
        output_file(folder / name, (Path(name).suffix,))
        for name in ("report.png", "report.json", "runs.nc")
    ]

    drafts = []

    def begin_output(fitted: lvfit.Study) -> None:
        from lvfit.plot.reports import Draft

        drafts.append(Draft(fitted))
        str(fitted)  # Its table of equations has kernels to compile.

    result = lvfit.study(
        agents,
        steps,
        runs,
        seed,
        equations=equations and loading.equations(equations),
        season=season,
        period=period,
        burn_in=burn_in,
        onset=onset,
        vary=vary,
        device=device,
        meanwhile=begin_output,
    )
    drafts[0].write(result, output_folder(folder))
    wrote(*files)
    show(result, as_json)


def simulate(
    model: o.Model,
    out: Annotated[Path | None, Option(help="A .nc or .csv file for the runs.")] = None,
    settings: o.Settings = None,
    covariate: o.Covariates = None,
    runs: o.Runs = 1,
    steps: o.Steps = None,
    seed: o.Seed = 0,
    every: Annotated[int, Option(help="Record each nth step, with tallies summed.")] = 1,
    arrays: o.Arrays = None,
    device: o.Device = "auto",
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Run an ensemble; print peaks, extinctions, period and lag.

    Example: lvfit simulate wolf-sheep --runs 100 --steps 1000 --seed 1 --out runs.nc
    """
    from lvfit.core.files import output_file
    from lvfit.series.write import SUFFIXES

    agents, out, plot = (
        under_covariates(agent_model(model, settings), covariate),
        out and output_file(out, SUFFIXES),
        figure_path(plot),
    )
    kept = o.array_names(arrays) if out else False
    series = lvfit.simulate(agents, steps, runs, seed, every=every, arrays=kept, device=device)
    if out:
        wrote(lvfit.write(series, out))
    draw(plot, "series", series)
    summary = lvfit.summarise(series)
    timing = {"compile_seconds": lvfit.compilations()[1]}  # Of this process, not of the runs.
    show(summary.to_dict() | timing, as_json, f"{agents.name}, {summary}")


def measure(
    model: o.Model,
    settings: o.Settings = None,
    seed: o.Seed = 0,
    precision: Annotated[float, Option(help="The relative standard error to aim for.")] = 0.01,
    device: o.Device = "auto",
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Measure K, alpha, beta, gamma and delta by experiment.

    Example: lvfit measure herds --plot measured.png
    """
    plot = figure_path(plot)
    result = lvfit.measure(agent_model(model, settings), seed, precision=precision, device=device)
    draw(plot, "measurement", result)
    show(result, as_json)


def onset(
    model: o.Model,
    vary: Annotated[str, Option(help="The parameter that the threshold is in.")] = "K",
    between: o.Between = None,
    settings: o.Settings = None,
    covariate: o.Covariates = None,
    seed: o.Seed = 0,
    precision: Annotated[float, Option(help="The relative standard error to aim for.")] = 0.01,
    period: o.WorldPeriod = None,
    burn_in: o.BurnIn = 0,
    device: o.Device = "auto",
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Find where the agents themselves start to cycle.

    Example: lvfit onset steppe --vary K --between 250..600
    """
    plot, span = figure_path(plot), o.between(between)
    result = lvfit.onset(
        under_covariates(agent_model(model, settings), covariate),
        vary,
        span,
        seed,
        precision=precision,
        period=period,
        burn_in=burn_in,
        device=device,
    )
    draw(plot, "onset", result)
    show(result, as_json, result.report())


def animate(
    model: o.Model,
    out: Annotated[Path, Option(help="The .gif file to write.")],
    settings: o.Settings = None,
    steps: o.Steps = None,
    seed: o.Seed = 0,
    run: Annotated[int, Option(help="The run's number.")] = 0,
    frames: Annotated[int, Option(help="Pictures in the film, at most 1,000.")] = 120,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Film a world beside its series and phase trail.

    Example: lvfit animate herds --steps 200 --out herds.gif
    """
    file = lvfit.plot.animate(
        agent_model(model, settings), out, steps, seed, run=run, frames=frames, device=device
    )
    show({"file": str(file)}, as_json, f"Wrote {file}")


def check(
    model: o.Model,
    settings: o.Settings = None,
    covariate: o.Covariates = None,
    as_json: o.Json = False,
) -> None:
    """Test an agent model's shapes, determinism and bookkeeping.

    Example: lvfit check pond.py:Pond
    """
    agents = under_covariates(agent_model(model, settings), covariate)
    passed = lvfit.check(agents)
    show(
        {"model": agents.name, "passed": passed},
        as_json,
        "\n".join(f"ok: {line}" for line in passed),
    )
