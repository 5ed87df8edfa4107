"""Drives groups of runs through the kernels, and grows a buffer that fills."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from lvfit.agents.draws import run_keys
from lvfit.agents.hardware import Hardware, hardware
from lvfit.agents.interventions import Schedule
from lvfit.agents.loop_form import LoopForm
from lvfit.agents.loops import BLOCK, WORD, rounded_up
from lvfit.agents.mistakes import explained
from lvfit.agents.model import MOST_ANIMALS, AgentModel
from lvfit.agents.population import Population, World
from lvfit.agents.stepping import STRETCH, Record, advancer, as_arrays, first_world, starter
from lvfit.core.devices import is_out_of_memory
from lvfit.core.errors import ComputationError, InputError, whole
from lvfit.core.machine import require_memory

SMALLEST_BUFFER = 1024
WORKING_COPIES = 8  # A step's scratch arrays, as a multiple of the world's own size.
CPU_GROUP = 16  # Runs in one call on a CPU: enough to hide the cost of the call.
LARGEST_BATCH = 8192
LARGE_WORLD = 2**19  # Bytes.


class Stretch(NamedTuple):
    """The worlds of some runs after `done` steps, and a record of the steps that led there.

    Every array has a row for each of `rows`; those of the worlds may have spare rows too.
    """

    rows: np.ndarray
    done: int
    worlds: World
    record: Record


def _power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _buffer_for(animals: int, form: str) -> int:
    """Few sizes, since each compiles anew. Only the array form pays for the slots not in use."""
    if form == "loop":  # Exact powers of two would clash in the cache.
        return max(SMALLEST_BUFFER, _power_of_two_from(animals)) + 3 * BLOCK
    return rounded_up(animals + 1, max(WORD, _power_of_two_from(animals) // 8))


def _initial_counts(model: AgentModel) -> list[int]:
    counts = [whole("an initial count", n, 0, MOST_ANIMALS) for n in model.initial_counts()]
    if len(counts) != len(model.species):
        raise InputError(f"initial_counts must give a count for each of {', '.join(model.species)}")
    return counts


def _bytes_of(worlds: World) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(worlds))


@lru_cache(maxsize=64)
def _world_shapes(structure: Any, leaves: tuple[Any, ...], capacities: tuple[int, ...]) -> World:
    model, counts = structure.unflatten(leaves), np.zeros(len(capacities), np.int32)
    start = partial(first_world, LoopForm(), capacities)
    with jax.enable_x64(False):
        return jax.eval_shape(start, model, np.zeros(2, np.uint32), counts)[0]


def _grown(population: Population, capacity: int) -> Population:
    def pad(array: Any) -> np.ndarray:
        spare = [(0, 0), (0, capacity - population.capacity)] + [(0, 0)] * (array.ndim - 2)
        return np.pad(array, spare)

    traits, alive = jax.tree.map(pad, (population.traits, population.alive))
    return replace(population, traits=traits, alive=alive)


class Ensemble:
    """`numbers` are the run numbers; `rows` are positions among them.

    `models` has one model for all the runs, or one for each.
    """

    def __init__(
        self,
        models: Sequence[AgentModel],
        seed: int,
        numbers: np.ndarray,
        hardware: Hardware,
        schedule: Schedule,
        buffer: int | None = None,
    ) -> None:
        self.hardware, self._schedule, model = hardware, schedule, models[0]
        self._example, self._keys = model, run_keys(seed, numbers)
        with explained(model):
            counts = np.array([_initial_counts(one) for one in models], np.int32)
        stacked = jax.tree.map(lambda *values: np.stack(values), *map(as_arrays, models))
        self._models, self._counts = jax.tree.map(
            lambda values: np.broadcast_to(values, (len(numbers), *values.shape[1:])),
            (stacked, counts),
        )
        leaves, structure = jax.tree.flatten(as_arrays(model))
        types = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        shapes = partial(_world_shapes, structure, types)
        with explained(model):
            peaks = buffer or np.max([one.expected_peaks() for one in models], axis=0)
            expected = np.maximum(counts.max(axis=0), peaks)
            self._capacities = self._first_capacities(
                shapes((2 * BLOCK,) * len(model.species)), expected.tolist(), bool(buffer)
            )
            world = shapes(self._capacities)
        self.world_bytes, self.has_traits = _bytes_of(world), any(self._capacities)
        needed = self._working_bytes(self.world_bytes)
        require_memory(needed, f"one world of {model.name}", "make it smaller")
        if hardware.form == "loop":
            self.group_size = int(np.clip(LARGE_WORLD // self.world_bytes, 1, CPU_GROUP))
        else:
            # Powers of two, since each size compiles anew, and padding a small batch is cheap.
            share = max(
                -(-len(numbers) // len(hardware.devices)), min(64, 2**21 // self.world_bytes)
            )
            fitting = _power_of_two_from(int(hardware.memory // (16 * needed)) + 1)
            self.group_size = min(_power_of_two_from(share), fitting, LARGEST_BATCH)

    def _first_capacities(self, like: World, expected: list[int], tight: bool) -> tuple[int, ...]:
        capacities = []
        for name, population, peak in zip(
            self._example.species, like.populations, expected, strict=True
        ):
            needed = max(peak, self._schedule.highest(name))
            size = (
                BLOCK * (needed // BLOCK + 2) if tight else _buffer_for(needed, self.hardware.form)
            )
            capacities.append(size if population.traits else 0)
        return tuple(capacities)

    def _working_bytes(self, world_bytes: float, runs: int = 1) -> float:
        return runs * (WORKING_COPIES * world_bytes + 64 * STRETCH[self.hardware.form])

    def _inputs(self, rows: np.ndarray) -> tuple[AgentModel, np.ndarray]:
        return jax.tree.map(lambda values: values[rows], self._models), self._keys[rows]

    def threads_that_fit(self, threads: int) -> int:
        fitting = self.hardware.memory // self._working_bytes(self.world_bytes, self.group_size)
        return int(max(1, min(threads, fitting)))

    def unfold(self, rows: np.ndarray, stops: Sequence[int], device: Any) -> Iterator[Stretch]:
        """Yield at the start, without tallies, at each of `stops`, and between them.

        If the worlds outgrow the memory, each half of the runs goes on alone.
        """
        padded = np.resize(rows, self.group_size)
        counts = self._counts[padded]
        for column, control in enumerate(self._schedule.controls(padded, np.arange(1))):
            counts[:, column] = np.where(
                control.level[:, 0] < 0, counts[:, column], control.level[:, 0]
            )
        start = starter(self.hardware.form, self._capacities)
        try:
            worlds, states = start(*self._inputs(padded), counts, device=device)
            states = {name: np.asarray(row)[: len(rows), None] for name, row in states.items()}
            yield Stretch(rows, 0, worlds, Record(states, {}))
            yield from self._advance(padded, len(rows), worlds, 0, stops, device)
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ComputationError(
                f"the {device.platform.upper()} ran out of memory for {self._example.name}; "
                "stop other work on it, or make the world smaller"
            ) from None

    def _advance(
        self,
        rows: np.ndarray,
        used: int,
        worlds: World,
        done: int,
        stops: Sequence[int],
        device: Any,
    ) -> Iterator[Stretch]:
        """`rows` has the row of each world. Only the first `used` count."""
        advance, inputs = advancer(self.hardware.form), self._inputs(rows)
        most = STRETCH[self.hardware.form]
        brief = most // 4 if self.world_bytes > LARGE_WORLD else most  # So that progress shows.
        while done < stops[-1]:
            length, controls = min(brief, stops[bisect_right(stops, done)] - done), None
            if self._schedule.interventions:
                controls = self._schedule.controls(rows, done + 1 + np.arange(most))
            span = (np.int32(done), np.int32(length), np.arange(len(rows)) < used)
            needed = self._working_bytes(_bytes_of(worlds) / len(rows), len(rows))
            if needed > self.hardware.memory and len(rows) > 1:
                break
            try:
                with explained(self._example):
                    later, record = advance(*span, *inputs, worlds, controls, device=device)
                wanted = [
                    int(np.asarray(population.wanted).max()) for population in later.populations
                ]
            except jax.errors.JaxRuntimeError as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                break
            if any(wanted):
                worlds = self._with_room(worlds, wanted, done)  # And repeat the stretch.
                continue
            worlds, done = later, done + length
            cut = (slice(used), slice(length))
            record = jax.tree.map(lambda values, cut=cut: np.asarray(values)[cut], record)
            yield Stretch(rows[:used], done, worlds, record)
        else:
            return
        half, worlds = -(-len(rows) // 2), jax.device_get(worlds)
        for first in range(0, used, half):
            part = slice(first, first + half)
            some = jax.tree.map(lambda array, part=part: array[part], worlds)
            yield from self._advance(rows[part], min(half, used - first), some, done, stops, device)

    def _with_room(self, worlds: World, wanted: list[int], done: int) -> World:
        grown = list(worlds.populations)
        for index, (population, needed) in enumerate(zip(worlds.populations, wanted, strict=True)):
            if not needed:
                continue
            capacity = _buffer_for(2 * needed, self.hardware.form)
            size = _bytes_of(worlds) / len(population.count) * capacity / (population.capacity or 1)
            fits = needed <= MOST_ANIMALS and self._working_bytes(size) <= self.hardware.memory
            if not population.traits or not fits:
                raise ComputationError(
                    f"in {self._example.name} the {self._example.species[index]} population grew "
                    f"beyond what can be simulated, after step {done}; limit its growth or use "
                    "fewer steps"
                )
            grown[index] = _grown(population, capacity)
        return World(*grown, environment=worlds.environment)


def compile_for(model: AgentModel, runs: int, interventions: Sequence[Any], device: str) -> None:
    """Take one step of one of these runs, so that they need not wait for the compiler later."""
    machine = hardware(device, None, model, runs)
    schedule = Schedule(interventions, runs, model.species)
    ensemble = Ensemble([model], 0, np.arange(runs), machine, schedule)
    list(ensemble.unfold(np.arange(1), [1], machine.devices[0]))
