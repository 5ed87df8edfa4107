"""The engine's primitives in plain JAX: operations on whole buffers, batched over runs.

`Form` describes them. Those that act in list order repeat a parallel round until nothing is left
to settle.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lvfit.agents.forms.loops import BLOCK, add_up_range
from lvfit.agents.state.population import Located
from lvfit.agents.state.vectors import either

RUNS = "runs"  # The name of the batched axis.


def _slots(capacity: int) -> Array:
    return jnp.arange(capacity, dtype=jnp.int32)


class ArrayForm:
    spare_slots = 1
    most_pairs = 2**19
    listing_stride = 1
    repeat = staticmethod(lax.while_loop)
    sum_range = staticmethod(add_up_range)

    def __init__(self, scratch: Sequence[Array] | None = ()) -> None:
        self.results: list[Array] = []

    def apply(self, rule: Callable[..., Any], capacity: int, length: Array, arrays: Any) -> Any:
        return jax.vmap(rule)(_slots(capacity), arrays)

    search = apply

    def tabulate(self, function: Callable[[Array], Array], capacity: int, length: Array) -> Array:
        return function(_slots(capacity))

    def revise(self, rule: Callable[..., Array], length: Array, old: Array, arrays: Any) -> Array:
        return jax.vmap(rule)(_slots(len(old)), old, arrays)

    def total(self, term: Callable[..., Array], capacity: int, length: Array, arrays: Any) -> Array:
        return term(arrays).sum()

    def count(self, test: Callable[[Array], Array], field: Array) -> Array:
        return test(field).sum(dtype=jnp.int32)

    def running_total(self, values: Array, where: Array, length: Array) -> Array:
        return jnp.where(where, values, 0).cumsum()

    def take_turns(
        self,
        rule: Callable[..., Any],
        field: Array,
        cells: Array,
        where: Array,
        length: Array,
        arrays: Any,
    ) -> tuple[Array, Any]:
        slots, nowhere = _slots(len(cells)), len(field)

        def serve(carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            """In each cell, all up to the first who changes its stock."""
            waiting, field, results = carry
            stock = field[cells]
            left, result = jax.vmap(rule)(stock, arrays)
            changes = waiting & (left != stock).reshape(len(cells), -1).any(axis=1)
            first = jnp.full(len(field), len(cells), jnp.int32)
            first = first.at[jnp.where(changes, cells, nowhere)].min(slots, mode="drop")
            served = waiting & (slots <= first[cells])
            field = field.at[jnp.where(served & changes, cells, nowhere)].set(left, mode="drop")
            return waiting & ~served, field, jax.vmap(either)(served, result, results)

        blank = jax.tree.map(jnp.zeros_like, jax.vmap(rule)(field[cells], arrays)[1])
        return lax.while_loop(
            lambda carry: self.in_any_run(carry[0].any()), serve, (where, field, blank)
        )[1:]

    def take_last(self, size: int, offered: Located, taking: Located) -> tuple[Array, Array]:
        (stock, is_there, _), (cells, where, _) = offered, taking
        items, takers = _slots(len(stock)), _slots(len(cells))

        def pair_off(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """In each cell, the first who waits takes the last item."""
            waiting, fed, places = carry
            last = jnp.full(size, -1, jnp.int32).at[places].max(items, mode="drop")[cells]
            waiting &= last >= 0
            first = jnp.full(len(stock), len(cells), jnp.int32)
            first = first.at[jnp.where(waiting, last, len(stock))].min(takers, mode="drop")
            served = waiting & (first[last] == takers)
            return waiting & ~served, fed | served, jnp.where(first < len(cells), size, places)

        places = jnp.where(is_there, stock, size)
        _, fed, left = lax.while_loop(
            lambda carry: self.in_any_run(carry[0].any()),
            pair_off,
            (where, jnp.zeros_like(where), places),
        )
        return left != places, fed

    def link(self, size: int, cells: Array, length: Array) -> tuple[Array, Array]:
        slots = _slots(len(cells))
        cells = jnp.where(slots < length, cells, size)
        last = jnp.full(size + 1, -1, jnp.int32).at[cells].max(slots)
        ordered, order = lax.sort((cells, slots), num_keys=2)
        shares_cell = (ordered == jnp.roll(ordered, 1)) & (slots > 0)
        before = jnp.where(shares_cell, jnp.roll(order, 1), -1)
        return last, jnp.zeros_like(slots).at[order].set(before)

    def sort_by_cell(
        self, size: int, used: Array, cells: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        slots = jnp.repeat(_slots(len(cells)), cells.shape[1])[::-1]
        keys = jnp.where(slots < length, cells.reshape(-1)[::-1], size)
        counts = jnp.zeros(size, jnp.int32).at[keys].add(1, mode="drop")
        order = jnp.pad(lax.sort((keys, slots), num_keys=1)[1], (0, BLOCK))
        return counts.cumsum() - counts, (order, jax.tree.map(lambda array: array[order], arrays))

    def add_at(self, field: Array, cells: Array, values: Array, length: Array) -> Array:
        cells = jnp.minimum(cells.astype(jnp.uint32), len(field) - 1)  # As in the other forms.
        places = jnp.where(_slots(len(cells)) < length, cells, len(field))
        return field.at[places].add(values.astype(field.dtype), mode="drop")

    def compact(self, mask: Array, length: Array, arrays: Any, into: Any) -> tuple[Any, Array]:
        slots, found = self.list_few(mask, length)
        return jax.tree.map(lambda array: array[slots], arrays), found

    def list_few(self, counts: Array, length: Array) -> tuple[Array, Array]:
        if counts.dtype == bool:
            rank = counts.cumsum(dtype=jnp.int32)
            places = jnp.where(counts, rank - 1, len(counts))
            return jnp.zeros_like(rank).at[places].set(_slots(len(counts)), mode="drop"), rank[-1]
        return jnp.repeat(
            _slots(len(counts)), counts, total_repeat_length=len(counts)
        ), counts.sum()

    def append(self, arrays: tuple[Any, Array], at: Array, extra: Any, count: Array) -> Any:
        def merged(old: Array, new: Array) -> Array:
            offset = _slots(len(old)) - at
            return jax.vmap(either)((offset >= 0) & (offset < count), new[offset], old)

        return jax.tree.map(merged, arrays, (extra, jnp.ones_like(arrays[1])))

    def claim(
        self, rule: Callable[..., Any], targets: int, where: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        slots, nobody = _slots(len(where)), len(where)

        def bid(owners: Array) -> tuple[Array, Any]:
            """Everyone chooses among what nobody listed earlier took in the round before."""

            def choose(slot: Array, values: Any) -> Any:
                return rule(lambda target: owners[target] >= slot, values)

            chosen, results = jax.vmap(choose)(slots, arrays)
            chosen = jnp.where(where & (chosen >= 0), chosen, targets)
            return unowned.at[chosen].min(slots, mode="drop"), results

        def again(carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            owners, results = bid(carry[1])
            return (owners != carry[1]).any(), owners, results

        unowned = jnp.full(targets, nobody, jnp.int32)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(bid, unowned)[1])
        _, owners, results = lax.while_loop(
            lambda carry: self.in_any_run(carry[0]), again, (jnp.bool_(True), unowned, blank)
        )
        return owners < nobody, results

    @staticmethod
    def over_runs(run: Callable[..., Any], arrays: Any) -> Any:
        return jax.vmap(run, axis_name=RUNS)(arrays)

    @staticmethod
    def in_any_run(flag: Array) -> Array:
        """A loop that all runs leave together need not copy its state to hold some back."""
        return lax.pmax(flag.astype(jnp.int32), RUNS) > 0
