"""Drives batches of runs: it grows a buffer that fills, and splits a batch that memory lacks."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from lvfit.agents.batches.batch import Batch, Overflow, Stretch
from lvfit.agents.batches.kernel import KernelBatch
from lvfit.agents.batches.xla import ArrayBatch, LoopBatch
from lvfit.agents.forms.loops import BLOCK
from lvfit.agents.hardware import Hardware
from lvfit.agents.mistakes import explained
from lvfit.agents.model import MOST_ANIMALS
from lvfit.agents.population import Population, World, bytes_of
from lvfit.agents.recorder import Thinned, thin
from lvfit.agents.runs import Runs
from lvfit.agents.stepping import Record, world_shapes
from lvfit.core.devices import is_out_of_memory
from lvfit.core.errors import ComputationError
from lvfit.core.machine import require_memory

BATCHES: dict[str, type[Batch]] = {"loop": LoopBatch, "array": ArrayBatch, "kernel": KernelBatch}
WORKING_COPIES = 8  # A step's scratch arrays, as a multiple of the world's own size.
LARGE_WORLD = 2**19  # Bytes. Its stretches are shorter, so that progress shows.


class Progress(NamedTuple):
    """Some runs have taken `steps` more steps, to step `done`. `batch` has their worlds for now."""

    rows: slice
    done: int
    steps: int
    record: Thinned
    batch: Batch

    @property
    def runs(self) -> int:
        return int(self.rows.stop - self.rows.start)


class _Course(NamedTuple):
    recorded: np.ndarray
    stops: Sequence[int]
    device: Any


def _grown(population: Population, capacity: int) -> Population:
    def pad(array: Any) -> np.ndarray:
        spare = [(0, 0), (0, capacity - population.capacity)] + [(0, 0)] * (array.ndim - 2)
        return np.pad(array, spare)

    traits, alive = jax.tree.map(pad, (population.traits, population.alive))
    return replace(population, traits=traits, alive=alive)


class Ensemble:
    """Runs on some hardware. `buffer` is the number of animals to make room for at first."""

    def __init__(self, runs: Runs, hardware: Hardware, buffer: int | None = None) -> None:
        self.runs = runs
        self.hardware = hardware
        self._model = runs.model
        self._batch_type = BATCHES[hardware.form]
        with explained(self._model):
            self._capacities = self._first_capacities(buffer)
            world = world_shapes(self._model, self._capacities)
        self.world_bytes = bytes_of(world)
        self.has_traits = any(self._capacities)
        needed = self._working_bytes(self.world_bytes)
        require_memory(needed, f"one world of {self._model.name}", "make it smaller")
        self.batch_size = self._batch_type.largest(len(runs), world, needed, hardware)

    def _first_capacities(self, buffer: int | None) -> tuple[int, ...]:
        species = self._model.species
        like = world_shapes(self._model, (2 * BLOCK,) * len(species))
        expected = np.maximum(self.runs.counts.max(axis=0), buffer or self.runs.peaks).tolist()
        capacities = []
        for name, population, peak in zip(species, like.populations, expected, strict=True):
            needed = max(peak, self.runs.schedule.highest(name))
            size = (
                BLOCK * (needed // BLOCK + 2) if buffer else self._batch_type.capacity_for(needed)
            )
            capacities.append(size if population.traits else 0)
        return tuple(capacities)

    def _working_bytes(self, world_bytes: float, runs: int = 1) -> float:
        return runs * (WORKING_COPIES * world_bytes + 64 * self._batch_type.longest_stretch)

    def with_runs(self, runs: Runs) -> "Ensemble":
        """Some other runs in the same buffers, and so through the same compiled code."""
        other = copy(self)
        other.runs = runs
        return other

    def threads_that_fit(self, threads: int) -> int:
        fitting = self.hardware.memory // self._working_bytes(self.world_bytes, self.batch_size)
        return int(max(1, min(threads, fitting)))

    def unfold(
        self, rows: slice, recorded: np.ndarray, device: Any, stops: Sequence[int] = ()
    ) -> Iterator[Progress]:
        """Take one batch of runs to the last of the `recorded` steps.

        Yields at the start, at each of `stops`, at the end, and at times between them.
        """
        rows = slice(*rows.indices(len(self.runs))[:2])
        runs = self.runs.take(rows)
        try:
            with explained(self._model):
                batch = self._batch_type(runs, self.batch_size, self._capacities, device)
                states = {name: values[:, None] for name, values in batch.start().items()}
            first = thin(Record(states, {}), 0, recorded, self._model.species)
            yield Progress(rows, 0, 1, first, batch)
            course = _Course(recorded, [*stops, int(recorded[-1])], device)
            yield from self._advance(rows, batch, self.batch_size, 0, course)
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise ComputationError(
                f"the {device.platform.upper()} ran out of memory for {self._model.name}; "
                "stop other work on it, or make the world smaller"
            ) from None

    def _advance(
        self, rows: slice, batch: Batch, size: int, done: int, course: _Course
    ) -> Iterator[Progress]:
        longest = batch.longest_stretch // (4 if self.world_bytes > LARGE_WORLD else 1)
        while done < course.stops[-1]:
            steps = min(longest, course.stops[bisect_right(course.stops, done)] - done)
            outcome = self._try_stretch(batch, size, done, steps, course.recorded)
            if not isinstance(outcome, Stretch):
                yield from self._retry(rows, batch.worlds(), size, outcome, done, course)
                return
            yield Progress(rows, outcome.done, outcome.done - done, outcome.record, batch)
            done = outcome.done

    def _retry(
        self,
        rows: slice,
        worlds: World,
        size: int,
        overflow: Overflow | None,
        done: int,
        course: _Course,
    ) -> Iterator[Progress]:
        """Go on with larger buffers after an overflow, and else with half the runs at a time."""
        runs = rows.stop - rows.start
        if overflow:
            worlds = self._with_room(worlds, overflow.wanted, done)
        else:
            size = -(-min(size, runs) // 2)
        capacities = tuple(population.capacity for population in worlds.populations)
        while (
            size > 1 and self._working_bytes(bytes_of(worlds) / runs, size) > self.hardware.memory
        ):
            size = -(-size // 2)
        if size == self.batch_size:  # Batches yet to start need not meet the same overflow.
            self._capacities = tuple(map(max, self._capacities, capacities))
        for first in range(0, runs, size):
            part = slice(first, first + size)
            some = slice(rows.start + first, min(rows.start + first + size, rows.stop))
            with explained(self._model):
                batch = self._batch_type(self.runs.take(some), size, capacities, course.device)
            batch.resume(jax.tree.map(itemgetter(part), worlds))
            yield from self._advance(some, batch, size, done, course)

    def _try_stretch(
        self, batch: Batch, size: int, done: int, steps: int, recorded: np.ndarray
    ) -> Stretch | Overflow | None:
        """None if the device lacks the memory for so many runs."""
        try:
            with explained(self._model):
                return batch.advance(done, steps, recorded)
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            return None

    def _with_room(self, worlds: World, wanted: list[int], done: int) -> World:
        grown = list(worlds.populations)
        for index, (population, needed) in enumerate(zip(worlds.populations, wanted, strict=True)):
            if not needed:
                continue
            capacity = self._batch_type.capacity_for(2 * needed)
            size = bytes_of(worlds) / len(population.count) * capacity / (population.capacity or 1)
            fits = needed <= MOST_ANIMALS and self._working_bytes(size) <= self.hardware.memory
            if not population.traits or not fits:
                raise ComputationError(
                    f"in {self._model.name} the {self._model.species[index]} population grew "
                    f"beyond what can be simulated, after step {done}; limit its growth or use "
                    "fewer steps"
                )
            grown[index] = _grown(population, capacity)
        return World(*grown, environment=worlds.environment)
