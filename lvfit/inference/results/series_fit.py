"""The result of fitting equations to a series."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lvfit.core.errors import InputError, whole
from lvfit.core.estimates import Threshold
from lvfit.core.files import plain
from lvfit.core.text import counted
from lvfit.equations import thresholds
from lvfit.equations.model import Equations
from lvfit.inference.data import Data
from lvfit.inference.diagnostics import forecast, regime
from lvfit.inference.diagnostics.checks import Check
from lvfit.inference.diagnostics.states import FittedProcess
from lvfit.inference.likelihoods.assemble import methods, objective_for, prepared
from lvfit.inference.likelihoods.method import model_at
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.options import Options
from lvfit.inference.results.base import Derived, Result
from lvfit.series import schema
from lvfit.series.trials import Trials


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Result):
    """`checks` holds the thresholds at other horizons, on which the verdict rests."""

    name: str
    runs: int
    threshold: Threshold
    checks: list[Check]
    supported: bool = True  # False once a check has shown that the equations miss something.
    options: Options
    series: xr.Dataset
    trials: Trials | None
    definition: type[Equations] | None
    known_data: Data | None = None

    @property
    def method(self) -> str:
        return self.options.method

    @property
    def equations(self) -> type[Equations]:
        if self.definition is None:
            raise InputError(
                f"this needs the class {self.name}: pass it as lvfit.read(path, equations=...)"
            )
        return self.definition

    @property
    def model(self) -> Equations:
        """The equations at the fitted values, with any covariates held at their means."""
        held = self.data.mean_covariates if self.equations.covariates else {}
        return model_at(self.equations, self.values, held)

    @cached_property
    def data(self) -> Data:
        return self.known_data or prepared(self.equations, self.series, self.options)

    @cached_property
    def process(self) -> FittedProcess:
        method = methods()[self.method](self.equations, self.data, self.options)
        return FittedProcess(method, self.values, self.stride, self.series["time"].values)

    @cached_property
    def first_states(self) -> np.ndarray:
        """Where each fitted run starts, as far as its first counts and the fit tell."""
        tracks = (self.process.track(run) for run in range(len(self.data.runs)))
        return np.exp([track.filtered[0] for track in tracks])

    def hopf(self) -> Threshold:
        """The Hopf threshold, with its interval and status."""
        return self.threshold

    def regime(self) -> str:
        """One of "limit cycle", "noise-sustained cycles", "no cycles" or "undecided"."""
        known = self.options.fix.get(self.options.vary)
        is_near = (
            known is not None and self.threshold.status == "found" and self.threshold.covers(known)
        )
        if self.status != "converged" or not self.supported or is_near:
            return regime.UNDECIDED
        return regime.regime(self.model, self.uncertainty)

    def sensitivities(self) -> pd.DataFrame:
        """The threshold's derivative by each parameter, and its change in percent per percent."""
        found = thresholds.sensitivities(self.model, self.options.vary)
        return pd.DataFrame.from_dict(found, orient="index").rename_axis("parameter")

    def states(self) -> xr.Dataset:
        """The true states given all the counts, with `_lower` and `_upper` 95% bands.

        The bands take the fitted parameters as known. A trajectory fit gives its solution.
        """
        return self.process.smoothed()

    def residuals(self) -> xr.Dataset:
        """Standardised errors of one-step predictions. They should look like white noise."""
        return self.process.residuals()

    def forecast(
        self,
        times: ArrayLike,
        *,
        run: Any = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        draws: int = 400,
        seed: int = 0,
    ) -> xr.Dataset:
        """The median and a 95% band for each state, and for a count of it, at later `times`.

        The bands allow for noise and for the uncertainty of the parameters and the last state.
        A covariate is one number, or one for each of `times`, which holds until the next.
        """
        return forecast.forecast(
            self.process, self.uncertainty, times, run, covariates or {}, draws, seed
        )

    def simulate(
        self,
        times: ArrayLike | None = None,
        runs: int = 1,
        seed: int = 0,
        *,
        start: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        **changes: ArrayLike,
    ) -> xr.Dataset:
        """A series from the fitted model, with its noise and observation error.

        `times` default to the data's, and `start` and `covariates` to those of the fitted runs in
        turn. `changes` set parameters of the equations to other values.
        """
        times = np.asarray(np.unique(self.series["time"]) if times is None else times, float)
        if times.ndim != 1 or len(times) < 2 or not (np.diff(times) > 0).all():
            raise InputError("times must be a rising sequence")
        shape = whole("runs", runs, 1, 1_000_000), len(self.data.states)
        starts = np.resize(np.asarray(self.first_states if start is None else start, float), shape)
        changed = self.model.replace(**changes).parameters if changes else {}
        process = replace(self.process, values=self.values | self.equations.flattened(changed))
        unit = {key: value for key, value in self.series.attrs.items() if key == "time_unit"}
        described = {
            "model": self.name,
            "species": list(self.data.species),
            "parameters": process.values,
        }
        series = forecast.simulated(process, starts, times, covariates or {}, seed)
        return series.assign_attrs(schema.attributes(described | {"seed": seed, **unit}))

    def _objective(self) -> Objective:
        return objective_for(self.process.method, self.trials)[0]

    @property
    def _declaring(self) -> type[Equations]:
        return self.equations

    def _derived(self) -> dict[str, Derived]:
        can_vary = self.options.vary in self.equations.declared and self.model.is_autonomous
        if not can_vary or self.threshold.status not in ("found", "unidentified"):
            return {}
        inverse_at = thresholds.inverse_threshold_near(self.model, self.options.vary)

        def hopf(values: Mapping[str, Any]) -> float:
            inverse = inverse_at(np.array([values[n] for n in self.equations.flat_names], float))[0]
            return 1 / inverse if inverse > 0 else np.inf

        return {"hopf": hopf}

    def _stored(self) -> tuple[xr.Dataset, dict[str, Any]]:
        return self.series, {
            "name": self.name,
            "runs": self.runs,
            "supported": self.supported,
            "threshold": plain(self.threshold),
            "checks": plain(self.checks),
            "options": asdict(self.options),
            "trials": None if self.trials is None else plain(asdict(self.trials)),
        }

    def to_pandas(self) -> pd.DataFrame:
        """A row for each parameter, and one for the threshold."""
        frame, hopf = super().to_pandas(), self.threshold
        frame.loc["hopf"] = np.array([hopf.estimate, hopf.lower, hopf.upper], float)
        return frame

    def to_dict(self) -> dict[str, Any]:
        first = {
            "status": self.status,
            "model": self.name,
            "method": self.method,
            "runs": self.runs,
        }
        last = {
            "hopf": self.threshold,
            "supported": self.supported,
            "checks": self.checks,
            "noise": self.options.noise,
        }
        return plain(
            first | super().to_dict() | last | {"time_unit": self.series.attrs.get("time_unit")}
        )

    def __str__(self) -> str:
        unit = self.series.attrs.get("time_unit")
        lines = [
            f"{self.name} by {self.method}: {self.status}",
            f"{counted(self.runs, 'run')}, {counted(self.observations, 'observation')}, "
            f"{self._quality()}" + (f"; rates are per {unit}" if unit else ""),
            self._table(),
            f"Hopf threshold: {self.threshold}",
            *(f"- {note}" for note in self.notes),
        ]
        return "\n".join(lines)
