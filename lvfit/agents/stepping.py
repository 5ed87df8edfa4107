"""The compiled kernels that start a group of runs and advance it by a stretch of steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.agents import mistakes
from lvfit.agents.array_form import ArrayForm
from lvfit.agents.engine import Engine, Form
from lvfit.agents.interventions import Control, restore
from lvfit.agents.loop_form import LoopForm
from lvfit.agents.loops import VECTORISES_LOOPS
from lvfit.agents.model import AgentModel
from lvfit.agents.population import COUNTERS, Population, World
from lvfit.core.kernels import Kernel, as_one_call

FORMS: dict[str, type[Form]] = {"loop": LoopForm, "array": ArrayForm}
STRETCH = 256  # Most steps in one call. It is fixed so that a new run length does not recompile.


class Record(NamedTuple):
    states: dict[str, Any]
    tallies: dict[str, Any]


Progress = tuple[Array, World, Record, list[Array]]


def as_arrays(model: AgentModel) -> AgentModel:
    """The model with 32-bit parameters, whatever JAX's mode and however a value was typed."""
    return jax.tree.map(lambda v: np.int32(v) if isinstance(v, int) else np.float32(v), model)


def _number(value: Any) -> Array:
    value = jnp.asarray(value)
    return value.astype(jnp.float32 if jnp.issubdtype(value.dtype, jnp.floating) else jnp.int32)


def _states(model: AgentModel, world: World, engine: Engine) -> dict[str, Array]:
    counts = {"prey": world.prey.count, "predator": world.predator.count}
    return jax.tree.map(
        _number, mistakes.checked_numbers("census", model.census(world, engine)) | counts
    )


def first_world(
    form: Form, capacities: tuple[int, ...], model: AgentModel, key: Array, counts: Array
) -> tuple[World, dict[str, Array]]:
    engine = Engine(form, key, jnp.int32(0), starting=True)
    world = World(
        engine.populate(capacities[0], counts[0], model.new_prey),
        engine.populate(capacities[1], counts[1], model.new_predator),
        jax.tree.map(jnp.asarray, model.init(engine)),
    )
    return world, _states(model, world, engine)


def next_world(
    form: Form,
    model: AgentModel,
    key: Array,
    step: Array,
    world: World,
    controls: tuple[Control, ...] | None = None,
) -> tuple[World, Record]:
    def opened(population: Population, control: Control) -> Population:
        zeros: dict[str, Any] = dict.fromkeys(COUNTERS, jnp.int32(0))
        flags: dict[str, Any] = {
            "fertile": jnp.asarray(control.fertile),
            "mortal": jnp.asarray(control.mortal),
        }
        return replace(population, **zeros, **flags)

    engine = Engine(form, key, step)
    prey, predator = map(opened, world[:2], controls or (Control(), Control()))
    earlier, result = world, model.step(World(prey, predator, world.environment), engine)
    world, extra = mistakes.checked_step(earlier, result)
    prey, predator = map(engine.compact, world[:2], earlier[:2])
    if controls:
        prey = restore(engine, prey, controls[0], model.new_prey)
        predator = restore(engine, predator, controls[1], model.new_predator)
        extra |= {"prey_adjusted": prey.adjusted, "predator_adjusted": predator.adjusted}
    tallies = extra | {
        "kills": prey.killed,
        "prey_births": prey.born,
        "prey_deaths": prey.died,
        "predator_births": predator.born,
        "predator_deaths": predator.died,
        "refused_births": prey.refused + predator.refused,
    }
    world, engine.step = World(prey, predator, world.environment), step + 1
    return world, Record(_states(model, world, engine), jax.tree.map(_number, tallies))


@cache
def starter(form_name: str, capacities: tuple[int, ...]) -> Callable[..., Any]:
    form = FORMS[form_name]

    def start(model: AgentModel, keys: Array, counts: Array) -> Any:
        return form.over_runs(
            lambda own: first_world(form(), capacities, model, *own), (keys, counts)
        )

    return Kernel(start, x64=False, scalar=form is LoopForm)


@cache
def advancer(form_name: str) -> Callable[..., Any]:
    form = FORMS[form_name]

    def advance(
        model: AgentModel, first: Array, steps: Array, in_use: Array, *by_run: Any
    ) -> tuple[World, Record]:
        def run(own: tuple[Array, Array, World, Any]) -> tuple[World, Record]:
            used, key, world, controls = own

            def step(done: Array, world: World, scratch: Any) -> tuple[World, Record, Any]:
                now, primitives = jax.tree.map(lambda column: column[done], controls), form(scratch)
                world, row = next_world(primitives, model, key, first + done, world, now)
                return world, row, primitives.results

            def record(state: Progress) -> Progress:
                done, world, records, scratch = state
                world, row, scratch = step(done, world, scratch)
                records = jax.tree.map(
                    lambda column, value: lax.dynamic_update_index_in_dim(column, value, done, 0),
                    records,
                    row,
                )
                return done + 1, world, records, scratch

            def unfinished(state: Progress) -> Array:
                done, world, _, _ = state
                overflowed = form.in_any_run(world.prey.wanted + world.predator.wanted > 0)
                return (done < steps) & form.in_any_run(used) & ~overflowed

            _, row, scratch = jax.eval_shape(step, jnp.int32(0), world, [])
            blank = jax.tree.map(lambda value: jnp.zeros(STRETCH, value.dtype), row)
            # XLA splits a kernel that copies large worlds. Each step can still be one call.
            return lax.while_loop(
                unfinished,
                as_one_call(record) if form is LoopForm and VECTORISES_LOOPS else record,
                (jnp.int32(0), world, blank, jax.tree.map(jnp.zeros_like, scratch)),
            )[1:3]

        return form.over_runs(run, (in_use, *by_run))

    return Kernel(advance, x64=False, scalar=form is LoopForm)
