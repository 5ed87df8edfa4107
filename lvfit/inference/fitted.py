"""The result of fitting equations to a series."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lvfit.core.errors import InputError, valid_seed, whole
from lvfit.core.estimates import Threshold
from lvfit.core.files import plain
from lvfit.core.text import counted
from lvfit.equations import thresholds
from lvfit.equations.model import Equations
from lvfit.inference import states, verdict
from lvfit.inference.data import Data
from lvfit.inference.estimation import objective_for, prepared
from lvfit.inference.objective import Objective
from lvfit.inference.options import Options
from lvfit.inference.regime import regime
from lvfit.inference.result import Derived, Result
from lvfit.series import schema
from lvfit.series.trials import Trials


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Result):
    """`checks` holds the thresholds at other horizons, on which the verdict rests."""

    name: str
    runs: int
    threshold: Threshold
    checks: list[verdict.Check]
    supported: bool = True  # False once a check has shown that the equations miss something.
    options: Options
    series: xr.Dataset
    trials: Trials | None
    definition: type[Equations] | None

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
        """The equations at the fitted values."""
        return verdict.model_at(self.equations, self.values)

    @cached_property
    def data(self) -> Data:
        return prepared(self.equations, self.series, self.options)

    @cached_property
    def first_states(self) -> np.ndarray:
        """Where each fitted run starts, as far as its first counts and the fit tell."""
        tracks = (states.track(self, index, self.values) for index in range(len(self.data.runs)))
        return np.exp([track.filtered[0] for track in tracks])

    def hopf(self) -> Threshold:
        """The Hopf threshold, with its interval and status."""
        return self.threshold

    def regime(self) -> str:
        """One of "limit cycle", "noise-sustained cycles", "no cycles" or "undecided"."""
        return regime(self)

    def sensitivities(self) -> pd.DataFrame:
        """The threshold's derivative by each parameter, and its change in percent per percent."""
        found = thresholds.sensitivities(self.model, self.options.vary)
        return pd.DataFrame.from_dict(found, orient="index").rename_axis("parameter")

    def states(self) -> xr.Dataset:
        """The true states given all the counts, with `_lower` and `_upper` 95% bands.

        The bands take the fitted parameters as known. A trajectory fit gives its solution.
        """
        return states.smoothed(self)

    def residuals(self) -> xr.Dataset:
        """Standardised errors of one-step predictions. They should look like white noise."""
        return states.residuals(self)

    def forecast(
        self, times: Any, *, run: Any = None, draws: int = 400, seed: int = 0
    ) -> xr.Dataset:
        """The median and a 95% band for each state, and for a count of it, at later `times`.

        The bands allow for noise and for the uncertainty of the parameters and the last state.
        """
        return states.forecast(self, times, run, draws, seed)

    def simulate(
        self,
        times: Any = None,
        runs: int = 1,
        seed: int = 0,
        *,
        start: Any = None,
        **changes: float,
    ) -> xr.Dataset:
        """A series from the fitted model, with its noise and observation error.

        `times` default to the data's, and `start` to the first states of the fitted runs in turn.
        `changes` set parameters of the equations to other values.
        """
        times = np.asarray(self.series["time"] if times is None else times, float)
        if times.ndim != 1 or len(times) < 2 or not (np.diff(times) > 0).all():
            raise InputError("times must be a rising sequence")
        runs, random = whole("runs", runs, 1, 1_000_000), np.random.default_rng(valid_seed(seed))
        start = self.first_states if start is None else start
        starts = np.resize(np.asarray(start, float), (runs, len(self.data.states)))
        values = self.values | self.model.replace(**changes).parameters if changes else self.values
        true = states.paths(self, values, starts, times, random)
        seen = states.observed(self, self.values, true, random)
        variables = {name: (schema.DIMS, seen[:, :, i]) for i, name in enumerate(self.data.states)}
        unit = {key: value for key, value in self.series.attrs.items() if key == "time_unit"}
        described = {"model": self.name, "parameters": values, "seed": seed, **unit}
        return xr.Dataset(
            variables, {"run": np.arange(runs), "time": times}, schema.attributes(described)
        )

    def _objective(self) -> Objective:
        return objective_for(self.equations, self.data, self.trials, self.options)[0]

    def _derived(self) -> dict[str, Derived]:
        def hopf(values: Any) -> float:
            arrays = {name: np.array([value]) for name, value in values.items()}
            inverse = thresholds.inverse_thresholds(self.model, self.options.vary, arrays)[0]
            return 1 / inverse if inverse > 0 else np.inf

        return {"hopf": hopf} if self.threshold.status in ("found", "unidentified") else {}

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
        frame, own = super().to_pandas(), self.threshold
        frame.loc["hopf"] = np.array([own.estimate, own.lower, own.upper], float)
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

    __repr__ = __str__
