"""A run's first world and its steps, as functions to be traced."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.agents.covariates import tables_of
from lvfit.agents.forms.array_form import ArrayForm
from lvfit.agents.forms.form import Form
from lvfit.agents.forms.loop_form import LoopForm
from lvfit.agents.forms.loops import BLOCK, VECTORISES_LOOPS, get, put
from lvfit.agents.interventions import Control, restore
from lvfit.agents.model import AgentModel
from lvfit.agents.rules import mistakes
from lvfit.agents.rules.engine import Engine
from lvfit.agents.state.labelled import Labelled
from lvfit.agents.state.population import COUNTERS, Population, World
from lvfit.core.derivatives import is_traced
from lvfit.core.devices import cpu
from lvfit.core.kernels import as_one_call, memoise
from lvfit.series.schema import predation_tallies

XlaForm = LoopForm | ArrayForm
XLA_FORMS: dict[str, type[XlaForm]] = {"loop": LoopForm, "array": ArrayForm}


class Record(NamedTuple):
    states: dict[str, Any]
    tallies: dict[str, Any]


Progress = tuple[Array, World, Record, Any, list[Array]]


def as_arrays(model: AgentModel) -> AgentModel:
    """The model with 32-bit parameters, whatever JAX's mode and however a value was typed.

    Its covariates are those of step 0.
    """

    def narrowed(name: str, value: Any) -> Any:
        declared = model.declared[name]
        dtype = np.int32 if declared.whole else np.float32
        return value if declared.shapes else (jnp if is_traced(value) else np).asarray(value, dtype)

    arrays = model.unchecked({name: narrowed(name, v) for name, v in model.parameters.items()})
    first = {name: values[0].astype(np.float32) for name, values in tables_of(model).items()}
    return arrays.with_covariate_values(first)


def engine_for(
    form: Form, model: AgentModel, key: Array, step: Array, starting: bool = False
) -> Engine:
    return Engine(form, key, step, starting, model.step_length, model.covariate_values)


def _number(value: Any) -> Array:
    value = jnp.asarray(value)
    return value.astype(jnp.float32 if jnp.issubdtype(value.dtype, jnp.floating) else jnp.int32)


def census_of(model: AgentModel, world: World, engine: Engine) -> dict[str, Array]:
    """The counts, and the census's single numbers."""
    counts = {name: one.count for name, one in zip(model.species, world.populations, strict=True)}
    numbers, _ = mistakes.checked_census(model.census(world, engine), model.species)
    return jax.tree.map(_number, numbers | counts)


def arrays_of(model: AgentModel, world: World, engine: Engine) -> dict[str, Array]:
    """The census's arrays that are on record. Before `census_of`, it sees the same draws."""
    if not model.recorded_arrays:
        return {}
    apart = copy(engine)
    apart.form = type(engine.form)()  # It may be inside a loop, which no scratch array can leave.
    _, arrays = mistakes.checked_census(model.census(world, apart), model.species)
    return {name: _number(arrays[name].values) for name in model.recorded_arrays}


def _populated(
    form: Form, capacities: tuple[int, ...], model: AgentModel, key: Array, counts: Array
) -> tuple[World, Engine]:
    engine = engine_for(form, model, key, jnp.int32(0), starting=True)
    populations = [
        engine.populate(capacities[index], counts[index], model.newcomer(name))
        for index, name in enumerate(model.species)
    ]
    return World(*populations, environment=jax.tree.map(jnp.asarray, model.init(engine))), engine


def first_world(
    form: Form, capacities: tuple[int, ...], model: AgentModel, key: Array, counts: Array
) -> tuple[World, dict[str, Array]]:
    world, engine = _populated(form, capacities, model, key, counts)
    return world, arrays_of(model, world, engine) | census_of(model, world, engine)


@memoise
def _start_shapes(
    structure: Any, leaves: tuple[Any, ...], capacities: tuple[int, ...]
) -> tuple[World, dict[str, Labelled]]:
    arrays = {}

    def start(model: AgentModel, key: Array, counts: Array) -> World:
        world, engine = _populated(LoopForm(), capacities, model, key, counts)
        _, found = mistakes.checked_census(model.census(world, engine), model.species)
        for name, array in found.items():
            arrays[name] = replace(array, values=_type_of(_number(array.values)))
        return world

    counts = np.zeros(len(capacities), np.int32)
    with jax.enable_x64(False):
        world = jax.eval_shape(start, structure.unflatten(leaves), np.zeros(2, np.uint32), counts)
    return jax.tree.map(_type_of, world), arrays


def _type_of(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def start_shapes(
    model: AgentModel, capacities: tuple[int, ...]
) -> tuple[World, dict[str, Labelled]]:
    """The shapes and types of a world with so many slots for each species, and of its arrays."""
    leaves, structure = jax.tree.flatten(as_arrays(model))
    return _start_shapes(structure, tuple(map(_type_of, leaves)), capacities)


def world_shapes(model: AgentModel, capacities: tuple[int, ...]) -> World:
    return start_shapes(model, capacities)[0]


def stepped(
    engine: Engine, model: AgentModel, world: World, controls: tuple[Control, ...] | None
) -> tuple[World, dict[str, Array]]:
    """The world after the engine's step, and that step's tallies."""

    def opened(population: Population, control: Control) -> Population:
        zeros: dict[str, Any] = dict.fromkeys(COUNTERS, jnp.int32(0))
        flags: dict[str, Any] = {
            "fertile": jnp.asarray(control.fertile),
            "mortal": jnp.asarray(control.mortal),
        }
        return replace(population, **zeros, **flags)

    populations = list(map(opened, world.populations, controls or [Control()] * len(world)))
    earlier, result = world, model.step(World(*populations, environment=world.environment), engine)
    world, tallies = mistakes.checked_step(earlier, result, model.species)
    populations, killed = list(world.populations), predation_tallies(model.species)
    for index, name in enumerate(model.species):
        versions = (populations[index], earlier.populations[index])
        if controls:
            populations[index] = restore(engine, *versions, controls[index], model.newcomer(name))
            tallies[f"{name}_adjusted"] = populations[index].adjusted
        else:
            populations[index] = engine.compact(*versions)
        tallies |= {killed[name]: populations[index].killed} if name in killed else {}
        tallies |= {f"{name}_births": populations[index].born}
        tallies |= {f"{name}_deaths": populations[index].died}
    tallies["refused_births"] = sum(population.refused for population in populations)
    engine.step += 1
    return World(*populations, environment=world.environment), jax.tree.map(_number, tallies)


def next_world(
    form: Form,
    model: AgentModel,
    key: Array,
    step: Array,
    world: World,
    controls: tuple[Control, ...] | None = None,
) -> tuple[World, Record]:
    engine = engine_for(form, model, key, step)
    world, tallies = stepped(engine, model, world, controls)
    return world, Record(arrays_of(model, world, engine) | census_of(model, world, engine), tallies)


def step_shapes(form: Form, model: AgentModel, controls: tuple[Control, ...] | None) -> Record:
    """The types in one step's record, by tracing it. `model` holds arrays."""
    like = world_shapes(model, (2 * BLOCK,) * len(model.species))
    world = world_shapes(model, tuple(one.capacity * bool(one.traits) for one in like.populations))
    with jax.enable_x64(False), jax.default_device(cpu()), mistakes.explained(model):
        step = partial(next_world, form)
        return jax.eval_shape(step, model, np.zeros(2, np.uint32), np.int32(0), world, controls)[1]


def has_overflowed(world: World) -> Array:
    return jnp.asarray(sum(population.wanted for population in world.populations) > 0)


def run_steps(
    form: type[XlaForm],
    rows: int,
    first: Any,
    steps: Any,
    covariates: Any,
    due: Any,
    run: tuple[Any, ...],
) -> tuple[Array, World, Record]:
    """Up to `steps` steps of one run, stopping at an overflow, with a record of `rows` rows.

    `covariates` have a value for each of these steps. Any arrays on record have a row for each
    entry of `due`, which says after how many of these steps it is taken.
    `run` holds whether it is in use, its model, key and world, and any controls for each step.
    """
    used, model, key, world, controls = run

    def step(done: Array, world: World, taken: Any, scratch: Any) -> tuple[Any, ...]:
        now, conditions = jax.tree.map(lambda column: column[done], (controls, covariates))
        primitives, present = form(scratch), model.with_covariate_values(conditions)
        engine = engine_for(primitives, present, key, first + done)
        world, tallies = stepped(engine, present, world, now)

        def take(taken: Any) -> Any:
            # Unless the world seems to depend on the turn, XLA moves the census out of the loop.
            row, now = lax.optimization_barrier((taken[0], world))
            return row + 1, put(taken[1], row, arrays_of(present, now, engine))

        def is_due(taken: Any) -> Array:
            return (taken[0] < len(due)) & (get(due, taken[0]) == done + 1)

        if taken:  # A loop of at most one turn, since a condition would copy the arrays.
            taken = lax.while_loop(is_due, take, taken)
        return world, Record(census_of(present, world, engine), tallies), taken, primitives.results

    def record(state: Progress) -> Progress:
        done, world, records, taken, scratch = state
        world, row, taken, scratch = step(done, world, taken, scratch)
        records = jax.tree.map(
            lambda column, value: lax.dynamic_update_index_in_dim(column, value, done, 0),
            records,
            row,
        )
        return done + 1, world, records, taken, scratch

    def unfinished(state: Progress) -> Array:
        done, world, *_ = state
        return (done < steps) & form.in_any_run(used) & ~form.in_any_run(has_overflowed(world))

    _, row, _, scratch = jax.eval_shape(step, jnp.int32(0), world, None, None)
    blank = jax.tree.map(lambda value: jnp.zeros(rows, value.dtype), row)
    taken = None
    if model.recorded_arrays:
        like = jax.eval_shape(
            lambda: arrays_of(model, world, engine_for(form(), model, key, first))
        )
        empty = jax.tree.map(lambda one: jnp.zeros((len(due), *one.shape), one.dtype), like)
        taken = (jnp.int32(0), empty)
    # XLA splits a kernel that copies large worlds. Each step can still be one call.
    done, world, records, taken, _ = lax.while_loop(
        unfinished,
        as_one_call(record) if form is LoopForm and VECTORISES_LOOPS else record,
        (jnp.int32(0), world, blank, taken, jax.tree.map(jnp.zeros_like, scratch)),
    )
    return done, world, Record(records.states | (taken[1] if taken else {}), records.tallies)
