"""The Hopf threshold in any parameter, as a differentiable function of the others."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lvfit.core.devices import in_double_precision
from lvfit.core.errors import InputError, choose
from lvfit.core.estimates import Threshold
from lvfit.core.kernels import Kernel, in_batches, once
from lvfit.equations import stability
from lvfit.equations.continuation import Branch, varied
from lvfit.equations.model import Equations

BATCH = 32
SHARES = np.append(np.linspace(0.1, 1, 10).repeat(2), np.ones(5))  # Of the way to new parameters.


@once
def states_its_own(equations: type[Equations], parameter: str) -> bool:
    """Whether the class gives its threshold in this parameter directly."""
    return (
        parameter == equations.hopf_parameter
        and equations.inverse_threshold is not Equations.inverse_threshold
    )


@lru_cache(maxsize=256)
def nearest_hopf(model: Equations, parameter: str) -> np.ndarray | None:
    """The log states and the parameter's value where stability changes, nearest the model's own."""
    branch = Branch.of(model, parameter)
    found = [
        point
        for point in branch.hopf_points()
        if branch.eigenvalues(point)[0].real < 1e-7 * np.abs(branch.eigenvalues(point)).max()
    ]
    if not found:
        return None
    own = float(np.clip(getattr(model, parameter), branch.low, branch.high))
    point = min(found, key=lambda point: abs(point[-1] - (np.log(own) if branch.low > 0 else own)))
    return np.append(point[:-1], branch.value(point))


def _pair_sums(jacobian: Array) -> Array:
    """The product of the sums of all pairs of eigenvalues: the bialternate determinant."""
    pairs, eye = list(combinations(range(len(jacobian)), 2)), np.eye(len(jacobian))
    p, q = (np.array(column) for column in zip(*pairs, strict=True))

    def wedge(a: Any, b: Any) -> Any:
        return a[np.ix_(p, p)] * b[np.ix_(q, q)] - a[np.ix_(p, q)] * b[np.ix_(q, p)]

    return jnp.linalg.det(wedge(jacobian, eye) + wedge(eye, jacobian))


def _track(model: Equations, parameter: str, anchor: Any, values: Mapping[str, Any]) -> Array:
    """Carry a Hopf point from `model` to `values` by Newton's method. NaN if it is lost."""
    moving = {name: value for name, value in values.items() if name != parameter}

    def newton(carry: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], None]:
        between = {
            name: jnp.where(share == 1, value, (1 - share) * getattr(model, name) + share * value)
            for name, value in moving.items()
        }
        own = model.unchecked(model.parameters | between)

        def conditions(point: Array) -> Array:
            growth = varied(own, parameter, point[-1]).growth
            return jnp.append(growth(point[:-1]), _pair_sums(jax.jacfwd(growth)(point[:-1])))

        point = carry[0]
        step = jnp.linalg.solve(
            lax.stop_gradient(jax.jacfwd(conditions)(lax.stop_gradient(point))), conditions(point)
        )
        size = lax.stop_gradient(jnp.abs(step.at[-1].divide(jnp.abs(point[-1]) + 1e-12)).max())
        return (point - step / jnp.maximum(1, 2 * size), size), None

    (point, size), _ = lax.scan(newton, (jnp.asarray(anchor), jnp.zeros(())), jnp.asarray(SHARES))
    return jnp.where(size < 1e3 * jnp.finfo(point.dtype).eps ** 0.75, point[-1], jnp.nan)


def threshold_function(
    model: Equations, parameter: str | None = None
) -> Callable[[Mapping[str, Any]], Array]:
    """The threshold as a JAX function of a dict of parameters. Those left out keep their values.

    Use it under `jax.enable_x64()`. It follows the Hopf point nearest the model's own value.
    """
    name = choose("parameter", parameter or model.hopf_parameter, model.declared)
    if hopf(model, name).status != "found":
        raise InputError(f"{model!r} has no Hopf point in {name}")

    def threshold(values: Mapping[str, Any]) -> Array:
        for given in values:
            choose(f"parameter of {model.name}", given, model.declared)
        if not states_its_own(type(model), name):
            return _track(model, name, nearest_hopf(model, name), values)
        inverse = model.unchecked(model.parameters | dict(values)).inverse_threshold()
        return 1 / jnp.maximum(jnp.asarray(inverse), 0)

    return threshold


@once
def _inverse_kernel(equations: type[Equations], parameter: str) -> Kernel:
    def direct(table: Array, count: Array) -> Array:
        def one(row: Array, found: Array) -> Array:
            model = equations.unchecked(dict(zip(equations.declared, table[row], strict=True)))
            return lax.dynamic_update_index_in_dim(
                found, jnp.asarray(model.inverse_threshold()), row, 0
            )

        return lax.fori_loop(0, count, one, jnp.zeros(BATCH))

    def tracked(table: Array, count: Array, model: Equations, anchor: Array) -> Array:
        return 1 / jax.vmap(
            lambda row: _track(
                model, parameter, anchor, dict(zip(equations.declared, row, strict=True))
            )
        )(table)

    own = states_its_own(equations, parameter)
    return Kernel(direct if own else tracked, x64=True, scalar=own)


def inverse_thresholds(
    model: Equations, parameter: str, values: Mapping[str, np.ndarray]
) -> np.ndarray:
    """One over the threshold for arrays of parameters near `model`'s; at most 0 if none."""
    table = np.stack([values[name] for name in model.declared], axis=1).astype(float)
    extra: tuple[Any, ...] = ()
    if not states_its_own(type(model), parameter):
        anchor = nearest_hopf(model, parameter)
        if anchor is None:
            return np.zeros(len(table))
        extra = (stability.as_arrays(model), anchor)
    kernel = _inverse_kernel(type(model), parameter)
    return in_batches(lambda batch, used: kernel(batch, used, *extra), table, BATCH)


def hopf(model: Equations, parameter: str | None = None) -> Threshold:
    name = parameter or model.hopf_parameter
    if states_its_own(type(model), name):
        inverse = inverse_thresholds(
            model, name, {own: np.array([v]) for own, v in model.parameters.items()}
        )[0]
        value, reason = 1 / inverse if inverse > 1e-300 else None, model.why_no_threshold()
    elif parameter is None and name not in model.declared:
        reason = "say in which parameter to look for it, with `vary=` or the class's hopf_parameter"
        return Threshold(parameter=name, status="unidentified", reason=reason)
    else:
        branch, point = Branch.of(model, name), nearest_hopf(model, name)
        value = None if point is None else point[-1]
        reason = (
            f"the equilibrium has no Hopf point for {name} from {branch.low:.3g} to "
            f"{branch.high:.3g}"
        )
    if value is None:
        return Threshold(parameter=name, status="none", reason=reason)
    return Threshold(value, value, value, name)


def sensitivities(model: Equations, parameter: str | None = None) -> dict[str, dict[str, float]]:
    """The threshold's derivative by each other parameter, and its percent change per percent."""
    function, name = threshold_function(model, parameter), parameter or model.hopf_parameter
    others = {
        own: value for own, value in model.parameters.items() if own != name and np.isfinite(value)
    }
    with in_double_precision():
        slopes, value = jax.jit(jax.jacfwd(lambda values: (function(values),) * 2, has_aux=True))(
            {own: float(v) for own, v in others.items()}
        )
    return {
        own: {"derivative": float(slopes[own]), "elasticity": float(slopes[own]) * v / float(value)}
        for own, v in others.items()
    }
