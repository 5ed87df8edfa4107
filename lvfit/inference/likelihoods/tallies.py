"""Which of the equations' events can be counted, and what each does to the states."""

from numbers import Real
from typing import Any

import jax
import numpy as np
from jax import Array

from lvfit.core.kernels import once
from lvfit.equations.dynamics import Event, event
from lvfit.equations.model import Equations


def with_turnover(model: Equations, turnover: Any, state: list[Any]) -> dict[str, Event]:
    """The first species may also die at a rate `turnover` that further births make up for."""
    events, prey = (
        {name: one for name, one in model.rates(state).items() if one.random},
        model.species[0],
    )
    if f"{prey}_births" in events:
        events.setdefault(f"{prey}_deaths", event(0.0, **{prey: -1}))
        extra = turnover * state[model.states.index(prey)]
        for name in (f"{prey}_births", f"{prey}_deaths"):
            events[name] = events[name]._replace(rate=events[name].rate + extra)
    return events


@once
def tallied_changes(equations: type[Equations]) -> dict[str, dict[str, float]]:
    """For each tally, what one event does to each state. NaN where that is no constant."""
    found = {}

    def look(vector: Array) -> None:
        inputs = dict.fromkeys(equations.inputs, vector[0])
        model, state = (
            equations.from_vector(vector).with_inputs(**inputs),
            [vector[0]] * len(equations.states),
        )
        model.drift(state)
        for name, one in with_turnover(model, vector[0], state).items():
            found[name] = {
                key: float(v) if isinstance(v, Real) else np.nan for key, v in one.changes.items()
            }

    with jax.enable_x64(True):
        jax.eval_shape(look, np.ones(len(equations.flat_names) + 1))
    return dict(sorted(found.items()))
