"""Populations against time, and against each other."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from lvfit.core.devices import in_double_precision
from lvfit.core.errors import ComputationError, InputError
from lvfit.equations.model import Equations
from lvfit.equations.solve import solve
from lvfit.inference.fitted import Fit
from lvfit.plot.style import COLOURS, GREY, INK, axes, finish, time_label
from lvfit.series.schema import SPECIES, validated

RUNS_SHOWN = 8
FEW_POINTS = 150


def solution(model: Equations, start: Any, time: np.ndarray) -> xr.Dataset | None:
    """The equations from `start` over the span of `time`, or None if they break down."""
    try:
        solved = solve(model, start, time[-1] - time[0], solver="tsit5").series
    except (ComputationError, InputError):
        return None
    return solved.assign_coords(time=solved["time"] + time[0])


def _scale_for(ax: Axes, runs: xr.Dataset) -> None:
    """Logarithmic where one species would otherwise lie flat along the axis."""
    means = [float(runs[name].mean()) for name in SPECIES if runs[name].notnull().any()]
    if min(means) > 0 and max(means) > 5 * min(means):
        values = runs[list(SPECIES)].to_dataarray().values
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(np.quantile(values[values > 0], 0.002) / 1.5, np.nanmax(values) * 3.5)
    else:
        ax.set_ylim(
            0,
            1.3 * max(float(runs[name].max()) for name in SPECIES if runs[name].notnull().any())
            or 1,
        )


def series(
    data: xr.Dataset | Fit, equations: xr.Dataset | None = None, *, ax: Axes | None = None
) -> Axes:
    """Runs against time, the first in bold, with a solution of equations dashed.

    For a fit, the solution starts where its first run does. Sparse counts also get the smoothed
    states with their band.
    """
    ax, fit = axes(ax), data if isinstance(data, Fit) else None
    runs = validated(data.series if isinstance(data, Fit) else data)
    if fit and fit.status == "converged":
        runs = runs.isel(run=np.isin(runs["run"], [run.label for run in fit.data.runs]))
        equations = solution(fit.model, fit.first_states[0], fit.data.runs[0].time)
    runs = runs.isel(run=slice(RUNS_SHOWN))
    time = runs["time"].values
    sparse = (
        int(runs[list(SPECIES)].isel(run=0).to_dataarray().notnull().any("variable").sum())
        < FEW_POINTS
    )
    smoothed = (
        fit.states().isel(run=0)
        if fit and fit.status == "converged" and fit.method == "filter" and sparse
        else None
    )
    for name, colour in COLOURS.items():
        for index, values in enumerate(runs[name].values):
            seen = np.isfinite(values)
            style: dict[str, Any] = (
                {"lw": 0.5, "alpha": 0.2} if index else {"lw": 1.2, "label": name}
            )
            style |= (
                {"marker": "o", "ms": 3.5, "lw": 0 if fit else 0.8} if sparse and not index else {}
            )
            if seen.any():
                ax.plot(time[seen], values[seen], color=colour, **style)
        if smoothed is not None:
            own = smoothed.dropna("time")
            ax.plot(own["time"], own[name], color=colour, lw=1)
            ax.fill_between(
                own["time"],
                own[f"{name}_lower"],
                own[f"{name}_upper"],
                color=colour,
                alpha=0.2,
                lw=0,
            )
        if equations is not None:
            ax.plot(
                equations["time"],
                equations[name][0],
                "--",
                color=INK,
                lw=1.1,
                label="equations" * (name == "predator") or None,
            )
    _scale_for(ax, runs)
    ax.margins(x=0.01)
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    return finish(ax, time_label(runs.attrs), "Population", "Populations", columns=3)


def _flow(ax: Axes, model: Equations, prey_top: float, predator_top: float) -> None:
    prey, predator = np.meshgrid(
        *(np.linspace(top / 400, top, 120) for top in (prey_top, predator_top))
    )
    with in_double_precision():
        drift = dict(
            zip(
                model.states,
                map(
                    np.asarray,
                    model.drift([{"prey": prey, "predator": predator}[s] for s in model.states]),
                ),
                strict=True,
            )
        )
    ax.streamplot(
        prey,
        predator,
        drift["prey"],
        drift["predator"],
        color="#C8C8C8",
        linewidth=0.6,
        density=0.8,
        arrowsize=0.8,
    )
    for name, colour in COLOURS.items():
        if drift[name].min() < 0 < drift[name].max():
            ax.contour(prey, predator, drift[name], [0], colors=colour, linewidths=1.6)
            ax.plot([], [], color=colour, label=f"{name} nullcline")


def phase_plane(
    model: Equations | Fit | None, runs: xr.Dataset | None = None, *, ax: Axes | None = None
) -> Axes:
    """Predators against prey, over the nullclines and flow of equations with two states."""
    ax = axes(ax)
    if isinstance(model, Fit):
        runs, model = (
            model.series if runs is None else runs,
            model.model if model.status == "converged" else None,
        )
    state, rates = (None, None) if model is None else (model.equilibrium(), model.eigenvalues())
    centre = []
    if model is not None and state is not None:
        centre = [state[model.states.index(name)] for name in SPECIES]
    tops = [3 * value for value in centre] if centre else [1.0, 1.0]
    if runs is not None:
        runs = validated(runs).isel(run=slice(2))
        for index, (prey, predator) in enumerate(
            zip(runs["prey"].values, runs["predator"].values, strict=True)
        ):
            seen = np.isfinite(prey + predator)
            style: dict[str, Any] = {"marker": "o", "ms": 3} if seen.sum() < FEW_POINTS else {}
            ax.plot(
                prey[seen],
                predator[seen],
                color=GREY if index else INK,
                lw=0.6,
                alpha=0.7,
                label=None if index else "runs",
                zorder=3 - index,
                **style,
            )
        tops = [
            1.2 * (float(runs[name].max()) or 1) if runs[name].notnull().any() else top
            for name, top in zip(SPECIES, tops, strict=True)
        ]
    if model is not None and len(model.states) == 2:
        _flow(ax, model, *tops)
    if rates is not None:
        stable = rates[0].real < 0
        ax.plot(
            *centre,
            "o",
            mec=INK,
            mfc="#F0E442" if stable else "white",
            ms=8,
            zorder=5,
            label="equilibrium",
        )
    ax.set(xlim=(0, tops[0]), ylim=(0, 1.15 * tops[1]))
    return finish(ax, "Prey", "Predators", "Phase plane", columns=2)


def forecast(fit: Fit, predicted: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """A fit's data, and after them the median and 95% band from `fit.forecast`."""
    ax = series(fit, ax=ax)
    for name, colour in COLOURS.items():
        ax.plot(predicted["time"], predicted[name], color=colour, lw=1.2)
        ax.fill_between(
            predicted["time"],
            predicted[f"{name}_lower"],
            predicted[f"{name}_upper"],
            color=colour,
            alpha=0.2,
            lw=0,
        )
    highest = max(float(predicted[f"{name}_upper"].max()) for name in COLOURS)
    lowest = min(float(predicted[f"{name}_lower"].min()) for name in COLOURS)
    bottom, top = ax.get_ylim()
    if ax.get_yscale() == "log" and lowest <= 0:  # The risk of extinction must show.
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(bottom)), linscale=0.4)
    ax.set_ylim(min(bottom, lowest / 1.2), max(top, 1.15 * highest))
    ax.axvline(float(predicted["time"][0]), color=GREY, lw=0.6)
    return finish(ax, ax.get_xlabel(), "Population", "Populations and forecast", columns=3)
