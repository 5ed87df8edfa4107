"""What every fit offers: estimates, further intervals, a bootstrap and a posterior."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lvfit.core.errors import ComputationError, choose
from lvfit.core.estimates import Estimate
from lvfit.core.files import PathLike, output_file, plain, refuse_replacing
from lvfit.core.text import number, table
from lvfit.inference import bootstrap, differentiable
from lvfit.inference.intervals import BetterOptimum, Uncertainty
from lvfit.inference.objective import Objective
from lvfit.inference.optimise import minimise
from lvfit.inference.search import Optimum, off_the_mirror, polish
from lvfit.series import schema
from lvfit.series.write import write_netcdf

Derived = Callable[[Mapping[str, Any]], Any]
FIT_FORMAT_VERSION = 1


def settled(
    uncertainty: Uncertainty, analyse: Callable[[Uncertainty], Any]
) -> tuple[Uncertainty, Any]:
    """`analyse` at the optimum, starting over whenever a profile comes upon a better one."""
    for _ in range(4):
        try:
            return uncertainty, analyse(replace(uncertainty, watchful=True))
        except BetterOptimum as better:
            optimum = polish(uncertainty.optimum.objective, better.point)
            uncertainty = replace(uncertainty, optimum=optimum)
    return uncertainty, analyse(uncertainty)


def all_estimates(
    uncertainty: Uncertainty, fixed_by_user: Mapping[str, float], profiled: bool = True
) -> dict[str, Estimate]:
    objective, values = uncertainty.optimum.objective, uncertainty.optimum.values
    found = {name: Estimate(value, value, value) for name, value in fixed_by_user.items()}
    for index, own in enumerate(objective.free):
        found[own.name] = uncertainty.of_unknown(index) if profiled else Estimate(values[own.name])
    return {own.name: found[own.name] for own in objective.unknowns if own.name in found}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """`values` is the optimum itself, with every parameter, even one that the data leave open."""

    status: str
    log_likelihood: float
    observations: int
    parameters: dict[str, Estimate]
    values: dict[str, float]
    free: tuple[str, ...]
    stride: float
    notes: list[str]

    @staticmethod
    def fields_of(optimum: Optimum) -> dict[str, Any]:
        return {
            "status": "converged" if optimum.converged else "failed",
            "log_likelihood": optimum.log_likelihood,
            "observations": optimum.objective.observations,
            "values": optimum.values,
            "free": tuple(own.name for own in optimum.objective.free),
            "stride": optimum.objective.settings["stride"],
        }

    def _objective(self) -> Objective:
        raise NotImplementedError

    def _stored(self) -> tuple[xr.Dataset, dict[str, Any]]:
        """The data, and the fields that this kind of result adds."""
        raise NotImplementedError

    def _derived(self) -> dict[str, Derived]:
        """Quantities that a bootstrap or a posterior reports without being asked."""
        return {}

    @property
    def _robust(self) -> bool:
        return True

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.status != "converged":
            raise ComputationError("this fit failed, so nothing can be derived from it")
        held = {name: value for name, value in self.values.items() if name not in self.free}
        objective = self._objective().fixing(held).with_settings(stride=self.stride)
        point = off_the_mirror(objective, objective.point(self.values))
        slope = objective.slope(point)
        hessian = objective.hessian(point, slope.information)
        return Uncertainty(Optimum(objective, point, slope.value, True, hessian), self._robust)

    @property
    def aicc(self) -> float:
        """Comparable between fits of the same data by the same method."""
        size, spare = len(self.free), self.observations - len(self.free) - 1
        correction = 2 * size * (size + 1) / spare if spare > 0 else np.inf
        return 2 * size - 2 * self.log_likelihood + correction

    def interval(self, quantity: Derived) -> Estimate:
        """The profile interval of a function of the parameters, such as `lambda p: 1 / p["h"]`."""
        values = self.uncertainty.optimum.objective.values

        def at(points: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return np.array([quantity(values(point)) for point in points], float)

        return self.uncertainty.of_quantity(at)

    def profile(self, name: str, values: Any) -> pd.Series:
        """The highest log-likelihood with one parameter held at each of `values`."""
        objective = self.uncertainty.optimum.objective
        own = objective.free[self.free.index(choose("free parameter", name, self.free))]
        found, last = {}, {True: self.values, False: self.values}
        for value in sorted(
            map(own.checked, values),
            key=lambda v: abs(own.coordinate(v) - own.coordinate(self.values[name])),
        ):
            held, side = objective.fixing({name: value}), value > self.values[name]
            minimum = minimise(held, held.point(last[side], inside=0.05))
            found[value], last[side] = -minimum.value, held.values(minimum.point)
        return pd.Series(found, name="log_likelihood").rename_axis(name).sort_index()

    def bootstrap(self, repeats: int = 200, seed: int = 0, **derived: Derived) -> xr.Dataset:
        """Refits with runs, blocks of time or trials resampled. `lvfit.intervals` sums it up."""
        return bootstrap.resample(
            self.uncertainty.optimum, repeats, seed, self._derived() | derived
        )

    def posterior(
        self,
        priors: Mapping[str, Callable[[Any], Any]] | None = None,
        *,
        chains: int = 4,
        draws: int = 1000,
        warmup: int = 500,
        seed: int = 0,
        **derived: Derived,
    ) -> xr.Dataset:
        """Draws by NUTS over (chain, draw). Each variable's attributes hold R-hat and ESS."""
        from lvfit.inference.posterior import sample

        sizes = (chains, draws, warmup)
        return sample(
            self.uncertainty.optimum, priors or {}, *sizes, seed, self._derived() | derived
        )

    def log_likelihood_function(self) -> Callable[[Mapping[str, Any]], Any]:
        """A plain JAX function of a dict of parameters. Those left out keep their fitted values.

        It can be jitted, mapped and differentiated. Use it under `jax.enable_x64()`.
        """
        objective = self.uncertainty.optimum.objective.with_settings(stride=self.stride / 4)
        return differentiable.log_likelihood(objective, self.values)

    def to_pandas(self) -> pd.DataFrame:
        rows = {name: estimate.to_dict() for name, estimate in self.parameters.items()}
        return pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("parameter")

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "observations": self.observations,
            "log_likelihood": self.log_likelihood,
            "aicc": self.aicc,
            "parameters": self.parameters,
            "notes": self.notes,
        }

    def record(self) -> dict[str, Any]:
        """Everything but the data, in JSON's types, with infinite values kept."""
        kept = ("status", "log_likelihood", "observations", "values", "free", "stride", "notes")
        common = {name: getattr(self, name) for name in kept} | {
            "parameters": plain(self.parameters)
        }
        return {"kind": type(self).__name__, **common, **self._stored()[1]}

    def save(self, path: PathLike) -> Path:
        """Write the fit with its data to a `.nc` file, which `lvfit.read` opens."""
        file = output_file(path, (".nc",))
        refuse_replacing(file, self._stored()[0].encoding.get("source"))
        record = {
            "fit_format_version": FIT_FORMAT_VERSION,
            "versions": schema.versions(),
            **self.record(),
        }
        write_netcdf(self._stored()[0].assign_attrs(fit=json.dumps(record, default=plain)), file)
        return file

    def _table(self) -> str:
        def row(name: str, own: Estimate) -> tuple[str, str, str]:
            endless = own.estimate is None and own.lower and own.upper is None
            value = "unbounded" if endless else number(own.estimate)
            return (
                (name, value, own.interval)
                if name in self.free
                else (name, number(self.values[name]), "fixed")
            )

        return table(
            [
                ("parameter", "estimate", "95% interval"),
                *(row(*item) for item in self.parameters.items()),
            ]
        )

    def _quality(self) -> str:
        return f"log-likelihood {self.log_likelihood:,.3f}, AICc {self.aicc:,.2f}"
