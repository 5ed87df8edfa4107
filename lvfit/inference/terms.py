"""One additive piece of a log-likelihood, and its evaluation at many parameter values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.core.devices import in_double_precision
from lvfit.core.kernels import Kernel, in_batches

BATCH = 16
WIDE_CELLS = 2**24  # Parameter sets times rows in one call on a GPU.
Pointwise = Callable[[Any, list[Array], Any, "Settings"], Array]
Settings = dict[str, Any]


def padded_length(rows: int) -> int:
    """Few distinct lengths, since each compiles anew."""
    length = 256 if rows <= 256 else 4096
    while length < rows:
        length *= 4
    return length


def padded(columns: Any, length: int) -> Any:
    def pad(column: np.ndarray) -> np.ndarray:
        return np.pad(column, [(0, length - len(column))] + [(0, 0)] * (column.ndim - 1), "edge")

    return jax.tree.map(pad, columns)


def row_by_row(update: Callable[..., Any], state: Any, columns: Any, rows: Array) -> Any:
    """`lax.scan` over only the first `rows` rows, so that padding costs nothing."""

    def row(index: Array) -> Any:
        return jax.tree.map(lambda column: column[index], columns)

    def turn(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, result = update(carry[0], row(index))
        put = lambda column, value: lax.dynamic_update_index_in_dim(column, value, index, 0)  # noqa: E731
        return state, jax.tree.map(put, carry[1], result)

    update = jax.jit(update, inline=True)  # So that it is traced once.
    length = len(jax.tree.leaves(columns)[0])
    example = jax.eval_shape(update, state, row(jnp.int32(0)))[1]
    blank = jax.tree.map(lambda one: jnp.zeros((length, *one.shape), one.dtype), example)
    return lax.fori_loop(0, rows, turn, (state, blank))[1]


@cache
def _batch_kernel(pointwise: Pointwise, form: Any, scalar: bool) -> Kernel:
    def evaluate(values: Array, count: Array, columns: Any, settings: Settings) -> Array:
        return row_by_row(
            lambda _, own: (None, pointwise(form, list(own), columns, settings)),
            None,
            values,
            count,
        )

    return Kernel(evaluate, x64=True, scalar=scalar)


@cache
def _wide_kernel(pointwise: Pointwise, form: Any) -> Kernel:
    def evaluate(values: Array, columns: Any, settings: Settings) -> Array:
        return jax.vmap(lambda own: pointwise(form, list(own), columns, settings))(values)

    return Kernel(evaluate, x64=True)


@dataclass(frozen=True)
class Term:
    """`pointwise(form, values, columns, settings)` gives the log-likelihood of each row.

    `form` is what the code is compiled for, and `values` are those of `names`. Rows of different
    `clusters` are taken as independent. `detail` holds the same data without merged rows.
    """

    pointwise: Pointwise
    form: Any
    names: tuple[str, ...]
    columns: Any
    clusters: np.ndarray
    settings: Settings = field(default_factory=dict)
    constant: float = 0.0
    scalar: bool = True
    weights: np.ndarray | None = None
    detail: Callable[[], list["Term"]] | None = None

    @property
    def rows(self) -> int:
        return len(self.clusters)

    @cached_property
    def arrays(self) -> Any:
        with in_double_precision():
            return jax.tree.map(jnp.asarray, padded(self.columns, padded_length(self.rows)))

    def all_settings(self, settings: Settings) -> Settings:
        merged = {**self.settings, **settings}
        return {name: np.asarray(v, float) for name, v in merged.items()} | {
            "rows": np.int32(self.rows)
        }

    def evaluate(self, values: np.ndarray, settings: Settings, device: Any) -> np.ndarray:
        """The rows' log-likelihoods at each of up to `BATCH` sets of values, one after another."""
        kernel = _batch_kernel(self.pointwise, self.form, self.scalar)
        full, count = np.resize(values, (BATCH, len(self.names))), np.int32(len(values))
        result = kernel(full, count, self.arrays, self.all_settings(settings), device=device)
        return np.asarray(result)[: len(values), : self.rows]

    def evaluate_wide(self, values: np.ndarray, settings: Settings, device: Any) -> np.ndarray:
        """The same for any number of sets, all at once, as suits a GPU."""
        width = min(padded_length(len(values)), max(BATCH, WIDE_CELLS // padded_length(self.rows)))
        kernel, settings = _wide_kernel(self.pointwise, self.form), self.all_settings(settings)

        def evaluate(batch: np.ndarray, _: Any) -> np.ndarray:
            return np.asarray(kernel(batch, self.arrays, settings, device=device))[:, : self.rows]

        return in_batches(evaluate, values, width)

    def weighted(self, weights: np.ndarray) -> "Term":
        copy = replace(self, weights=weights, constant=0.0)
        vars(copy)["arrays"] = self.arrays
        return copy
