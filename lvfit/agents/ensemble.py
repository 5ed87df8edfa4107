"""Drives groups of runs through the kernels, and grows a buffer that fills."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from lvfit.agents.draws import run_keys
from lvfit.agents.hardware import Hardware
from lvfit.agents.interventions import SPECIES, Schedule
from lvfit.agents.loop_form import LoopForm
from lvfit.agents.loops import BLOCK
from lvfit.agents.mistakes import explained
from lvfit.agents.model import MOST_ANIMALS, AgentModel
from lvfit.agents.population import Population, World
from lvfit.agents.stepping import STRETCH, Record, advancer, as_arrays, first_world, starter
from lvfit.core.errors import ComputationError, whole
from lvfit.core.machine import require_memory

SMALLEST_BUFFER = 1024
WORKING_COPIES = 8  # A step's scratch arrays, as a multiple of the world's own size.
CPU_GROUP = 8  # Runs in one call on a CPU: enough to hide the cost of the call.


def _buffer_for(animals: int) -> int:
    """Few sizes, since each compiles anew. Exact powers of two would clash in the cache."""
    return max(SMALLEST_BUFFER, 1 << (animals - 1).bit_length()) + 3 * BLOCK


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
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(world))
        self.world_bytes, self.has_traits = size, any(self._capacities)
        self._run_bytes = WORKING_COPIES * size + 64 * STRETCH
        require_memory(self._run_bytes, f"one world of {model.name}", "make it smaller")
        if hardware.form == "loop":
            self.group_size = int(np.clip(2**19 // size, 1, CPU_GROUP))
        else:
            # A quarter of the memory, so that the buffers can still grow.
            fitting = max(1, hardware.memory // (4 * self._run_bytes))
            self.group_size = min(fitting, -(-len(numbers) // len(hardware.devices)), 16_384)

    def _first_capacities(
        self, model: AgentModel, like: World, buffer: int | None
    ) -> tuple[int, ...]:
        capacities = []
        peaks = model.expected_peaks() if buffer is None else (buffer, buffer)
        for species, own, start, peak in zip(SPECIES, like[:2], self._counts, peaks, strict=True):
            needed = max(int(start), peak, self._schedule.highest(species))
            tight = BLOCK * (needed // BLOCK + 2)
            capacities.append(0 if not own.traits else tight if buffer else _buffer_for(needed))
        return tuple(capacities)

    def threads_that_fit(self, threads: int) -> int:
        fitting = self.hardware.memory // (self._run_bytes * self.group_size)
        return max(1, min(threads, fitting))

    def unfold(
        self, rows: np.ndarray, stops: Sequence[int], device: Any
    ) -> Iterator[tuple[int, World, Record]]:
        """Yield the steps done, the worlds then, and a record of the steps since the last yield.

        It yields at the start, without tallies, at each of `stops`, and between them.
        Every array has a row for each
        of `rows`; those of the worlds may have spare rows too.
        """
        padded = np.resize(rows, self.group_size)
        in_use, keys = np.arange(self.group_size) < len(rows), self._keys[padded]
        counts = np.tile(self._counts, (self.group_size, 1))
        for column, control in enumerate(self._schedule.controls(padded, np.arange(1))):
            counts[:, column] = np.where(
                control.level[:, 0] < 0, counts[:, column], control[0][:, 0]
            )
        start = starter(self.hardware.form, self._capacities)
        worlds, states = start(self._model, keys, counts, device=device)
        states = {name: np.asarray(values)[: len(rows), None] for name, values in states.items()}
        yield 0, worlds, Record(states, {})

        advance, done = advancer(self.hardware.form), 0
        while done < stops[-1]:
            length, controls = min(STRETCH, stops[bisect_right(stops, done)] - done), None
            if self._schedule.interventions:
                controls = self._schedule.controls(padded, done + 1 + np.arange(STRETCH))
            span = (np.int32(done), np.int32(length), in_use)
            with explained(self._model):
                later, record = advance(self._model, *span, keys, worlds, controls, device=device)
            wanted = [int(np.asarray(population.wanted).max()) for population in later[:2]]
            if any(wanted):
                worlds = self._with_room(worlds, wanted, done)  # And repeat the stretch.
                continue
            worlds, done = later, done + length
            cut = (slice(len(rows)), slice(length))
            yield (
                done,
                worlds,
                jax.tree.map(lambda values, cut=cut: np.asarray(values)[cut], record),
            )

    def _with_room(self, worlds: World, wanted: list[int], done: int) -> World:
        grown = list(worlds[:2])
        for index, (population, needed) in enumerate(zip(worlds[:2], wanted, strict=True)):
            if not needed:
                continue
            capacity = _buffer_for(2 * needed)
            growth = capacity / (self._capacities[index] or 1)
            size = self._run_bytes * self.group_size * growth
            if not population.traits or needed > MOST_ANIMALS or size > self.hardware.memory:
                raise ComputationError(
                    f"in {self._name} the {SPECIES[index]} population grew beyond what can be "
                    f"simulated, after step {done}; limit its growth or use fewer steps"
                )
            grown[index] = _grown(population, capacity)
        return World(grown[0], grown[1], worlds.environment)
