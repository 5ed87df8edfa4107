"""Figures of several panels, one for each kind of result."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lvfit.assays.measurement import Measurement
from lvfit.core.estimates import Threshold
from lvfit.core.files import PathLike, atomically, output_folder, to_json
from lvfit.equations.bifurcation import bifurcation
from lvfit.inference.results.series_fit import Fit
from lvfit.plot import curves, diagrams, dynamics, learned
from lvfit.plot.fonts import drawing
from lvfit.plot.style import (
    GREY,
    INK,
    PALETTE,
    axes,
    colours,
    finish,
    lettered,
    literal,
    panels,
    time_label,
    titled,
    wrapped,
)
from lvfit.series.read import STUDY_RUNS
from lvfit.series.runs import first_runs
from lvfit.series.write import netcdf_bytes
from lvfit.studies import routes
from lvfit.studies.result import HOLLING, Study
from lvfit.studies.validation import Validation

RATES_A_ROW = 5


def _bifurcation(
    ax: Axes,
    fit: Fit,
    threshold: Threshold,
    swings: dict | None = None,
    area: int = 1,
    unit: float = 1,
) -> None:
    """The diagram only where there is a threshold to show: otherwise it would invent one.

    The fit's counts are `area` times those shown, and its parameter `unit` times.
    """
    if threshold.estimate is None:
        text = wrapped(f"Hopf threshold {threshold}", 48)
        ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes, fontsize=10)
        ax.set_axis_off()
        titled(ax, "Bifurcation diagram")
        return
    # Learned rates say little about a much poorer world.
    low, high = threshold.estimate / (2 if fit.flexible_record else 4), 1.6 * threshold.estimate
    found = bifurcation(fit.learned_model, fit.options.vary, (low * unit, high * unit), cycles=40)

    def shown(curves: xr.Dataset) -> xr.Dataset:
        counts = {
            name: curves[name] / area
            for name in curves.data_vars
            if str(name).startswith(fit.data.species[0])
        }
        return curves.assign(counts).assign_coords(value=curves["value"] / unit)

    scaled: dict[str, Any] = {
        name: shown(getattr(found, name)) for name in ("branch", "without_predators", "cycles")
    }
    diagrams.bifurcation(
        replace(found, between=(low, high), **scaled), threshold=threshold, swings=swings, ax=ax
    )
    ax.set_xlabel(threshold.parameter)


def report(study: Study) -> Figure:
    """Runs, phase plane, response and bifurcation diagram; kills by predators; all thresholds."""
    figure, axs = panels(3, 2, (5.4, 3.5))
    holling, budget = study.fits[HOLLING], study.fits.get("energy-budget")
    dynamics.series(holling, ax=axs[0])
    titled(axs[0], "Runs and the fitted Rosenzweig–MacArthur equations")
    dynamics.phase_plane(holling, ax=axs[1])
    curves.kills(holling, study.trials, ax=axs[2])
    if study.onset and study.hopf.route == routes.PUSH:
        diagrams.onset(study.onset, ax=axs[3])
    elif budget and study.hopf.route == routes.BUDGET:
        _bifurcation(axs[3], budget, budget.hopf())
        titled(axs[3], "Bifurcation diagram of the energy budget")
    else:
        area, unit = study.refit_area, study.refit_unit
        _bifurcation(axs[3], study.refit or holling, study.hopf, study.swings, area, unit)
    curves.kills_by_predators(study.kills_by_predators, ax=axs[4])
    diagrams.thresholds(study.thresholds, ax=axs[5])
    return lettered(
        figure,
        axs,
        f"{study.model.name}, {study.runs.sizes['run']} runs. Hopf threshold: {study.hopf.brief}"
        + f", by the {study.hopf.route}" * bool(study.hopf.route),
    )


def write_report(study: Study, folder: PathLike) -> Path:
    """Write report.png, report.json and runs.nc. None is replaced until all are ready."""
    folder, figure = output_folder(folder), report(study)
    with ExitStack() as stack:
        image, text, runs = (
            stack.enter_context(atomically(folder / name))
            for name in ("report.png", "report.json", STUDY_RUNS)
        )
        with drawing(figure):
            figure.savefig(image, format="png", dpi=200)
        text.write_text(to_json(study) + "\n", encoding="utf-8")
        runs.write_bytes(netcdf_bytes(study.runs))
    return folder


def _residuals(ax: Axes, fit: Fit) -> None:
    residuals = first_runs(fit.residuals(), 1).isel(run=0)
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    ax.margins(y=0.25)
    ax.axhspan(-1.96, 1.96, color=GREY, alpha=0.15, lw=0)
    for name, colour in colours(fit.data.species).items():
        if name in residuals:
            ax.plot(
                residuals["time"],
                residuals[name],
                "o",
                ms=3 if residuals[name].count() < 300 else 1,
                color=colour,
                label=literal(name),
            )
    finish(
        axes(ax),
        time_label(fit.series.attrs),
        "Standardised residual",
        "Residuals of the first run",
        columns=2,
    )


def fit(result: Fit) -> Figure:
    """The data with the fit, the phase plane, kills or residuals, and the bifurcation diagram.

    Below them is each learned rate along the species that it belongs to.
    """
    shown = learned.main_curves(result)
    figure = Figure((10.4, 7.4 + 2.5 * math.ceil(len(shown) / RATES_A_ROW)), layout="constrained")
    heights = [7.4, figure.get_figheight() - 7.4 + 1e-3]
    grid = figure.add_gridspec(2, 1, height_ratios=heights) if shown else figure.add_gridspec(1, 1)
    above = grid[0].subgridspec(2, 2)
    axs = [figure.add_subplot(above[n]) for n in range(4)]
    dynamics.series(result, ax=axs[0])
    dynamics.phase_plane(result, ax=axs[1])
    if result.status == "converged" and not result.process.method.noises:
        curves.kills(result, ax=axs[2])
    elif result.status == "converged":
        _residuals(axs[2], result)
    _bifurcation(axs[3], result, result.hopf())
    if shown:
        below = grid[1].subgridspec(
            math.ceil(len(shown) / RATES_A_ROW), min(len(shown), RATES_A_ROW)
        )
        learned.draw(result, shown, [figure.add_subplot(below[n]) for n in range(len(shown))])
    return lettered(figure, axs, f"{result.name} by {result.method}")


def measurement(measured: Measurement) -> Figure:
    """The predators' growth at held prey numbers, and the world that the values predict."""
    figure, (left, right) = panels(1, 2, (5.4, 3.9))
    prey, values = np.array([0, max(measured.predator_growth["prey"])]), measured.parameters
    axes(left).axhline(0, color=GREY, lw=0.8)
    left.plot(*measured.predator_growth.values(), "o", color=INK, label="agents")
    left.plot(
        prey,
        values["delta"].estimate * prey - values["gamma"].estimate,
        color=PALETTE[1],
        label="δN − γ",
    )
    finish(left, "Prey, held fixed", "Predators' growth rate", "Numerical response")
    dynamics.series(measured.runs, ax=right)
    for (source, solution), dashes in zip(measured.solutions.items(), ("--", ":"), strict=False):
        for name in measured.model.species:
            right.plot(
                solution["time"],
                solution[name][0],
                dashes,
                color=INK,
                lw=1.1,
                label=f"{source} values" * (name == "prey") or None,
            )
    finish(right, right.get_xlabel(), "Population", "Free runs and predictions", columns=2)
    return lettered(figure, [left, right], f"{measured.model.name}: measured by experiment")


def validation(checked: Validation) -> Figure:
    """Held-out runs against the fitted model: statistics as ratios, and the prey's spectrum."""
    figure, (left, right) = panels(1, 2, (5.4, 3.9))
    usable = {
        name: agreement
        for name, agreement in checked.statistics.items()
        if agreement.expected.estimate
    }
    for row, agreement in enumerate(usable.values()):
        unit, lower, upper = agreement.expected.numbers
        left.plot(
            [lower / unit, upper / unit],
            [row, row],
            color=GREY,
            lw=6,
            alpha=0.5,
        )
        left.plot(
            agreement.observed / unit, row, "o", color=INK if agreement.agrees else PALETTE[1]
        )
    left.set_yticks(range(len(usable)), [name.replace("_", " ") for name in usable])
    left.invert_yaxis()
    finish(axes(left), "Held-out runs over the model, with its 95% range", "", "Statistics")
    for name, label, colour in (
        ("observed", "held-out runs", INK),
        ("model", "fitted model", PALETTE[1]),
    ):
        right.loglog(checked.spectra["frequency"], checked.spectra[name], color=colour, label=label)
    finish(axes(right), "Frequency", "Power", "Spectrum of the prey")
    return lettered(figure, [left, right], f"Check of the fit. Dynamics: {checked.regime}")
