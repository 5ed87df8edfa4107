"""An equation model states its events once. Drift, noise and likelihoods derive from them."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from lvfit.core.errors import InputError, choose
from lvfit.core.estimates import Threshold
from lvfit.core.parameters import Parameterised

LOWEST_LOG = -200.0  # Rates per head have reached their limit here, and products do not underflow.


class Event(NamedTuple):
    rate: Any
    changes: dict[str, Any]
    random: bool


def event(rate: Any, **changes: Any) -> Event:
    """Something that happens at random, `rate` times in unit time, and changes some states."""
    return Event(rate, changes, random=True)


def flow(rate: Any, **changes: Any) -> Event:
    """A steady change, which adds no noise and has no tally."""
    return Event(rate, changes, random=False)


class Sketch(NamedTuple):
    """A rough, local picture of a cycle, from which a fit starts. Rates are per unit time."""

    prey: float
    predator: float
    predation: float  # Kills per prey.
    conversion: float  # Change in the predators' growth rate for a relative change in prey.
    damping: float
    saturation: float  # Share of a predator's time that goes to handling.


def summed(terms: Sequence[Any]) -> Any:
    return reduce(operator.add, terms) if terms else 0.0


def partial_derivative(function: Callable[[list[Any]], Any], along: int) -> Callable[..., Any]:
    """The derivative by one entry of a list of scalars. Unlike `jacfwd`, it skips the zeros."""

    def derivative(point: list[Any]) -> Any:
        def moved(value: Array) -> Any:
            return function([*point[:along], value, *point[along + 1 :]])

        return jax.jvp(moved, (point[along],), (jnp.ones_like(point[along]),))[1]

    return derivative


class Equations(Parameterised):
    """Differential equations for positive states. Subclass it and write `events`."""

    states: ClassVar[tuple[str, ...]] = ("prey", "predator")
    hopf_parameter: ClassVar[str] = "K"

    def events(self, *args: Any, **kwargs: Any) -> dict[str, Event]:
        """Each event by name, given the states as arguments in the order of `states`."""
        raise InputError(f"{self.name} must define events")

    def _totals(self, state: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        events = self.events(*state).values()
        for changed in {name for one in events for name in one.changes}:
            choose("state", changed, self.states)
        moves = [
            [(e, e.changes[name]) for e in events if name in e.changes] for name in self.states
        ]
        return (
            [summed([e.rate * change for e, change in own]) for own in moves],
            [summed([e.rate * change**2 for e, change in own if e.random]) for own in moves],
        )

    def drift(self, state: Sequence[Any]) -> list[Any]:
        """The rate of change of each state."""
        return self._totals(state)[0]

    def per_head(self, log_state: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """For each state, its drift and the variance that events add, both over the state."""
        state = [jnp.exp(jnp.maximum(value, LOWEST_LOG)) for value in log_state]
        drift, variance = self._totals(state)
        return (
            [own / size for own, size in zip(drift, state, strict=True)],
            [own / size for own, size in zip(variance, state, strict=True)],
        )

    def growth(self, log_state: Array) -> Array:
        """The rate of change of each log state."""
        return jnp.stack(self.per_head(list(log_state))[0])

    def pace(self, log_state: list[Any]) -> Array:
        """How fast the log states or their growth can change: one over the shortest time scale."""

        def growth(point: list[Any]) -> list[Any]:
            return self.per_head(point)[0]

        slopes = [partial_derivative(growth, along)(log_state) for along in range(len(log_state))]
        return jnp.sqrt(
            summed([rate**2 for rates in (growth(log_state), *slopes) for rate in rates])
        )

    @classmethod
    def from_sketch(cls, sketch: Sketch) -> dict[str, float] | None:
        """Parameters that give roughly this cycle, if the model can tell."""
        return None

    @classmethod
    def completed(cls, series: xr.Dataset) -> xr.Dataset:
        """The series with any state added that follows from its other columns."""
        return series

    def usual_state(self) -> Sequence[float] | None:
        """Where to look first for the equilibrium. Worth giving if there are several."""
        return None

    def coexistence(self) -> Array | None:
        """The equilibrium with all states positive (NaN if none), if the model can tell."""
        return None

    def inverse_threshold(self) -> Array | None:
        """One over the Hopf point in `hopf_parameter`, if the model can tell; at most 0 if none.

        It passes smoothly through zero where the threshold moves off to infinity.
        """
        return None

    def why_no_threshold(self) -> str:
        return f"no Hopf point in {self.hopf_parameter} was found"

    def invariant(self, *args: Any, **kwargs: Any) -> Any:
        """A function of the states that is constant along solutions, or only falls, or None."""
        return None

    def equilibrium(self) -> np.ndarray | None:
        """The states at which all coexist, or None."""
        from lvfit.equations.stability import equilibrium

        return equilibrium(self)

    def eigenvalues(self) -> np.ndarray | None:
        """Those of the Jacobian at the equilibrium, largest real part first."""
        from lvfit.equations.stability import eigenvalues

        return eigenvalues(self)

    def hopf(self, vary: str | None = None) -> Threshold:
        """The value of a parameter, by default `hopf_parameter`, at which cycles begin."""
        from lvfit.equations.thresholds import hopf

        return hopf(self, vary)
