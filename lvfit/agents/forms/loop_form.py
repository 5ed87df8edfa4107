"""The engine's primitives for CPUs: loops whose cost follows the slots in use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from lvfit.agents.forms import loops
from lvfit.agents.forms.loops import (
    BLOCK,
    STRIDE,
    WORD,
    get,
    get_block,
    over_blocks,
    over_slots,
    put,
)
from lvfit.agents.state.population import Located


class LoopForm:
    """One step's primitives, which `Form` describes.

    Clearing whole buffers would cost more than the animals do. So each result overwrites the
    same result of the step before, which arrives in `scratch` and leaves in `results`.
    If `scratch` is None, only the results' shapes are wanted, and rules get no loops.
    """

    spare_slots = BLOCK  # For a last block to spill into.
    most_pairs = 0
    listing_stride = WORD

    def __init__(self, scratch: Sequence[Array] | None = ()) -> None:
        self._shapes_only = scratch is None
        self._scratch = iter(scratch or ())
        self.results: list[Array] = []
        self._totals: list[Array] = []
        self._scope = get_opaque_trace_state()

    @staticmethod
    def over_runs(run: Callable[..., Any], arrays: Any) -> Any:
        return lax.map(run, arrays)

    @staticmethod
    def in_any_run(flag: Array) -> Array:
        """Whether the flag is set in any run that shares this one's loops."""
        return flag

    def _reused(self, capacity: int, examples: Any) -> Any:
        def one(example: Any) -> Array:
            return next(self._scratch, jnp.zeros((capacity, *example.shape), example.dtype))

        return jax.tree.map(one, examples)

    def _kept(self, results: Any) -> Any:
        self.results += jax.tree.leaves(results)
        return results

    def _after_totals(self, length: Array) -> Array:
        """Unless it knows that the sums over an array are done, XLA copies it to change it."""
        self._totals = [loops.after(self._totals, length)]
        return self._totals[0]

    def apply(self, rule: Callable[..., Any], capacity: int, length: Array, arrays: Any) -> Any:
        rule = jax.jit(rule, inline=True)  # So that it is traced once.
        results = self._reused(capacity, jax.eval_shape(rule, length, get(arrays, 0)))
        if self._shapes_only:
            return self._kept(results)
        return self._kept(
            loops.fill(
                lambda slot, _, values: rule(slot, values), capacity, length, arrays, results
            )
        )

    def tabulate(self, function: Callable[[Array], Array], capacity: int, length: Array) -> Array:
        """A loop that reads bytes gets four times as many lanes from LLVM, which overlap."""
        zeros = lax.optimization_barrier(jnp.zeros(capacity, jnp.uint8))
        return self.apply(lambda slot, zero: function(slot + zero), capacity, length, zeros)

    def revise(self, rule: Callable[..., Array], length: Array, old: Array, arrays: Any) -> Array:
        return loops.fill(rule, len(old), self._after_totals(length), arrays, old)

    def search(self, rule: Callable[..., Any], capacity: int, length: Array, arrays: Any) -> Any:
        """One slot at a time, since a rule's own loop would hold up the rest of a block."""

        def turn(slot: Array, results: Any) -> Any:
            return put(results, slot, rule(slot, get(arrays, slot)))

        rule = jax.jit(rule, inline=True)
        example = jax.eval_shape(rule, length, get(arrays, 0))
        return self._kept(over_slots(length, capacity, turn, self._reused(capacity, example)))

    def total(self, term: Callable[..., Array], capacity: int, length: Array, arrays: Any) -> Array:
        found = loops.add_up(lambda values: loops.as_number(term(values)), capacity, length, arrays)
        if get_opaque_trace_state() == self._scope:  # One from inside a rule must stay there.
            self._totals.append(found)
        return found

    count = staticmethod(loops.count)
    repeat = staticmethod(loops.repeat)
    sum_range = staticmethod(loops.add_up_range)

    def running_total(self, values: Array, where: Array, length: Array) -> Array:
        def term(slot: Array) -> Array:
            return jnp.where(get(where, slot), get(values, slot), 0)

        results = self._reused(len(values), loops.as_number(values[0]))
        return self._kept(loops.accumulate(term, length, results))

    def take_turns(
        self,
        rule: Callable[..., Any],
        field: Array,
        cells: Array,
        where: Array,
        length: Array,
        arrays: Any,
    ) -> tuple[Array, Any]:
        def turn(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (field, stocks), cell = carry, get(cells, slot)
            stocks = put(stocks, slot, get(field, cell))
            stock = get(stocks, slot)
            left = jnp.where(get(where, slot), rule(stock, get(arrays, slot))[0], stock)
            return put(field, cell, left), stocks

        start = (field, self._reused(len(cells), field[0]))
        field, stocks = over_slots(length, len(cells), turn, start)
        found = (self._kept(stocks), arrays)
        return field, self.apply(lambda _, given: rule(*given)[1], len(cells), length, found)

    def link(self, size: int, cells: Array, length: Array) -> tuple[Array, Array]:
        def turn(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (last, before), cell = carry, get(cells, slot)
            before = put(before, slot, get(last, cell))
            return put(last, loops.after(get(before, slot), cell), slot), before

        none = jnp.int32(-1)
        empty = (jnp.full(size + 1, none), self._reused(len(cells), none))
        last, before = over_slots(length, len(cells), turn, empty)
        return last, self._kept(before)

    def sort_by_cell(
        self, size: int, used: Array, cells: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        each, entries, zero = cells.shape[1], cells.reshape(-1), jnp.int32(0)

        def count(entry: Array, counts: Array) -> Array:
            return put(counts, get(entries, entry), get(counts, get(entries, entry)) + 1)

        def place(entry: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            (ends, copies), cell = carry, get(entries, entry)
            slot = lax.div(entry.astype(jnp.uint32), jnp.uint32(each)).astype(jnp.int32)
            ends = put(ends, cell, get(ends, cell) - 1)
            return ends, put(copies, get(ends, cell), (slot, get(arrays, slot)))

        counts = loops.fill(lambda *_: zero, size, used, None, self._reused(size, zero))
        counts = self._kept(over_slots(each * length, len(entries), count, counts))
        ends = loops.accumulate(partial(get, counts), used, self._reused(size, zero))
        copies = self._reused(len(entries), (zero, get(arrays, 0)))
        return self._kept(over_slots(each * length, len(entries), place, (ends, copies)))

    def add_at(self, field: Array, cells: Array, values: Array, length: Array) -> Array:
        def turn(slot: Array, field: Array) -> Array:
            cell, value = get((cells, values), slot)
            return put(field, cell, get(field, cell) + value)

        return over_slots(length, len(cells), turn, field)

    def take_last(self, size: int, offered: Located, taking: Located) -> tuple[Array, Array]:
        """From the end of their list, the items use up the takers in their cell.

        Those left over are the last, and go without. Finding them leaves every count at zero for
        the next step.
        """

        def from_the_end(counts: Array, listed: Located) -> tuple[Array, Array]:
            def turn(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                (counts, found), (cell, is_there) = carry, get((listed.cells, listed.where), slot)
                found = put(found, slot, is_there & (get(counts, cell) > 0))
                return put(counts, cell, get(counts, cell) - get(found, slot)), found

            start = (counts, self._reused(len(listed.cells), jnp.bool_(False)))
            counts, found = loops.over_slots_backward(listed.length, len(listed.cells), turn, start)
            return counts, self._kept(found)

        place = len(self.results)
        counts = self.add_at(self._kept(self._reused(size, jnp.int32(0))), *taking)
        counts, taken = from_the_end(counts, offered)
        self.results[place], left_over = from_the_end(counts, taking)
        flags, slots = (taking.where, left_over), (len(left_over), taking.length)
        return taken, self.apply(lambda _, one: one[0] & ~one[1], *slots, flags)

    def compact(self, mask: Array, length: Array, arrays: Any, into: Any) -> tuple[Any, Array]:
        def turn(slot: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            kept, found = carry
            # Count first, or XLA copies the count, and then LLVM cannot unroll the loop.
            found = lax.optimization_barrier(found + get(mask, slot))
            return put(kept, found - get(mask, slot), get(arrays, slot)), found

        return over_slots(length, len(mask), turn, (into, jnp.int32(0)))

    def list_few(self, counts: Array, length: Array) -> tuple[Array, Array]:
        def block(start: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            def lowest_bit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                bits, slots, found = state
                slot = start + WORD - 1 - lax.clz(bits & -bits)
                if counts.dtype == bool:
                    return bits & (bits - 1), put(slots, found, slot), found + 1
                end = found + get(counts, slot)
                stop = jnp.minimum(end, len(counts))
                slots = lax.fori_loop(found, stop, lambda at, slots: put(slots, at, slot), slots)
                return bits & (bits - 1), slots, end

            flags = (get_block(counts, start, WORD) > 0).astype(jnp.int32)
            bits = (flags << jnp.arange(WORD, dtype=jnp.int32)).sum()
            return lax.while_loop(lambda state: state[0] != 0, lowest_bit, (bits, *carry))[1:]

        start = (self._reused(len(counts), length), jnp.int32(0))
        slots, found = over_blocks(length, block, start, WORD)
        return self._kept(slots), found

    def append(self, arrays: tuple[Any, Array], at: Array, extra: Any, count: Array) -> Any:
        def block(start: Array, arrays: Any) -> Any:
            is_new = start + jnp.arange(STRIDE, dtype=jnp.int32) < count
            return put(arrays, at + start, (get_block(extra, start, STRIDE), is_new))

        longer = over_blocks(self._after_totals(count), block, arrays, STRIDE)
        # Keeping the earlier version as scratch would force a copy.
        successors = dict(
            zip(map(id, jax.tree.leaves(arrays)), jax.tree.leaves(longer), strict=True)
        )
        self.results = [successors.get(id(result), result) for result in self.results]
        return longer

    def claim(
        self, rule: Callable[..., Any], targets: int, where: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        def turn(slot: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            taken, results = carry
            target, result = rule(lambda target: ~get(taken, target), get(arrays, slot))
            # -1 is clamped to the last slot, which is never in use.
            return put(taken, target, target >= 0), put(results, slot, result)

        example = jax.eval_shape(lambda values: rule(lambda _: True, values)[1], get(arrays, 0))
        start = (jnp.zeros(targets, bool), self._reused(len(where), example))
        taken, results = over_slots(length, len(where), turn, start)
        return taken, self._kept(results)
