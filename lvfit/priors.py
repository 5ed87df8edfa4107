"""Prior densities. A prior is any JAX function from a parameter's value to its log density."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from lvfit.core.errors import InputError
from lvfit.core.parameters import Parameter

__all__ = ["LogNormal", "Normal", "Uniform"]


@dataclass(frozen=True)
class Normal:
    """Cut at zero for a parameter that cannot be negative."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        Parameter().checked("a prior's mean", self.mean)
        Parameter(above=0).checked("a prior's sd", self.sd)

    def __call__(self, value: Any) -> Any:
        return jax.scipy.stats.norm.logpdf(value, self.mean, self.sd)


@dataclass(frozen=True)
class LogNormal(Normal):
    """`mean` and `sd` are those of the natural logarithm."""

    def __call__(self, value: Any) -> Any:
        return super().__call__(jnp.log(value)) - jnp.log(value)


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def __post_init__(self) -> None:
        if not Parameter().checked("low", self.low) < Parameter().checked("high", self.high):
            raise InputError(f"a uniform prior needs low < high, not {self.low} and {self.high}")

    def __call__(self, value: Any) -> Any:
        return jax.scipy.stats.uniform.logpdf(value, self.low, self.high - self.low)
