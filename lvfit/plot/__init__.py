"""Figures. A function of one panel takes `ax=` and returns it; the others return a Figure."""

from lvfit.plot.curves import comparison, kills, kills_by_predators, response
from lvfit.plot.diagrams import bifurcation, onset, stability_map, sweep_map, sweep_maps, thresholds
from lvfit.plot.dynamics import forecast, phase_plane, series
from lvfit.plot.fits import fit, profile, treatments
from lvfit.plot.learned import rates
from lvfit.plot.reports import measurement, report, validation, write_report
from lvfit.plot.style import save
from lvfit.plot.surrogates import posterior, sensitivity
from lvfit.plot.worlds import animate, snapshot

__all__ = [
    "animate",
    "bifurcation",
    "comparison",
    "fit",
    "forecast",
    "kills",
    "kills_by_predators",
    "measurement",
    "onset",
    "phase_plane",
    "posterior",
    "profile",
    "rates",
    "report",
    "response",
    "save",
    "sensitivity",
    "series",
    "snapshot",
    "stability_map",
    "sweep_map",
    "sweep_maps",
    "thresholds",
    "treatments",
    "validation",
    "write_report",
]
