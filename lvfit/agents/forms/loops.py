"""Loops over the slots in use, in the shapes that XLA turns into fast CPU code.

XLA copies a whole array on every turn of a loop unless results go to another array than the one
read, or the write depends on every read of it.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, subjaxprs

from lvfit.core.kernels import as_one_call

BLOCK = 64  # Slots in one vectorised turn. LLVM unrolls shorter ones instead of vectorising.
WORD = 32
LANES = 4  # Of 32 bits, in the narrowest vector register.
SHORT_BLOCK = 3 * LANES
LARGE_LOOP = 2**18  # Bytes.

# From this version a loop's state stays in registers, so LLVM vectorises a loop over single slots,
# and a rule's results share their work. Before it, only an operation on a block is vectorised.
VECTORISES_LOOPS = jaxlib.version.__version_info__ >= (0, 12, 2)
STRIDE = 16 if VECTORISES_LOOPS else BLOCK  # `fill` works on a multiple of this many slots.
RULE_BLOCK = 32 if VECTORISES_LOOPS else BLOCK  # A short block wastes less on a small population.

# Operations on real numbers whose rounding no compiler changes, as it does by fusing a * b + c.
REPRODUCIBLE = {"convert_element_type", "mul", "min", "max", "abs", "neg", "select_n", "jit"}
REPRODUCIBLE |= {"gather", "dynamic_slice", "dynamic_update_slice", "squeeze", "broadcast_in_dim"}


def as_number(values: Array) -> Array:
    return values.astype(jnp.int32) if values.dtype == bool else values


def _is_real(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.inexact)


def _is_reproducible(code: Jaxpr) -> bool:
    on_reals = {
        equation.primitive.name
        for equation in code.eqns
        if any(_is_real(result.aval) for result in equation.outvars)
    }
    return on_reals <= REPRODUCIBLE and all(map(_is_reproducible, subjaxprs(code)))


def _unsigned(index: Any) -> Array:
    """XLA clamps every index, and an unsigned one needs only its upper bound."""
    return jnp.asarray(index).astype(jnp.uint32)


def get(arrays: Any, index: Any) -> Any:
    pick = partial(lax.dynamic_index_in_dim, index=_unsigned(index), keepdims=False)
    return jax.tree.map(pick, arrays)


def put(arrays: Any, index: Any, values: Any) -> Any:
    update = partial(lax.dynamic_update_index_in_dim, index=_unsigned(index), axis=0)
    return jax.tree.map(update, arrays, values)


def get_block(arrays: Any, start: Any, size: int) -> Any:
    pick = partial(lax.dynamic_slice_in_dim, start_index=_unsigned(start), slice_size=size)
    return jax.tree.map(pick, arrays)


def after(values: Any, index: Array) -> Array:
    """`index`, which XLA then takes to depend on `values`. LLVM sees that it does not."""
    flags = [jnp.ravel(leaf)[0] != 0 for leaf in jax.tree.leaves(values)]
    return index + sum(flag & ~flag for flag in flags)


def repeat(goes_on: Callable[[Any], Array], body: Callable[[Any], Any], state: Any) -> Any:
    """`lax.while_loop`, kept on one thread.

    From 0.12.2, XLA shares out each turn of a loop with many results and large arrays, which is a
    hundred times slower. A body that is one call avoids that, but in a small loop it is not
    vectorised. Rounding must not depend on the buffers, so real arithmetic is always one call.
    """
    if VECTORISES_LOOPS:
        body = traced_once = jax.jit(body, inline=True)
        code = traced_once.trace(state).jaxpr
        size = sum(
            leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((state, code.consts))
        )
        if size > LARGE_LOOP or not _is_reproducible(code.jaxpr):
            body = as_one_call(body)
    return lax.while_loop(goes_on, body, state)


def over_blocks(length: Any, body: Callable[..., Any], carry: Any, size: int) -> Any:
    return repeat(
        lambda state: state[0] < length,
        lambda state: (state[0] + size, body(*state)),
        (jnp.int32(0), carry),
    )[1]


def over_slots(length: Any, most: int, turn: Callable[..., Any], carry: Any) -> Any:
    """`carry = turn(slot, carry)` for `length` slots, of at `most` that many.

    The bound lets LLVM drop the clamp on each index. XLA hides a lone constant from LLVM, so the
    first slot and the next one are computed without any.
    """
    if not VECTORISES_LOOPS:
        return lax.fori_loop(0, length, turn, carry)
    stop = _unsigned(length)
    return repeat(
        lambda state: (state[0] < stop) & (state[0] < np.uint32(most)),
        lambda state: (lax.neg(~state[0]), turn(state[0].astype(jnp.int32), state[1])),
        (stop & ~stop, carry),
    )[1]


def over_slots_backward(length: Any, most: int, turn: Callable[..., Any], carry: Any) -> Any:
    """`over_slots`, from the last to the first. Unsigned, the one before that is huge."""
    return repeat(
        lambda state: state[0] < np.uint32(most),
        lambda state: (~lax.neg(state[0]), turn(state[0].astype(jnp.int32), state[1])),
        (_unsigned(length - 1), carry),
    )[1]


def rounded_up(slots: Any, size: int) -> Any:
    """`size` is a power of two."""
    return (slots + size - 1) & -size


def fill(rule: Callable[..., Any], capacity: int, length: Array, arrays: Any, results: Any) -> Any:
    """`results[slot] = rule(slot, results[slot], arrays[slot])`, to the end of a stride."""

    def one_slot(slot: Array, results: Any) -> Any:
        # Disguised, or else LLVM compares slots in 64 bits, with half the lanes.
        return put(results, slot, rule(slot ^ length >> 31, *get((results, arrays), slot)))

    def one_block(start: Array, results: Any) -> Any:
        slots = start + jnp.arange(RULE_BLOCK, dtype=jnp.int32)
        values = get_block((results, arrays), start, RULE_BLOCK)
        return put(results, start, jax.vmap(rule)(slots, *values))

    if VECTORISES_LOOPS and _is_reproducible(jax.make_jaxpr(one_slot)(length, results).jaxpr):
        return over_slots(rounded_up(length, STRIDE), capacity, one_slot, results)
    return over_blocks(length, one_block, results, RULE_BLOCK)


def add_up(term: Callable[..., Array], capacity: int, length: Array, arrays: Any) -> Array:
    """The sum of `term(arrays[slot])`, which must be zero beyond `length`."""
    zero = jnp.zeros_like(term(get(arrays, 0)))
    if VECTORISES_LOOPS:
        stop = rounded_up(length, STRIDE)
        return over_slots(stop, capacity, lambda at, so_far: so_far + term(get(arrays, at)), zero)
    return over_blocks(
        length, lambda at, so_far: so_far + term(get_block(arrays, at, WORD)).sum(), zero, WORD
    )


def accumulate(term: Callable[[Array], Array], length: Array, results: Array) -> Array:
    """`results[slot]` becomes the sum of `term` up to and including that slot."""

    def turn(slot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        so_far = carry[0] + term(slot)
        return so_far, put(carry[1], slot, so_far)

    return over_slots(length, len(results), turn, (jnp.zeros((), results.dtype), results))[1]


def _scalars(values: Any) -> list[Array]:
    return [one for leaf in jax.tree.leaves(values) for one in jnp.ravel(leaf)]


def add_up_range(
    term: Callable[[Any], tuple[Array, Any]], first: Array, stop: Array, arrays: Any
) -> Any:
    """The sum of the values that count, where `counts, value = term(arrays[index])`.

    It suits a range of a dozen or so, and reads a short block past its end. LLVM would unroll so
    short a loop for each sum, but vectorises the one loop of a reduction with many results.
    """
    example = jax.tree.map(jnp.zeros_like, term(get(arrays, 0))[1])
    zeros, add = _scalars(example), partial(jax.tree.map, jnp.add)

    def down(columns: list[Array]) -> Any:
        # LLVM must add 0, but not -0.
        return lax.reduce(columns, [np.array(-0.0).astype(z.dtype) for z in zeros], add, (0,))

    def add_by_lane(sums: list[Array], columns: list[Array]) -> Any:
        rows = [column.reshape(-1, LANES) for column in columns]
        is_top = lax.broadcasted_iota(jnp.int32, rows[0].shape, 0) == 0
        return down(jax.tree.map(lambda old, new: lax.select(is_top, old + new, new), sums, rows))

    def turn(state: tuple[Array, list[Array]]) -> tuple[Array, Any]:
        start, sums = state
        counts, values = jax.vmap(term)(get_block(arrays, start, SHORT_BLOCK))
        counts &= start + jnp.arange(SHORT_BLOCK, dtype=jnp.int32) < stop
        columns = jax.tree.map(partial(jnp.where, counts), jax.vmap(_scalars)(values), zeros)
        sums = add_by_lane(sums, columns) if VECTORISES_LOOPS else add(sums, down(columns))
        return start + SHORT_BLOCK, sums

    # XLA would store equal zeros one by one, which stalls reading them as a vector.
    empty = np.resize([0.0, -0.0], LANES if VECTORISES_LOOPS else ())
    start: Any = (first, [empty.astype(zero.dtype) for zero in zeros])
    sums = lax.while_loop(lambda state: state[0] < stop, turn, start)[1]
    totals = (reduce(jnp.add, lanes.ravel()) for lanes in sums)
    return jax.tree.map(
        lambda like: jnp.array(list(islice(totals, like.size))).reshape(like.shape), example
    )


def count(test: Callable[[Array], Array], field: Array) -> Array:
    """How many values pass `test`. XLA's own sum of a long array is not vectorised."""
    if VECTORISES_LOOPS:
        return over_slots(
            len(field), len(field), lambda at, n: n + test(get(field, at)), jnp.int32(0)
        )
    whole = len(field) // BLOCK * BLOCK
    rest = test(field[whole:]).sum(dtype=jnp.int32)
    if not whole:
        return rest
    lanes = jnp.zeros(BLOCK, jnp.int32)
    lanes = over_blocks(whole, lambda at, n: n + test(get_block(field, at, BLOCK)), lanes, BLOCK)
    return lanes.sum() + rest
