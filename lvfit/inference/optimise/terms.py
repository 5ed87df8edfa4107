"""One additive piece of a log-likelihood, with its exact derivatives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.core.devices import in_double_precision
from lvfit.core.kernels import Kernel, as_one_call, in_batches, once
from lvfit.core.machine import in_threads

BATCH = 16
SHORTEST_LENGTH = 256
MANY_UNKNOWNS = 64  # With more, a gradient by reverse mode costs far less than the rows' scores.
WORTH_THREADS = 4000  # Rows times parameter sets or derivatives.
WIDE_CELLS = 2**24  # Parameter sets times rows in one call on a GPU.
REVERSE = "reverse"  # A setting that is there only if the loops must take reverse mode.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Values:
    """A vector whose entries come from `varying` where `sources` is not -1.

    The others carry no derivative, which saves work and keeps 0 times infinity out.
    `varying` is an array, or a list of scalars.
    """

    fixed: Any
    varying: Any
    sources: tuple[int, ...]

    def __getitem__(self, key: int | slice) -> Array:
        sources = np.array(self.sources)[key]
        if (sources < 0).all():
            return self.fixed[key]
        picked = jnp.asarray(self.varying)[sources] if sources.ndim else self.varying[int(sources)]
        return picked if (sources >= 0).all() else jnp.where(sources < 0, self.fixed[key], picked)


Pointwise = Callable[[Any, Any, Any, Settings], Array]


def padded_length(rows: int) -> int:
    """Few distinct lengths, since each compiles anew."""
    length = SHORTEST_LENGTH if rows <= SHORTEST_LENGTH else 4096
    while length < rows:
        length *= 4
    return length


def _fast_width(directions: int) -> int:
    """Even up to 16 and odd beyond: XLA's CPU code for the others is up to four times slower."""
    return directions + directions % 2 if directions <= BATCH else directions | 1


def padded(columns: Any, length: int) -> Any:
    def pad(column: np.ndarray) -> np.ndarray:
        return np.pad(column, [(0, length - len(column))] + [(0, 0)] * (column.ndim - 1), "edge")

    return jax.tree.map(pad, columns)


def row_by_row(update: Callable[..., Any], state: Any, columns: Any, settings: Settings) -> Any:
    """`lax.scan` over only the first `settings["rows"]` rows, so that padding costs nothing."""

    def row(index: Array) -> Any:
        return jax.tree.map(lambda column: column[index], columns)

    def turn(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, result = update(carry[0], row(index))
        put = lambda column, value: lax.dynamic_update_index_in_dim(column, value, index, 0)  # noqa: E731
        return state, jax.tree.map(put, carry[1], result)

    update = jax.jit(update)  # So that it is traced, and transformed, once.
    length = len(jax.tree.leaves(columns)[0])
    example = jax.eval_shape(update, state, row(jnp.int32(0)))[1]
    if REVERSE not in settings:
        if length > SHORTEST_LENGTH:  # XLA refuses to make one call of a loop with large arrays.
            update = as_one_call(update)
        blank = jax.tree.map(lambda one: jnp.zeros((length, *one.shape), one.dtype), example)
        return lax.fori_loop(0, settings["rows"], turn, (state, blank))[1]

    def unless_padding(state: Any, index: Array) -> Any:
        nothing = jax.tree.map(jnp.zeros_like, example)
        return lax.cond(
            index < settings["rows"], update, lambda *_: (state, nothing), state, row(index)
        )

    return lax.scan(unless_padding, state, jnp.arange(length, dtype=jnp.int32))[1]


def log_likelihoods(outputs: Array) -> Array:
    """Those of the rows, without any predictors."""
    return outputs if outputs.ndim == 1 else outputs[:, 0]


@once
def _rows_kernel(pointwise: Pointwise, form: Any, scalar: bool, wide: bool) -> Kernel:
    def one_by_one(vectors: Array, count: Array, columns: Any, settings: Settings) -> Array:
        def update(_: None, vector: Array) -> tuple[None, Array]:
            return None, log_likelihoods(pointwise(form, vector, columns, settings))

        return row_by_row(update, None, vectors, {"rows": count})

    def all_at_once(vectors: Array, _: Array, columns: Any, settings: Settings) -> Array:
        return jax.vmap(lambda vector: log_likelihoods(pointwise(form, vector, columns, settings)))(
            vectors
        )

    return Kernel(all_at_once if wide else one_by_one, x64=True, scalar=scalar and not wide)


def _as_function(pointwise: Pointwise, form: Any, sources: tuple[int, ...], vector: Array) -> Any:
    """The rows as a function of the varying entries, and those entries."""
    first = np.array([sources.index(source) for source in range(max(sources) + 1)])
    return lambda at, *data: pointwise(form, Values(vector, at, sources), *data), vector[first]


@once
def _forward_kernel(
    pointwise: Pointwise, form: Any, sources: tuple[int, ...], scalar: bool, wide: bool, light: bool
) -> Kernel:
    """The rows, followed by their derivatives along each of some directions."""

    def scores(vector: Array, directions: Array, *data: Any) -> Array:
        rows, point = _as_function(pointwise, form, sources, vector)

        def along(direction: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda at: rows(at, *data), (point,), (direction,))

        outputs, slopes = jax.vmap(along, out_axes=(None, 0))(directions)
        return jnp.concatenate([outputs[None], slopes]).reshape(1 + len(slopes), len(outputs), -1)

    batched = jax.vmap(scores, (0, None, None, None))
    return Kernel(batched if wide else scores, x64=True, scalar=scalar and not wide, light=light)


@once
def _reverse_by_row_kernel(
    pointwise: Pointwise, form: Any, sources: tuple[int, ...], wide: bool
) -> Kernel:
    """Independent rows, followed by their derivatives by every varying entry, in one pass."""

    def scores(vector: Array, columns: Any, settings: Settings) -> Array:
        rows, point = _as_function(pointwise, form, sources, vector)

        def of_row(row: Any) -> list[Array]:
            alone = jax.tree.map(lambda value: value[None], row)
            both = jax.value_and_grad(lambda at: rows(at, alone, settings)[0])
            return jax.tree.leaves(both(list(point)))

        return jnp.stack(jax.vmap(of_row)(columns))[..., None]

    return Kernel(jax.vmap(scores, (0, None, None)) if wide else scores, x64=True)


@once
def _reverse_kernel(pointwise: Pointwise, form: Any, sources: tuple[int, ...]) -> Kernel:
    def total(vector: Array, weights: Array, columns: Any, settings: Settings) -> Any:
        rows, point = _as_function(pointwise, form, sources, vector)

        def weighted(at: Array) -> Array:
            found = log_likelihoods(rows(at, columns, settings))
            return jnp.where(weights != 0, weights * found, 0).sum()

        return jax.value_and_grad(weighted)(point)

    return Kernel(total, x64=True)


@dataclass(frozen=True, eq=False)
class Term:
    """`pointwise(form, values, columns, settings)` gives the log-likelihood of each row.

    It may give a table instead, whose further columns are predictors: the outer products of their
    gradients add up to Fisher's information. Otherwise those of the rows' scores stand in for it.

    `form` is what the code is compiled for, and `values` are those of `names`. No derivative is
    taken by those in `fixed`. Rows of different `clusters` are taken as independent. `detail`
    holds the same data without merged rows.

    `exclusive` gives some names a group and the only rows that depend on them. Those of a group
    share no row, so one forward pass gives all their derivatives.

    `batch` is the number of forward passes in one call of a kernel. By default it takes them all.
    `nested_in` is a term that equals this one at the given values of its further names. Its
    compiled derivatives then serve for both.

    A term that is not `scalar` has no loops, and each of its rows depends on its own columns alone.
    """

    pointwise: Pointwise
    form: Any
    names: tuple[str, ...]
    columns: Any
    clusters: np.ndarray
    settings: Settings = field(default_factory=dict)
    constant: float = 0.0
    scalar: bool = True
    least_length: int = 0
    is_penalty: bool = False
    lacks_species: bool = False  # Whether its rows are those in which some are absent.
    fixed: frozenset[str] = frozenset()
    weights: np.ndarray | None = None
    detail: Callable[[], list["Term"]] | None = None
    exclusive: Mapping[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    batch: int = 0
    nested_in: tuple["Term", Mapping[str, float]] | None = None
    _on_device: dict[Any, Any] = field(default_factory=dict, repr=False)  # Copies share it.

    @property
    def rows(self) -> int:
        return len(self.clusters)

    @property
    def length(self) -> int:
        return padded_length(max(self.rows, self.least_length))

    @cached_property
    def varying(self) -> list[str]:
        return [name for name in dict.fromkeys(self.names) if name not in self.fixed]

    @cached_property
    def sources(self) -> tuple[int, ...]:
        places = {name: index for index, name in enumerate(self.varying)}
        return tuple(places.get(name, -1) for name in self.names)

    @cached_property
    def _passes(self) -> np.ndarray:
        """For each of `varying`, the forward pass that gives its derivatives."""
        groups = [self.exclusive[n][:1] if n in self.exclusive else n for n in self.varying]
        places = {group: index for index, group in enumerate(dict.fromkeys(groups))}
        return np.array([places[group] for group in groups], int)

    @cached_property
    def _seeds(self) -> list[np.ndarray]:
        """The directions of the forward passes, in the batches that a kernel takes."""
        compiled = self.nested_in[0] if self.nested_in else self
        width = BATCH if compiled.has_many_unknowns else compiled.batch or compiled.directions
        if self.scalar:
            width = _fast_width(width)
        passes = dict(zip(self.varying, self._passes, strict=True))
        order = np.array([passes.get(name, -1) for name in compiled.varying])
        firsts = range(0, self.directions, width)
        return [1.0 * (first + np.arange(width)[:, None] == order) for first in firsts]

    @cached_property
    def directions(self) -> int:
        return int(self._passes.max(initial=-1)) + 1

    @property
    def has_many_unknowns(self) -> bool:
        return self.directions > MANY_UNKNOWNS

    @cached_property
    def _is_reversed_by_row(self) -> bool:
        """Then one kernel gives the rows, their scores and the gradient."""
        return not self.scalar and self.directions > BATCH and len(self.varying) <= MANY_UNKNOWNS

    def total(self, rows: np.ndarray) -> np.ndarray:
        """The weighted sum along the last axis."""
        return rows.sum(axis=-1) if self.weights is None else rows @ self.weights

    @cached_property
    def _blocks(self) -> list[tuple[Any, np.ndarray]]:
        """Rows that depend on the same names, with the place in `varying` for each derivative.

        The place is -1 where these rows depend on no name of a group.
        """
        if self._is_reversed_by_row or self.exclusive.keys().isdisjoint(self.varying):
            return [(slice(None), np.arange(len(self.varying)))]
        places = np.full((self.rows, self.directions), -1)
        for place, name in enumerate(self.varying):
            rows = self.exclusive[name][1] if name in self.exclusive else slice(None)
            places[rows, self._passes[place]] = place
        grouped = places[:, np.ptp(places, axis=0) > 0]
        kinds = np.unique(grouped, axis=0, return_inverse=True)[1].ravel()
        blocks = (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1))
        return [(rows, places[rows[0]]) for rows in blocks]

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """The weighted total, and then its derivatives by `varying`, from one of `scores`."""
        weighted = scores[1:, :, 0] if self.weights is None else scores[1:, :, 0] * self.weights
        gradient = np.zeros(len(self.varying) + 1)
        for rows, places in self._blocks:
            gradient[places] += weighted[:, rows].sum(axis=1)
        return np.append(self.total(scores[0, :, 0]), gradient[:-1])

    def by_row(self, scores: np.ndarray) -> np.ndarray:
        """The derivative of each row by each of `varying`, from one of `scores`."""
        found = np.zeros((self.rows, len(self.varying) + 1))
        for rows, places in self._blocks:
            found[np.arange(self.rows)[rows, None], places] = scores[1:, rows, 0].T
        return found[:, :-1].T

    def information(self, scores: np.ndarray) -> np.ndarray:
        """Fisher's, by `varying`, from one of `scores`. A penalty has none."""
        predictors = scores[1:, :, 1:] if scores.shape[-1] > 1 else scores[1:]
        if self.weights is not None:
            predictors = predictors * np.sqrt(self.weights)[:, None]
        found = np.zeros((len(self.varying) + 1,) * 2)
        for rows, places in self._blocks if self.varying and not self.is_penalty else ():
            flat = predictors[:, rows].reshape(len(places), -1)
            found[places[:, None], places] += flat @ flat.T
        return found[:-1, :-1]

    def all_settings(self, settings: Settings) -> Settings:
        merged = {name: np.asarray(v, float) for name, v in {**self.settings, **settings}.items()}
        return merged | {"rows": np.int32(self.rows)}

    def _data(self, settings: Settings, device: Any) -> tuple[Any, Settings]:
        key = (device, *settings.items())
        if key not in self._on_device:
            with in_double_precision():
                if device not in self._on_device:
                    columns = padded(self.columns, self.length)
                    self._on_device[device] = jax.device_put(columns, device)
                self._on_device[key] = jax.device_put(self.all_settings(settings), device)
        return self._on_device[device], self._on_device[key]

    def _width(self, sets: int, outputs: int) -> int:
        return min(padded_length(sets), max(BATCH, WIDE_CELLS // (self.length * outputs)))

    def evaluate(
        self, vectors: np.ndarray, settings: Settings, device: Any, wide: bool
    ) -> np.ndarray:
        """The rows at each of `vectors`: in turn, or with `wide` at once, as suits a GPU."""
        if self.varying and len(vectors) == 1 and not (wide or self.has_many_unknowns):
            return self.scores(vectors, settings, device, wide)[:, 0, :, 0]  # No more compiling.
        kernel, data = (
            _rows_kernel(self.pointwise, self.form, self.scalar, wide),
            self._data(settings, device),
        )

        def batch(some: np.ndarray, count: Any) -> np.ndarray:
            return np.asarray(kernel(some, count, *data, device=device))[:, : self.rows]

        return in_batches(batch, vectors, self._width(len(vectors), 1) if wide else BATCH)

    def scores(
        self, vectors: np.ndarray, settings: Settings, device: Any, wide: bool
    ) -> np.ndarray:
        """For each of `vectors`, the outputs and then their derivatives by each of `varying`.

        The axes are the vector, the derivative, the row, and its log-likelihood or a predictor.
        The names of an exclusive group may share one derivative, which `by_row` takes apart.
        """
        if not self.varying:
            return self.evaluate(vectors, settings, device, wide)[:, None, :, None]
        if self._is_reversed_by_row:
            kernel = _reverse_by_row_kernel(self.pointwise, self.form, self.sources, wide)
            return self._scored(kernel, vectors, settings, device, wide, len(self.varying))
        return self._forward(vectors, settings, device, wide)

    def _scored(
        self,
        kernel: Kernel,
        vectors: np.ndarray,
        settings: Settings,
        device: Any,
        wide: bool,
        outputs: int,
        *directions: np.ndarray,
    ) -> np.ndarray:
        data = self._data(settings, device)

        def call(some: np.ndarray, _: Any = None) -> np.ndarray:
            return np.asarray(kernel(some, *directions, *data, device=device))[..., : self.rows, :]

        if wide:
            return in_batches(call, vectors, self._width(len(vectors), outputs))
        return np.array([call(vector) for vector in vectors])

    def _forward(
        self, vectors: np.ndarray, settings: Settings, device: Any, wide: bool
    ) -> np.ndarray:
        compiled = self
        if self.nested_in:
            compiled, further = self.nested_in
            vectors = np.hstack([vectors, np.tile([*further.values()], (len(vectors), 1))])
            vectors = vectors[:, list(map([*self.names, *further].index, compiled.names))]
        kernel = _forward_kernel(
            self.pointwise,
            compiled.form,
            compiled.sources,
            self.scalar,
            wide,
            light=self.is_penalty,
        )

        def along(seeds: np.ndarray) -> np.ndarray:
            return self._scored(kernel, vectors, settings, device, wide, len(seeds), seeds)

        is_large = len(self._seeds) > 1 and self.rows * self.directions > WORTH_THREADS
        first, *rest = (in_threads if is_large else map)(along, self._seeds)
        if rest:
            first = np.concatenate([first, *(part[:, 1:] for part in rest)], axis=1)
        return first[:, : 1 + self.directions]

    def gradient(self, vector: np.ndarray, settings: Settings, device: Any) -> np.ndarray:
        """The weighted total, and then its derivatives, in reverse mode."""
        weights = np.zeros(self.length)
        weights[: self.rows] = 1 if self.weights is None else self.weights
        kernel = _reverse_kernel(self.pointwise, self.form, self.sources)
        data = self._data({**settings, REVERSE: 1}, device)
        return np.append(*kernel(vector, weights, *data, device=device))
