"""The engine's primitives as loops that a block of threads shares. `Form` describes them.

They are never run by JAX: `lvfit.agents.compiler` turns their trace into one kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.agents.compiler.primitives import (
    atomic,
    empty,
    freeze_buffers,
    mutable,
    parallel_for,
    prefix_sum,
    read,
    write,
)
from lvfit.agents.forms import chains
from lvfit.agents.forms.chains import END
from lvfit.agents.forms.loops import as_number
from lvfit.agents.state.population import Located

NOBODY = np.int32(2**31 - 1)


def _empty_like(arrays: Any, capacity: int) -> Any:
    return jax.tree.map(lambda array: empty((capacity, *array.shape[1:]), array.dtype), arrays)


def _zeros(example: Any, capacity: int, length: Array) -> Any:
    """Buffers whose first `length` rows are zeros like `example`."""
    return jax.tree.map(
        lambda row: mutable(jnp.zeros_like(row, shape=(capacity, *jnp.shape(row))), length), example
    )


class KernelForm:
    spare_slots = 1
    most_pairs = 0
    listing_stride = 1

    def apply(self, rule: Callable[..., Any], capacity: int, length: Any, arrays: Any) -> Any:
        def body(slot: Array, _: Any) -> Any:
            return (), rule(slot, read(arrays, slot))

        return parallel_for(length, capacity, body)[1]

    search = apply

    def tabulate(self, function: Callable[[Array], Array], capacity: int, length: Array) -> Array:
        return self.apply(lambda slot, _: function(slot), capacity, length, None)

    def revise(self, rule: Callable[..., Array], length: Array, old: Array, arrays: Any) -> Array:
        def body(slot: Array, buffer: Array) -> Any:
            return write(buffer, slot, rule(slot, *read((buffer, arrays), slot))), ()

        return freeze_buffers(parallel_for(length, len(old), body, mutable(old))[0])

    def total(self, term: Callable[..., Array], capacity: int, length: Any, arrays: Any) -> Array:
        return self.apply(lambda _, values: as_number(term(values)), capacity, length, arrays).sum(
            0
        )

    def count(self, test: Callable[[Array], Array], field: Array) -> Array:
        return test(field).sum(dtype=jnp.int32)

    def running_total(self, values: Array, where: Array, length: Array) -> Array:
        if jnp.issubdtype(values.dtype, jnp.floating):  # Their order of addition must be fixed.
            return jnp.where(where, values, 0).cumsum()

        def up_to(_: Array, given: tuple[Array, Array]) -> Array:
            value, counts = given
            term = jnp.where(counts, value, jnp.zeros_like(value))
            return (prefix_sum(term) + term).astype(as_number(value).dtype)

        return self.apply(up_to, len(values), length, (values, where))

    repeat = staticmethod(lax.while_loop)

    def sum_range(
        self, term: Callable[[Any], tuple[Array, Any]], first: Array, stop: Array, arrays: Any
    ) -> Any:
        term = jax.jit(term, inline=True)  # So that it is traced once.

        def add(row: Array, sums: Any) -> Any:
            counts, values = term(read(arrays, row))
            return jax.tree.map(lambda sum, new: jnp.where(counts, sum + new, sum), sums, values)

        zeros = jax.tree.map(jnp.zeros_like, term(read(arrays, first))[1])
        return lax.fori_loop(first, stop, add, zeros)

    def take_turns(
        self,
        rule: Callable[..., Any],
        field: Array,
        cells: Array,
        where: Array,
        length: Array,
        arrays: Any,
    ) -> tuple[Array, Any]:
        """The thread at the head of a cell's chain serves all who are in that cell."""
        capacity = len(cells)
        heads = chains.emptied(empty((len(field),)), cells, length)
        results = _zeros(rule(read(field, 0), read(arrays, 0))[1], capacity, length)
        heads, links = chains.joined(heads, empty((capacity,)), cells, where, length)

        def serve(cell: Array, entry: Array, buffers: Any) -> Any:
            stocks, results = buffers
            left, result = rule(read(stocks, cell), read(arrays, entry))
            return write(stocks, cell, left), write(results, entry, result)

        def serve_cell(slot: Array, buffers: Any) -> Any:
            links, served = buffers
            cell = read(cells, slot)
            first, links = chains.in_order(jnp.where(read(heads, cell) == slot, slot, END), links)
            served = chains.fold(first, links, partial(serve, cell), served)
            return (links, served), ()

        buffers = (links, (mutable(field), results))
        _, (stocks, results) = parallel_for(length, capacity, serve_cell, buffers)[0]
        return freeze_buffers(stocks), freeze_buffers(results, length)

    def take_last(self, size: int, offered: Located, taking: Located) -> tuple[Array, Array]:
        """Each cell chains its items and then its takers, so a taker heads it and pairs them off.

        A cell without takers is never read, and need not be emptied.
        """
        items = len(offered.cells)  # A taker's entry is its slot plus this.
        takers = len(taking.cells)
        heads = chains.emptied(empty((size,)), taking.cells, taking.length)
        heads, links = chains.joined(heads, empty((items + takers,)), *offered)
        taken = _zeros(np.False_, items, offered.length)
        heads, links = chains.joined(heads, links, *taking, first_entry=items)
        fed = _zeros(np.False_, takers, taking.length)

        def pair_off(slot: Array, buffers: Any) -> Any:
            links, flags = buffers
            head = read(heads, read(taking.cells, slot))
            first, links = chains.in_order(jnp.where(head == items + slot, head, END), links)

            def count(entry: Array, counts: tuple[Array, Array]) -> tuple[Array, Array]:
                return counts[0] + (entry < items), counts[1] + (entry >= items)

            offers, bids = chains.fold(first, links, count, (np.int32(0), np.int32(0)))
            meals = jnp.minimum(offers, bids)

            def mark(entry: Array, state: Any) -> Any:
                """In order, the last items and the first takers lie side by side."""
                position, (taken, fed) = state
                is_paired = (offers - meals <= position) & (position < offers + meals)
                taken = write(taken, entry, True, where=is_paired & (entry < items))
                fed = write(fed, entry - items, True, where=is_paired & (entry >= items))
                return position + 1, (taken, fed)

            return (links, chains.fold(first, links, mark, (np.int32(0), flags))[1]), ()

        _, (taken, fed) = parallel_for(taking.length, takers, pair_off, (links, (taken, fed)))[0]
        return freeze_buffers(taken, offered.length), freeze_buffers(fed, taking.length)

    def link(self, size: int, cells: Array, length: Array) -> tuple[Array, Array]:
        heads = chains.filled(empty((size + 1,)), END, size + 1)
        return freeze_buffers(chains.joined(heads, empty(cells.shape), cells, cells < size, length))

    def sort_by_cell(
        self, size: int, used: Array, cells: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        each = cells.shape[1]
        entries = cells.reshape(-1)
        heads = chains.filled(empty((size,)), END, used)
        everywhere = jnp.ones(len(entries), bool)
        heads, links = chains.joined(
            heads, empty(entries.shape), entries, everywhere, each * length
        )

        def later_than(entry: Any, cell: Array) -> Array:
            return chains.fold(
                read(heads, cell), links, lambda one, n: n + (one > entry), np.int32(0)
            )

        starts = self.apply(lambda cell, _: prefix_sum(later_than(END, cell)), size, used, None)

        def place(entry: Array, copies: Any) -> Any:
            cell = read(entries, entry)
            slot = lax.div(entry, np.int32(each))
            position = read(starts, cell) + later_than(entry, cell)
            return write(copies, position, (slot, read(arrays, slot))), ()

        copies = _empty_like((entries, arrays), len(entries))
        return starts, freeze_buffers(parallel_for(each * length, len(entries), place, copies)[0])

    def add_at(self, field: Array, cells: Array, values: Array, length: Array) -> Array:
        def add(slot: Array, counts: Array) -> Any:
            return atomic("add", counts, *read((cells, values), slot))[0], ()

        return freeze_buffers(parallel_for(length, len(cells), add, mutable(field))[0])

    def compact(self, mask: Array, length: Array, arrays: Any, into: Any) -> tuple[Any, Array]:
        def move(slot: Array, kept: Any) -> Any:
            keeps = read(mask, slot)
            return write(kept, prefix_sum(keeps), read(arrays, slot), keeps), as_number(keeps)

        kept, counts = parallel_for(length, len(mask), move, _empty_like(arrays, len(mask)))
        found = counts.sum()
        return freeze_buffers(kept, found), found

    def list_few(self, counts: Array, length: Array) -> tuple[Array, Array]:
        capacity = len(counts)
        if counts.dtype == bool:
            return self.compact(counts, length, jnp.arange(capacity, dtype=jnp.int32), None)

        def enter(slot: Array, slots: Array) -> Any:
            count = jnp.maximum(read(counts, slot), 0).astype(jnp.int32)
            first = prefix_sum(count)
            stop = jnp.minimum(first + count, capacity)
            return lax.fori_loop(
                first, stop, lambda at, slots: write(slots, at, slot), slots
            ), count

        slots, litters = parallel_for(length, capacity, enter, empty((capacity,)))
        found = litters.sum()
        return freeze_buffers(slots, found), found

    def append(self, arrays: tuple[Any, Array], at: Array, extra: Any, count: Array) -> Any:
        traits, alive = arrays

        def add(slot: Array, buffers: Any) -> Any:
            return write(buffers, at + slot, (read(extra, slot), True)), ()

        buffers = (mutable(traits, at), mutable(alive))
        traits, alive = parallel_for(count, len(alive), add, buffers)[0]
        return freeze_buffers(traits, at + count), freeze_buffers(alive)

    def claim(
        self, rule: Callable[..., Any], targets: int, where: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        """Everyone chooses among what nobody listed earlier took in the round before.

        Rounds repeat until no choice changes, which is the outcome of going in order.
        """
        capacity = len(where)

        def own(choices: Array, slot: Array, owners: Array) -> Any:
            choice = read(choices, slot)
            return atomic("min", owners, choice, slot, where=choice >= 0)[0], ()

        def one_round(state: Any) -> Any:
            _, owners, (choices, results) = state
            owners = chains.filled(owners, NOBODY, targets)
            owners, _ = parallel_for(length, capacity, partial(own, choices), owners)

            def choose(slot: Array, buffers: Any) -> Any:
                choice, result = rule(lambda one: read(owners, one) >= slot, read(arrays, slot))
                choice = jnp.where(read(where, slot), choice, END)
                has_changed = as_number(choice != read(choices, slot))
                return write(buffers, slot, (choice, result)), has_changed

            buffers, changes = parallel_for(length, capacity, choose, (choices, results))
            return changes.sum(), owners, buffers

        example = jax.eval_shape(lambda: rule(lambda _: True, read(arrays, 0))[1])
        choices = chains.filled(empty((capacity,)), END, length)
        start = (np.int32(1), empty((targets,)), (choices, _zeros(example, capacity, length)))
        _, owners, (_, results) = lax.while_loop(lambda state: state[0] > 0, one_round, start)
        return freeze_buffers(owners) != NOBODY, freeze_buffers(results, length)
