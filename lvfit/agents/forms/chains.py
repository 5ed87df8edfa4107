"""Linked lists of slots, which many threads of a kernel build at once.

`heads` has the first entry of each cell, and `links` the next entry after each, or END.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.agents.compiler.primitives import atomic, parallel_for, read, write

END: Any = np.int32(-1)


def filled(buffer: Array, value: Any, length: Any) -> Array:
    def fill(row: Array, buffer: Array) -> Any:
        return write(buffer, row, value), ()

    return parallel_for(length, len(buffer), fill, buffer)[0]


def emptied(heads: Array, cells: Array, length: Array) -> Array:
    """Empty the chains of these cells alone, so that the cost does not grow with the area."""

    def clear(slot: Array, heads: Array) -> Any:
        return atomic("exchange", heads, read(cells, slot), END)[0], ()

    return parallel_for(length, len(cells), clear, heads)[0]


def joined(
    heads: Array, links: Array, cells: Array, where: Array, length: Array, first_entry: int = 0
) -> tuple[Array, Array]:
    """Put the entry `first_entry + slot` at the front of its cell's chain, in no fixed order."""

    def join(slot: Array, buffers: tuple[Array, Array]) -> Any:
        heads, links = buffers
        entry = slot + first_entry if first_entry else slot
        heads, former = atomic("exchange", heads, read(cells, slot), entry, read(where, slot))
        return (heads, write(links, entry, former)), ()

    return parallel_for(length, len(cells), join, (heads, links))[0]


def fold(first: Array, links: Array, visit: Callable[[Array, Any], Any], state: Any) -> Any:
    """`state = visit(entry, state)` along a chain."""

    def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        entry, state = carry
        return read(links, entry), visit(entry, state)

    return lax.while_loop(lambda carry: carry[0] != END, turn, (first, state))[1]


def in_order(first: Array, links: Array) -> tuple[Array, Array]:
    """Sort one chain upward, by insertion. Returns its new first entry, and the links.

    Threads join chains roughly in the order of their slots, so most entries go to the front.
    """

    def insert(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        entry, lowest, links = carry
        unsorted = read(links, entry)
        below, above = lax.while_loop(
            lambda pair: (pair[1] != END) & (pair[1] < entry),
            lambda pair: (pair[1], read(links, pair[1])),
            (END, lowest),
        )
        links = write(links, entry, above)
        links = write(links, below, entry, where=below != END)
        return unsorted, jnp.where(below == END, entry, lowest), links

    _, lowest, links = lax.while_loop(lambda carry: carry[0] != END, insert, (first, END, links))
    return lowest, links
