"""Opens a saved fit. Opening one never runs code that the file names."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from lvfit.core.errors import InputError
from lvfit.core.estimates import Estimate, Threshold
from lvfit.equations.extensions.drivers import drivers_from_json, with_drivers
from lvfit.equations.model import Equations
from lvfit.equations.models.catalogue import as_equations
from lvfit.inference.diagnostics.stability import Stability
from lvfit.inference.options import Options
from lvfit.inference.results.base import FIT_FORMAT_VERSION
from lvfit.inference.results.response_fit import Difference, ResponseFit
from lvfit.inference.results.series_fit import Fit
from lvfit.series.trials import Trials


def _trials(record: dict[str, Any]) -> Trials:
    arrays: dict[str, Any] = {
        name: np.array(value) for name, value in record.items() if isinstance(value, list)
    }
    return Trials(**(record | arrays | {"notes": record["notes"]}))


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    header = ("kind", "versions", "fit_format_version")
    fields = {name: value for name, value in record.items() if name not in header}
    fields.setdefault("effective_unknowns", len(record["free"]))  # Version 1 lacks it.
    return fields | {
        "parameters": {name: Estimate(**ends) for name, ends in record["parameters"].items()},
        "free": tuple(record["free"]),
        "trials": record["trials"] and _trials(record["trials"]),
    }


def _response(record: dict[str, Any]) -> ResponseFit:
    differences = [
        Difference(**(row | {"difference": Estimate(**row["difference"])}))
        for row in record["differences"]
    ]
    groups = {label: _response(group) for label, group in record["groups"].items()}
    return replace(ResponseFit(**_fields(record)), groups=groups, differences=differences)


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Those fits assumed their form, and an energy budget's dispersal time was a constant."""
    was_constant = {"dispersal": 25.0} if "killing_by_family" in record["values"] else {}
    return record | {
        "values": was_constant | record["values"],
        "threshold_assuming_form": record["threshold"],
        "thresholds_by_label": {},
        "flexible_record": None,
        **{name: [] for name in ("curves", "departures", "advice")},
    }


def _from_version_5(record: dict[str, Any]) -> dict[str, Any]:
    """Those fits left out the rows in which a species was absent, and bounded no noise."""
    noises = [name for name in record["free"] if name.startswith(("spread_", "environmental_"))]
    bounds = dict.fromkeys(noises, (-np.inf, np.inf))
    return record | {"options": record["options"] | {"coexisting_only": True, "bounds": bounds}}


def load(dataset: xr.Dataset, equations: type[Equations] | None) -> Fit | ResponseFit:
    """`equations` supplies a class of the user's own, which the file cannot hold."""
    series = dataset.drop_encoding()
    series.attrs = dict(series.attrs)
    record = json.loads(series.attrs.pop("fit"))
    version = record["fit_format_version"]
    if version > FIT_FORMAT_VERSION:
        raise InputError(f"this fit has format version {version}; upgrade lvfit")
    if 1 < version < 5:
        raise InputError(
            f"this fit has format version {version}, which no release wrote; fit again"
        )
    if record["kind"] == ResponseFit.__name__:
        return _response(record)
    if version == 1:
        record = _from_version_1(record)
    if version <= 5:
        record = _from_version_5(record)
    # Older fits have the plural.
    record["name"] = record["name"].replace(" with 1 stages of ", " with 1 stage of ")
    drivers = drivers_from_json(record.pop("drivers", ()))
    period = record.pop("period", None)
    if equations is None:
        with suppress(InputError):
            equations = as_equations(record["name"])
    if equations is not None:
        is_named = equations.name == record["name"]
        if is_named and (drivers or period) and equations.without_drivers() is equations:
            equations = with_drivers(equations, drivers, period)
        if not is_named or not set(equations.flat_names) <= set(record["values"]):
            raise InputError(f"this is a fit of {record['name']}, not of {equations.name}")
    by_label = record["thresholds_by_label"]
    new = record.get("threshold_of_new_label")
    bounds = {name: tuple(ends) for name, ends in record["options"].get("bounds", {}).items()}
    restored: dict[str, Any] = {
        "threshold": Threshold(**record["threshold"]),
        "threshold_assuming_form": Threshold(**record["threshold_assuming_form"]),
        "thresholds_by_label": {label: Threshold(**one) for label, one in by_label.items()},
        "threshold_of_new_label": new and Threshold(**new),
        "known_stability": (known := record.get("known_stability")) and Stability.from_dict(known),
        "stored_drivers": {"drivers": drivers, "period": period},
        "options": Options(**(record["options"] | {"device": "cpu", "bounds": bounds})),
    }
    return Fit(**(_fields(record) | restored), series=series, definition=equations)
