"""The primitives from which the engine's verbs are made."""

from collections.abc import Callable
from typing import Any, Protocol

from jax import Array

from lvfit.agents.state.population import Located


class Form(Protocol):
    """Operations on the first `length` of a population's slots. The other slots hold anything.

    `arrays` is a tree of arrays with a row for each slot, and `values` is one row of it. Whatever
    acts in list order gives the same result in every form.
    """

    spare_slots: int  # At the end of a buffer, which no animal may take.
    most_pairs: int  # Up to this many, comparing all pairs of slots beats a cell list.
    listing_stride: int  # `list_few` reads its counts up to a multiple of this power of two.

    def apply(self, rule: Callable[..., Any], capacity: int, length: Array, arrays: Any) -> Any:
        """`rule(slot, values)` for each slot in use."""

    def search(self, rule: Callable[..., Any], capacity: int, length: Array, arrays: Any) -> Any:
        """`apply`, for a rule with a loop of its own."""

    def tabulate(self, function: Callable[[Array], Array], capacity: int, length: Array) -> Array:
        """`function(slot)`, for a long chain of operations that each wait for the one before."""

    def revise(self, rule: Callable[..., Array], length: Array, old: Array, arrays: Any) -> Array:
        """`old[slot] = rule(slot, old[slot], values)`. It must change nothing beyond `length`."""

    def total(self, term: Callable[..., Array], capacity: int, length: Array, arrays: Any) -> Array:
        """The sum of `term(values)`, which must be zero beyond `length`."""

    def count(self, test: Callable[[Array], Array], field: Array) -> Array:
        """How many of a field's values pass `test`."""

    def running_total(self, values: Array, where: Array, length: Array) -> Array:
        """For each slot, the sum up to and including it of the values where `where` holds."""

    def repeat(
        self, goes_on: Callable[[Any], Array], body: Callable[[Any], Any], state: Any
    ) -> Any:
        """Inside a rule: `lax.while_loop`."""

    def sum_range(
        self, term: Callable[[Any], tuple[Array, Any]], first: Array, stop: Array, arrays: Any
    ) -> Any:
        """Inside a rule: the sum over a range of the values that count.

        `counts, value = term(values)` for each row of the copies that `sort_by_cell` made.
        """

    def take_turns(
        self,
        rule: Callable[..., Any],
        field: Array,
        cells: Array,
        where: Array,
        length: Array,
        arrays: Any,
    ) -> tuple[Array, Any]:
        """In list order, `field[cell], result = rule(field[cell], values)` where `where` holds."""

    def take_last(self, size: int, offered: Located, taking: Located) -> tuple[Array, Array]:
        """In list order, each taker takes the last item that is left in its cell, of `size`.

        Returns which items were taken, and who took one.
        """

    def link(self, size: int, cells: Array, length: Array) -> tuple[Array, Array]:
        """Chain the slots of each cell, in any order: its first slot, and each slot's next, or -1.

        A slot whose cell is `size` is left out.
        """

    def sort_by_cell(
        self, size: int, used: Array, cells: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        """A counting sort that copies each slot to every cell in its row of `cells`.

        Returns where the copies start in each of the first `used` of `size` cells, and the
        copies: slots and their values, with each cell's last slot first.
        """

    def add_at(self, field: Array, cells: Array, values: Array, length: Array) -> Array:
        """`field[cell] += value`, in whole numbers. Values must be zero where nobody lives."""

    def compact(self, mask: Array, length: Array, arrays: Any, into: Any) -> tuple[Any, Array]:
        """The values where `mask` holds, and their number. They may be written over `into`."""

    def list_few(self, counts: Array, length: Array) -> tuple[Array, Array]:
        """Each slot `counts` times, and the total. All counts beyond `length` are zero."""

    def append(self, arrays: tuple[Any, Array], at: Array, extra: Any, count: Array) -> Any:
        """Copy `count` slots of `extra` to position `at` of the traits, and flag them as alive."""

    def claim(
        self, rule: Callable[..., Any], targets: int, where: Array, length: Array, arrays: Any
    ) -> tuple[Array, Any]:
        """In list order, `target, result = rule(is_free, values)` takes a target, or none for -1.

        Returns which targets were taken, and the results. `rule` must take none outside `where`.
        """
