"""The figure of a fit, and its panels about the threshold."""

import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lvfit.core.errors import InputError
from lvfit.core.estimates import Threshold
from lvfit.core.machine import background
from lvfit.equations.bifurcation import Bifurcation, bifurcation
from lvfit.equations.model import Equations
from lvfit.equations.stability.periodic import is_forced, periodic_orbit
from lvfit.inference.results.series_fit import Fit
from lvfit.plot import curves, diagrams, dynamics, fitted_run, learned
from lvfit.plot.style import (
    ACCENT,
    GREY,
    INK,
    axes,
    blank_figure,
    finish,
    in_own_words,
    letter_panels,
    literal,
    panels,
    set_title,
    time_label,
)
from lvfit.series.variables import Vocabulary

RATES_A_ROW = 5
EXACT_CUT_OFF = -1.92  # Of the log-likelihood, for 95%.
PROPER_NAMES = {"rosenzweig-macarthur": "Rosenzweig–MacArthur", "lotka-volterra": "Lotka–Volterra"}


def profile(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The profile likelihood of the threshold, or if the equations have none, of a parameter.

    Args:
        fit: A converged fit of a series.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = axes(ax)
    found = fit.hopf()
    heights = fit.threshold_profile()
    label = f"Threshold in {found.parameter}"
    if len(heights) < 3 and fit.free:
        usable = [n for n in ("h", fit.options.vary, *fit.free) if n in fit.free]
        bounded = (n for n in usable if 0 < fit.values[n] < np.inf and fit.parameters[n].upper)
        label = next(bounded, usable[0])
        estimate, lower, upper = fit.parameters[label].numbers
        centre = fit.values[label] if np.isfinite(fit.values[label]) else np.nanmax(fit.data.means)
        low = lower * (lower / estimate) ** 0.5 if lower > 0 and estimate > 0 else centre / 3
        high = upper + (upper - centre) / 2 if np.isfinite(upper) else 3 * centre
        heights = fit.profile(label, np.linspace(low, high, 7))
        heights -= max(heights.max(), -fit.uncertainty.optimum.value)
    ax.plot(heights.index, heights, "o-", ms=4, color=INK if fit.supported else GREY)
    cut_off = heights.attrs.get("cut_off", EXACT_CUT_OFF)
    meaning = "95%" if "cut_off" in heights.attrs else "95%, if the likelihood is exact"
    if fit.flexible is None and found != fit.hopf(assume_form=True):
        meaning = "95%, only if the form is exact"
    ax.axhline(cut_off, color=GREY, lw=0.8, ls="--", label=meaning)
    profiled = fit.hopf(assume_form=not fit.flexible)
    for end, style in (("lower", "-"), ("upper", "-.")):
        if (bound := getattr(profiled, end)) is not None and label.startswith("Threshold"):
            ax.axvline(bound, color=ACCENT, lw=1.2, ls=style, label=f"{end} bound")
    if len(heights) and 0 < 8 * heights.index.min() < heights.index.max():
        ax.set_xscale("log")
        if heights.index.max() < 100 * heights.index.min():
            is_crowded = heights.index.max() > 20 * heights.index.min()
            ticks = LogLocator(subs=(1, 3) if is_crowded else (1, 2, 5))
            ax.xaxis.set(major_locator=ticks, major_formatter="{x:g}")
            ax.xaxis.set_minor_formatter("")
    ax.set_ylim(max(min(heights.min(), 2 * cut_off), 6 * cut_off) - 0.3, 0.6)
    return finish(ax, label, "Log-likelihood below the best", f"Profile. Threshold: {found.status}")


def _multipliers(ax: Axes, fit: Fit, between: tuple[float, float]) -> None:
    model = fit.learned_model
    near = fit.search.centres
    sizes = {}
    for value in np.linspace(*between, 25):
        if orbit := periodic_orbit(model.with_values(**{fit.options.vary: value}), near):
            near = orbit.start
            sizes[value] = abs(orbit.multipliers[0])
    axes(ax).axhline(1, color=GREY, lw=0.8)
    ax.plot(list(sizes), list(sizes.values()), color=INK)
    diagrams.mark(ax, fit.hopf(), fit.hopf().kind, ACCENT)
    finish(ax, fit.hopf().parameter, "Largest Floquet multiplier", "Stability of the forced cycle")


def _span(fit: Fit, threshold: Threshold, values: list[float]) -> tuple[float, float]:
    marked = values if threshold.estimate is None else [*values, threshold.estimate]
    if fit.search.unit:
        margin = 0.2 * (np.ptp(marked) or fit.search.unit)
        return min(marked) - margin, max(marked) + margin
    if values:
        return min(marked) / 1.5, 1.25 * max(marked)
    # Learned rates say little about much lower capacities.
    return marked[0] / (2 if fit.flexible_record else 4), 1.6 * marked[0]


@lru_cache(maxsize=1)
def _cached_bifurcation(model: Equations, vary: str, between: tuple[float, float]) -> Bifurcation:
    return bifurcation(model, vary, between, cycles=24)


def bifurcation_around(
    fit: Fit, threshold: Threshold, values: list[float], unit: float
) -> Bifurcation:
    """Over the threshold and these values. The last is kept, so that it can be made ahead."""
    low, high = _span(fit, threshold, values)
    return _cached_bifurcation(fit.learned_model, fit.options.vary, (low * unit, high * unit))


def diagram(
    ax: Axes,
    fit: Fit,
    threshold: Threshold,
    swings: dict[str, Any] | None = None,
    area: int = 1,
    unit: float = 1,
) -> None:
    """The fit's counts are `area` times those shown, and its parameter `unit` times."""
    treated = swings["value"] if swings and swings.get("of") else []
    low, high = _span(fit, threshold, treated)
    if is_forced(fit.equations):
        return _multipliers(ax, fit, (low, high))
    found = bifurcation_around(fit, threshold, treated, unit)

    def rescale(curves: xr.Dataset) -> xr.Dataset:
        names = (name for name in curves.data_vars if str(name).startswith(fit.data.species[0]))
        counts = {name: curves[name] / area for name in names}
        return curves.assign(counts).assign_coords(value=curves["value"] / unit)

    scaled: dict[str, Any] = {
        name: rescale(getattr(found, name)) for name in ("branch", "without_predators", "cycles")
    }
    found = replace(found, between=(low, high), **scaled)
    diagrams.bifurcation(found, threshold=threshold, swings=swings, ax=ax)
    ax.set_xlabel(literal(threshold.parameter))
    in_own_words(ax, fit.series)
    return None


def threshold_panel(ax: Axes, fit: Fit, threshold: Threshold, *scaling: Any) -> None:
    """The diagram only where there is a threshold to show: otherwise it would invent one."""
    if threshold.estimate is not None:
        diagram(ax, fit, threshold, *scaling)
    elif fit.status == "converged":
        profile(fit, ax=ax)
    else:
        set_title(axes(ax), "The fit failed")


def _swings(fit: Fit) -> dict[str, Any]:
    table = fit.swings()
    return {"of": "runs", **table.to_dict("list")} if table["value"].nunique() > 1 else {}


def treatments(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Each run's swings at its own value of `vary`, over the fitted bifurcation diagram.

    Equations that the data do not support get no diagram.

    Args:
        fit: One whose runs differ in the column that its threshold is in.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = axes(ax)
    swings = _swings(fit)
    if not swings:
        raise InputError(f"the runs of this fit do not differ in {fit.hopf().parameter}")
    if fit.supported and fit.model.is_autonomous:
        diagram(ax, fit, fit.hopf(), swings)
    else:
        diagrams.swing_bars(ax, swings)
        ax.set_ylim(0)
        in_own_words(finish(ax, fit.hopf().parameter, fit.data.species[0]), fit.series)
    set_title(ax, f"Treatments. Threshold: {fit.hopf().status}")
    return ax


def _residuals(ax: Axes, fit: Fit, residuals: dict[str, np.ndarray]) -> None:
    index = fitted_run.longest_run(fit)
    time = fit.data.runs[index].time
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    ax.margins(y=0.25)
    ax.axhspan(-1.96, 1.96, color=GREY, alpha=0.15, lw=0)
    for name, colour in fitted_run.colours_of(fit).items():
        if name in residuals:
            size = 3 if np.isfinite(residuals[name]).sum() < 300 else 1
            ax.plot(time, residuals[name], "o", ms=size, color=colour)
    finish(axes(ax), time_label(fit.series.attrs), "Standardised residual", "Residuals")


def _title(fit: Fit) -> str:
    name = fit.name
    words = Vocabulary(fit.series)
    for short, proper in PROPER_NAMES.items():
        name = name.replace(short, proper)
    seen = map(words, fit.data.counted_species)
    return f"{name[0].upper()}{words(name[1:])} equations fitted to {' and '.join(seen)}"


def fit(result: Fit) -> Figure:
    """The longest run with its smoothed states, over a free simulation of it.

    Then come the phase plane, kills or residuals, and a bifurcation diagram, or without a threshold
    its profile likelihood. Last is each learned rate along the species that it belongs to.

    Args:
        result: From `lvfit.fit`.
    """
    if result.status != "converged":
        figure, axs = panels(1, 2)
        dynamics.series(result, ax=axs[0])
        dynamics.phase_plane(result, ax=axs[1])
        return letter_panels(figure, axs, f"{_title(result)}: {result.status}")
    shown = learned.main_curves(result)
    rows = math.ceil(len(shown) / RATES_A_ROW)
    heights = [2, 2, 3.3, 2.4 * rows] if rows else [2, 2, 3.3]
    figure = blank_figure(10.4, sum(heights))
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    middle = grid[2].subgridspec(1, 3)
    axs = [figure.add_subplot(cell) for cell in (grid[0], grid[1], middle[0], middle[1], middle[2])]
    of_longest = partial(result.process.residuals_of, fitted_run.longest_run(result))
    with background() as start:  # The filter can compile while other panels are drawn.
        residuals = start(of_longest) if result.process.method.noises else None
        dynamics.phase_plane(result, ax=axs[2])
        is_found = result.hopf().estimate is not None
        threshold_panel(axs[4], result, result.hopf(), _swings(result) if is_found else None)
        if shown:
            below = grid[3].subgridspec(rows, min(len(shown), RATES_A_ROW))
            learned.draw(result, shown, [figure.add_subplot(below[n]) for n in range(len(shown))])
    fitted_run.draw(result, axs[0], axs[1])
    if residuals:
        _residuals(axs[3], result, residuals.result())
    else:
        curves.kills(result, ax=axs[3])
    return letter_panels(figure, axs, _title(result))
