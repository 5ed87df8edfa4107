"""Drives groups of runs through the kernels, and grows a buffer that fills."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from lvfit.agents.draws import run_keys
from lvfit.agents.hardware import Hardware
from lvfit.agents.interventions import SPECIES, Schedule
from lvfit.agents.loop_form import LoopForm
from lvfit.agents.loops import BLOCK, WORD, rounded_up
from lvfit.agents.mistakes import explained
from lvfit.agents.model import MOST_ANIMALS, AgentModel
from lvfit.agents.population import Population, World
from lvfit.agents.stepping import STRETCH, Record, advancer, as_arrays, first_world, starter
from lvfit.core.devices import is_out_of_memory
from lvfit.core.errors import ComputationError, whole
from lvfit.core.machine import require_memory

SMALLEST_BUFFER = 1024
WORKING_COPIES = 8  # A step's scratch arrays, as a multiple of the world's own size.
CPU_GROUP = 8  # Runs in one call on a CPU: enough to hide the cost of the call.
LARGEST_BATCH = 8192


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


def _bytes_of(worlds: World) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(worlds))


def _working_bytes(world_bytes: float, runs: int = 1) -> float:
    return runs * (WORKING_COPIES * world_bytes + 64 * STRETCH)


@lru_cache(maxsize=64)
def _world_shapes(structure: Any, types: tuple[Any, ...], capacities: tuple[int, ...]) -> World:
    model = structure.unflatten([jax.ShapeDtypeStruct((), dtype) for dtype in types])
    start = partial(first_world, LoopForm(), capacities)
    with jax.enable_x64(False):
        return jax.eval_shape(start, model, np.zeros(2, np.uint32), np.zeros(2, np.int32))[0]


def _grown(population: Population, capacity: int) -> Population:
    def pad(array: Any) -> np.ndarray:
        spare = [(0, 0), (0, capacity - population.capacity)] + [(0, 0)] * (array.ndim - 2)
        return np.pad(array, spare)

    traits, alive = jax.tree.map(pad, (population.traits, population.alive))
    return replace(population, traits=traits, alive=alive)


class Ensemble:
    """Runs of one model. `numbers` are the run numbers; `rows` are positions among them."""

    def __init__(
        self,
        model: AgentModel,
        seed: int,
        numbers: np.ndarray,
        hardware: Hardware,
        schedule: Schedule,
        buffer: int | None = None,
    ) -> None:
        self.hardware, self._schedule, self._name = hardware, schedule, model.name
        self._model, self._keys = as_arrays(model), run_keys(seed, numbers)
        with explained(model):
            counts = [whole("an initial count", n, 0, MOST_ANIMALS) for n in model.initial_counts()]
            self._counts = np.array(counts, np.int32).reshape(2)
        leaves, structure = jax.tree.flatten(self._model)
        shapes = partial(_world_shapes, structure, tuple(leaf.dtype for leaf in leaves))
        with explained(model):
            self._capacities = self._first_capacities(model, shapes((2 * BLOCK, 2 * BLOCK)), buffer)
            world = shapes(self._capacities)
        self.world_bytes, self.has_traits = _bytes_of(world), any(self._capacities)
        needed = _working_bytes(self.world_bytes)
        require_memory(needed, f"one world of {model.name}", "make it smaller")
        if hardware.form == "loop":
            self.group_size = int(np.clip(2**19 // self.world_bytes, 1, CPU_GROUP))
        else:
            # Powers of two, since each size compiles anew, and padding a small batch is cheap.
            share = max(
                -(-len(numbers) // len(hardware.devices)), min(64, 2**21 // self.world_bytes)
            )
            fitting = _power_of_two_from(int(hardware.memory // (16 * needed)) + 1)
            self.group_size = min(_power_of_two_from(share), fitting, LARGEST_BATCH)

    def _first_capacities(
        self, model: AgentModel, like: World, buffer: int | None
    ) -> tuple[int, ...]:
        capacities = []
        peaks = model.expected_peaks() if buffer is None else (buffer, buffer)
        for species, own, start, peak in zip(SPECIES, like[:2], self._counts, peaks, strict=True):
            needed = max(int(start), peak, self._schedule.highest(species))
            tight = BLOCK * (needed // BLOCK + 2)
            capacities.append(
                0
                if not own.traits
                else tight
                if buffer
                else _buffer_for(needed, self.hardware.form)
            )
        return tuple(capacities)

    def threads_that_fit(self, threads: int) -> int:
        fitting = self.hardware.memory // _working_bytes(self.world_bytes, self.group_size)
        return int(max(1, min(threads, fitting)))

    def unfold(self, rows: np.ndarray, stops: Sequence[int], device: Any) -> Iterator[Stretch]:
        """Yield at the start, without tallies, at each of `stops`, and between them.

        If the worlds outgrow the memory, each half of the runs goes on alone.
        """
        padded = np.resize(rows, self.group_size)
        counts = np.tile(self._counts, (self.group_size, 1))
        for column, control in enumerate(self._schedule.controls(padded, np.arange(1))):
            counts[:, column] = np.where(
                control.level[:, 0] < 0, counts[:, column], control.level[:, 0]
            )
        start = starter(self.hardware.form, self._capacities)
        try:
            worlds, states = start(self._model, self._keys[padded], counts, device=device)
            states = {name: np.asarray(row)[: len(rows), None] for name, row in states.items()}
            yield Stretch(rows, 0, worlds, Record(states, {}))
            yield from self._advance(padded, len(rows), worlds, 0, stops, device)
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ComputationError(
                f"the {device.platform.upper()} ran out of memory for {self._name}; stop other "
                "work on it, or make the world smaller"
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
        advance, keys = advancer(self.hardware.form), self._keys[rows]
        while done < stops[-1]:
            length, controls = min(STRETCH, stops[bisect_right(stops, done)] - done), None
            if self._schedule.interventions:
                controls = self._schedule.controls(rows, done + 1 + np.arange(STRETCH))
            span = (np.int32(done), np.int32(length), np.arange(len(rows)) < used)
            needed = _working_bytes(_bytes_of(worlds) / len(rows), len(rows))
            if needed > self.hardware.memory and len(rows) > 1:
                break
            try:
                with explained(self._model):
                    later, record = advance(
                        self._model, *span, keys, worlds, controls, device=device
                    )
                wanted = [int(np.asarray(population.wanted).max()) for population in later[:2]]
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
        grown = list(worlds[:2])
        for index, (population, needed) in enumerate(zip(worlds[:2], wanted, strict=True)):
            if not needed:
                continue
            capacity = _buffer_for(2 * needed, self.hardware.form)
            size = _bytes_of(worlds) / len(population.count) * capacity / (population.capacity or 1)
            fits = needed <= MOST_ANIMALS and _working_bytes(size) <= self.hardware.memory
            if not population.traits or not fits:
                raise ComputationError(
                    f"in {self._name} the {SPECIES[index]} population grew beyond what can be "
                    f"simulated, after step {done}; limit its growth or use fewer steps"
                )
            grown[index] = _grown(population, capacity)
        return World(grown[0], grown[1], worlds.environment)
