"""Finding the animals near a point, at a cost that does not grow with the area."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.agents.forms import loops
from lvfit.agents.rules.engine import Animal, Engine, pick
from lvfit.agents.state.draws import Draws
from lvfit.agents.state.population import Population
from lvfit.agents.state.vectors import Vector, either

NARROWEST = 10  # Of a cell list's cells. Their number must be known before the radius is.
COLUMNS_PER_ROW = 2  # Narrower cells leave fewer to measure, and more to count.
ONES_PLACE = np.float32(2**23)
FAR = np.finfo(np.float32).max


def whole_part(value: Array, most: Any) -> Array:
    """Rounded down, and kept from 0 to `most`. XLA's own conversion costs twice as much.

    From ONES_PLACE up, consecutive whole numbers have consecutive bit patterns.
    """
    zero = int(ONES_PLACE.view(np.int32))
    bits = lax.bitcast_convert_type(jnp.floor(value).astype(jnp.float32) + ONES_PLACE, jnp.int32)
    return jnp.clip(bits, zero, zero + most) - zero


class Seeker(NamedTuple):
    """Where an animal searches from, and the first cell that it reads: -1 if it does not look."""

    position: Vector
    cell: Array


class CellList:
    """Chains the animals of each cell, to find the nearest within `radius` of a point.

    With `spread`, cells are a radius wide, each animal is listed in the nine about it, and a
    search reads one, which suits many searches. Without it, cells are two radii wide, an animal is
    listed once, and a search reads the four that a circle can reach.
    """

    def __init__(
        self, engine: Engine, size: float, animals: Population, radius: Any, spread: bool
    ) -> None:
        self._repeat = engine.form.repeat
        most = int(np.clip(size // (NARROWEST if spread else 2 * NARROWEST), 2, 2048))
        # In a small arena, the four cells are all that there are.
        across = jnp.clip(jnp.floor(size / radius / (1 if spread else 2)), 2, most)
        self._across, self._per_metre = across.astype(jnp.int32), across / jnp.float32(size)
        self._positions, self._radius, self._spread = animals.position, radius, spread
        self._row = most + 2 * spread  # Spread cells have a border, so that all nine exist.
        about = np.add.outer(self._row * np.arange(3), np.arange(3)).ravel().astype(np.int32)

        def cell_of(_: Array, located: tuple[Vector, Array]) -> Array:
            return jnp.where(located[1], self._cell(located[0]), self._row**2)

        def nine(_: Array, cell: Array) -> Array:
            return jnp.minimum(cell + about, self._row**2)

        slots = (animals.capacity, animals.length)
        cells = engine.form.apply(cell_of, *slots, (animals.position, animals.alive))
        cells = engine.form.apply(nine, *slots, cells).reshape(-1) if spread else cells
        entries = animals.length * (9 if spread else 1)
        self._last, self._before = engine.form.link(self._row**2, cells, entries)

    def _cell(self, point: Vector, shift: float = 0) -> Array:
        last = self._across - (2 if shift else 1)
        column, row = (
            whole_part(along * self._per_metre - shift, last) for along in (point.x, point.y)
        )
        return row * self._row + column

    def seekers(self, engine: Engine, animals: Population, looks: Array) -> Seeker:
        """Cells are found in a pass of their own, which vectorises as a search cannot."""

        def first_cell(animal: Animal, _: Draws, looking: Array) -> Array:
            cell = self._cell(animal.position, 0 if self._spread else 0.5)
            return jnp.where(looking, cell + (self._row + 1) * self._spread, -1)

        return Seeker(animals.position, engine.each(animals, first_cell, looks))

    def nearest(self, seeker: Seeker, is_free: Callable[[Array], Any]) -> Array:
        """The slot of the nearest free animal in range, or -1. A tie goes to the lower slot.

        A CPU mispredicts the end of every loop, so one loop merges the chains of all the cells.
        """

        def next_entry(state: tuple[Array, list[Array], Any]) -> tuple[Array, list[Array], Any]:
            _, heads, best = state
            entry = reduce(jnp.maximum, heads)
            slot = (
                lax.div(entry.astype(jnp.uint32), np.uint32(9)).astype(jnp.int32)
                if self._spread
                else entry
            )
            distance = (pick(self._positions, slot) - seeker.position).squared_length
            is_nearer = (distance < best[0]) | (distance == best[0]) & (slot < best[1])
            wins = (distance <= self._radius**2) & is_nearer & is_free(slot) & (entry >= 0)
            later = pick(self._before, entry) | entry >> 31  # Nothing follows -1.
            heads = [jnp.where(head == entry, later, head) for head in heads]
            return reduce(jnp.maximum, heads), heads, either(wins, (distance, slot), best)

        corners = [0] if self._spread else [0, 1, self._row, self._row + 1]
        looks = seeker.cell >= 0
        heads = [jnp.where(looks, pick(self._last, seeker.cell + one), -1) for one in corners]
        # Most single cells hold one animal or none, so a turn for each saves a branch.
        first = jnp.int32(0) if self._spread else reduce(jnp.maximum, heads)
        nobody = (jnp.float32(jnp.inf), jnp.int32(-1))
        *_, best = self._repeat(lambda state: state[0] >= 0, next_entry, (first, heads, nobody))
        return best[1]


class AllPairs:
    """A cell list's `nearest`, by measuring every distance. It has no loop to hold up a GPU."""

    def __init__(self, animals: Population, radius: Any) -> None:
        self._animals, self._radius = animals, radius

    def seekers(self, engine: Engine, animals: Population, looks: Array) -> Seeker:
        return Seeker(animals.position, jnp.where(looks, 0, -1))

    def nearest(self, seeker: Seeker, is_free: Callable[[Array], Any]) -> Array:
        slots = jnp.arange(self._animals.capacity, dtype=jnp.int32)
        distances = (self._animals.position - seeker.position).squared_length
        open_to = self._animals.alive & is_free(slots) & (distances <= self._radius**2)
        # The last slot is never in use, so it can stand for nobody.
        ranks = jnp.where(open_to, distances, jnp.where(slots == slots[-1], FAR, jnp.inf))
        slot = lax.argmin(ranks, 0, jnp.int32)
        return jnp.where((seeker.cell >= 0) & (slot != slots[-1]), slot, -1)


def sums_nearby(
    engine: Engine,
    size: float,
    seekers: Population,
    others: Population,
    radius: Any,
    term: Callable[[Vector, Animal], Any],
) -> Any:
    """`Arena.sum_nearby`, by sorting the others into cells.

    Rows are at least a radius high, and each animal is copied to the rows above and below its own,
    so a seeker reads one range. The number of cells follows the animals', not the arena's size.
    """
    involved = jnp.maximum(others.length, seekers.length)
    rows = jnp.floor(jnp.clip(size / radius, 1, 1 + jnp.sqrt(2.0 * involved))).astype(jnp.int32)
    most_rows = 2 + math.isqrt(2 * max(others.capacity, seekers.capacity))
    columns, per_metre = COLUMNS_PER_ROW * rows, rows / jnp.float32(size)
    beyond = (rows + 2) * columns  # For the dead, past a spare row at each edge.

    def cell_above(point: Vector, east: Any = 0) -> Array:
        column = whole_part((point.x + east) * (COLUMNS_PER_ROW * per_metre), columns - 1)
        return whole_part(point.y * per_metre, rows - 1) * columns + column

    def first_cell(animal: Animal, _: Draws, alive: Array) -> Array:
        return jnp.where(alive, cell_above(animal.position), beyond)

    def three_cells(_: Animal, __: Draws, first: Array) -> Array:
        return jnp.minimum(first + columns * np.arange(3, dtype=np.int32), beyond)

    def cells_in_reach(animal: Animal, _: Draws, alive: Array) -> Any:
        left, right = (cell_above(animal.position, east) + columns for east in (-radius, radius))
        return either(alive, (left, right + 1), (0, 0))

    starts, copies = engine.form.sort_by_cell(
        loops.rounded_up((most_rows + 3) * COLUMNS_PER_ROW * most_rows, loops.BLOCK),
        beyond + 1,
        engine.each(others, three_cells, engine.each(others, first_cell, others.alive)),
        others.length,
        others.traits,
    )

    def gather(itself: Array, seeker: tuple[Vector, tuple[Array, Array]]) -> Any:
        point, (first, stop) = seeker

        def counted(copy: tuple[Array, Any]) -> tuple[Array, Any]:
            slot, traits = copy
            offset = traits["position"] - point
            in_range = offset.squared_length <= radius**2
            counts = in_range & (slot != itself) if others is seekers else in_range
            return counts, term(offset, Animal(**traits))

        return engine.form.sum_range(counted, pick(starts, first), pick(starts, stop), copies)

    reach = engine.each(seekers, cells_in_reach, seekers.alive)
    return engine.form.search(gather, seekers.capacity, seekers.length, (seekers.position, reach))
