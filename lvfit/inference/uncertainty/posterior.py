"""The posterior by blackjax's No-U-Turn sampler (Hoffman and Gelman 2014), with Stan's warm-up."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array, lax

from lvfit import priors
from lvfit.core.errors import ComputationError, InputError, choose, valid_seed, whole
from lvfit.core.kernels import Kernel
from lvfit.core.machine import in_threads
from lvfit.core.progress import progress
from lvfit.inference.optimise.search import Optimum
from lvfit.inference.optimise.traceable import total_function
from lvfit.inference.optimise.unknowns import Unknown
from lvfit.inference.uncertainty.bootstrap import with_derived
from lvfit.inference.uncertainty.profile import Uncertainty

try:
    import blackjax
    from arviz_stats.base import array_stats
except ImportError:
    raise InputError(
        "the posterior needs blackjax and arviz-stats; from lvfit's folder, run: "
        "pip install '.[posterior]'"
    ) from None

Prior = Callable[[Any], Any]
DRAWS = 1000
DRAWS_A_CALL = 50
ACCEPTANCE = 0.85
MOST_DOUBLINGS = 8
THINNING = 3  # Of a second attempt.
TOLERATED_DIVERGENCES = 0.002  # A share of the draws, below which they only give a warning.
NEAR_LIMIT = 4.0  # The farthest coordinate at which a chain starts, where a limit can be reached.
# ArviZ's cut-offs, from Vehtari et al. (2021). It also allows no divergence.
HIGHEST_R_HAT = 1.01
LEAST_ESS_A_CHAIN = 100


def _already_stated(value: Any) -> Any:
    """For a parameter whose own prior or penalty is among the objective's terms."""
    return 0 * value


def default_prior(unknown: Unknown, best: float) -> Prior:
    """Weak, and on the scale of the data: within a factor of 100 of a rough guess."""
    if unknown.penalised:
        return _already_stated
    if unknown.kind == "real" and unknown.period:
        return priors.Uniform(best - unknown.period / 2, best + unknown.period / 2)
    if unknown.kind == "real" or unknown.lowest < 0:
        return priors.Normal(0.0, 2 * unknown.typical)
    if unknown.kind in ("nonnegative", "deviation"):
        return priors.Normal(0.0, 10 * unknown.typical)
    return priors.LogNormal(float(np.log(unknown.lowest + unknown.typical)), 2.3)


class Unconstrained:
    """Coordinates without limits: the logit between two limits, and the log above one."""

    def __init__(self, unknowns: Sequence[Unknown], chosen: Sequence[Prior]) -> None:
        self.low = np.array(
            [-np.inf if one.kind == "real" else one.lowest for one in unknowns], float
        )
        self.high = np.array([one.highest for one in unknowns], float)
        for index, prior in enumerate(chosen):
            if isinstance(prior, priors.Uniform):
                self.low[index] = max(self.low[index], prior.low)
                self.high[index] = min(self.high[index], prior.high)
        has_low = np.isfinite(self.low)
        self.is_logit = has_low & np.isfinite(self.high)
        self.is_log = has_low & ~self.is_logit
        self.origin = np.where(has_low, self.low, 0)
        self.scale = np.where(self.is_logit, self.high - self.low, [u.typical for u in unknowns])

    def values(self, x: Any, xp: Any = jnp) -> Any:
        logs = self.is_log * x - self.is_logit * xp.logaddexp(0, -x)
        return self.origin + self.scale * xp.where(self.is_log | self.is_logit, xp.exp(logs), x)

    def log_jacobian(self, x: Array) -> Array:
        logit = jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)
        return (self.is_log * x + self.is_logit * logit).sum()

    @np.errstate(all="ignore")
    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """Infinite at a limit, and beyond it."""
        share = (values.clip(self.low, self.high) - self.origin) / self.scale
        logs = np.log(share / np.where(self.is_logit, 1 - share, 1))
        return np.where(self.is_log | self.is_logit, logs, share)


def _rough_draws(optimum: Optimum, transform: Unconstrained, random: Any) -> np.ndarray:
    """From the fit's normal approximation, with those that reach a limit spread out near it."""
    free = optimum.objective.free
    values = optimum.objective.values(Uncertainty(optimum).draws(200 + 20 * len(free), 1.0, random))
    x = transform.coordinates(np.column_stack([values[one.name] for one in free]))
    reaches = [one.kind not in ("positive", "real") for one in free] | np.isinf(x).any(axis=0)
    is_near = reaches & (np.abs(x) > NEAR_LIMIT)
    return np.where(is_near, np.sign(x) * (NEAR_LIMIT - random.exponential(size=x.shape)), x)


def diagnostics(draws: np.ndarray) -> dict[str, float]:
    """ArviZ's rank-normalised, folded R-hat and its effective sample sizes, over (chain, draw)."""
    with np.errstate(all="ignore"):  # A threshold is infinite in draws that have none.
        return {
            "r_hat": float(array_stats.rhat(draws)),
            "ess": float(array_stats.ess(draws, method="bulk")),
            "ess_tail": float(array_stats.ess(draws, method="tail", prob=(0.05, 0.95))),
        }


def faults(posterior: xr.Dataset, tolerated_divergences: float = 0) -> list[str]:
    """Why these draws are not reliable. A constant has NaN for R-hat, and does not count."""
    variables = [one.attrs for one in posterior.data_vars.values()]
    r_hat = np.nanmax([1.0, *(one["r_hat"] for one in variables)])
    ess = np.nanmin([np.inf, *(one[key] for one in variables for key in ("ess", "ess_tail"))])
    needed = LEAST_ESS_A_CHAIN * posterior.sizes["chain"]
    found = []
    if r_hat > HIGHEST_R_HAT:
        found.append(f"the largest R-hat is {r_hat:.3f}, above {HIGHEST_R_HAT}")
    if ess < needed:
        found.append(f"the least effective sample size is {ess:.0f}, below {needed}")
    if posterior.attrs["divergences"] > tolerated_divergences:
        found.append(f"{posterior.attrs['divergences']} diverged")
    return found


def _kernels(log_density: Callable[[Array], Array], warmup: int) -> tuple[Kernel, Kernel]:
    """The warm-up of a chain, and its next few draws."""
    limit: dict[str, Any] = {"max_num_doublings": MOST_DOUBLINGS}
    as_key = partial(jax.random.wrap_key_data, impl="threefry2x32")

    def adapt(key: Array, start: Array) -> Any:
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, log_density, False, target_acceptance_rate=ACCEPTANCE, **limit
        )
        state, tuned = adaptation.run(as_key(key), start, warmup)[0]
        return state, tuned["step_size"], tuned["inverse_mass_matrix"]

    def draw(key: Array, state: Any, step_size: Array, metric: Array) -> Any:
        def step(state: Any, key: Array) -> Any:
            state, info = blackjax.nuts(log_density, step_size, metric, **limit).step(key, state)
            return state, (state.position, info.is_divergent)

        return lax.scan(step, state, jax.random.split(as_key(key), DRAWS_A_CALL))

    # JAX 0.10 compiles one call in full before it rejects the metric's Cholesky factor.
    scalar = jax.__version_info__ >= (0, 11)
    return Kernel(adapt, x64=True, scalar=scalar), Kernel(draw, x64=True, scalar=scalar)


def _chain(draw: Kernel, tuned: Any, random: Any, draws: int, every: int, advance: Any) -> Any:
    """Positions, and whether each step diverged. Thinned chains also take shorter steps."""
    state, step_size, metric = tuned
    step_size = np.float64(step_size) / np.sqrt(every)
    parts = []
    for _ in range(0, draws * every, DRAWS_A_CALL):
        state, part = draw(
            random.integers(2**32, size=2, dtype=np.uint32), state, step_size, metric
        )
        parts.append(jax.device_get(part))
        advance(DRAWS_A_CALL)
    path, divergent = map(np.concatenate, zip(*parts, strict=True))
    return path[::every][:draws], divergent[::every][:draws]


def sample(
    optimum: Optimum,
    given: Mapping[str, Prior],
    chains: int,
    draws: int | None,
    warmup: int,
    seed: int,
    derived: Mapping[str, Callable[..., Any]],
) -> xr.Dataset:
    """With `draws=None`, unreliable chains are drawn again at greater length, and then refused."""
    chains = whole("chains", chains, 2, 1000)
    length = whole("draws", DRAWS if draws is None else draws, 10, 10**7)
    warmup = whole("warmup", warmup, 100, 10**7)
    random = np.random.default_rng(valid_seed(seed))
    free = optimum.objective.free
    names = [unknown.name for unknown in free]
    for name, prior in given.items():
        choose("free parameter", name, names)
        if not callable(prior):
            raise InputError(
                f"the prior of {name} must be a function, such as lvfit.priors.Normal(1, 0.5)"
            )
    chosen = [given.get(one.name) or default_prior(one, optimum.values[one.name]) for one in free]
    likelihood = total_function(optimum.objective, optimum.point, names)
    transform = Unconstrained(free, chosen)
    # Whitening by the fit's own covariance gives the warm-up a good first mass matrix.
    rough = _rough_draws(optimum, transform, random)
    centre = rough.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(rough.T)) + 1e-14 * np.eye(len(free)))

    def log_prior(x: Array) -> Array:
        values = transform.values(x)
        return sum(prior(values[i]) for i, prior in enumerate(chosen)) + transform.log_jacobian(x)

    @jax.jit
    def log_density(white: Array) -> Array:
        x = centre + (root * white).sum(axis=1)
        total = likelihood(transform.values(x)) + log_prior(x)
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    rough = centre + (rough - centre) / 2
    starts = rough[np.isfinite(Kernel(jax.vmap(log_prior), x64=True)(rough))]
    if not len(starts):
        raise ComputationError("the priors give no weight to parameters that fit these data")
    starts = np.linalg.solve(root, (random.choice(starts, chains) - centre).T).T
    keys = random.integers(2**32, size=(chains, 2), dtype=np.uint32)
    adapt, draw = _kernels(log_density, warmup)
    with progress("warming up"):
        tuned = in_threads(lambda chain: adapt(keys[chain], starts[chain]), range(chains))
    described = json.dumps(dict(zip(names, map(repr, chosen), strict=True)))

    def attempt(every: int) -> xr.Dataset:
        randoms = random.spawn(chains)
        with progress("sampling", chains * length * every) as advance:
            found = in_threads(
                lambda n: _chain(draw, tuned[n], randoms[n], length, every, advance), range(chains)
            )
        white, divergent = map(np.concatenate, zip(*found, strict=True))
        columns = dict(zip(names, transform.values(centre + white @ root.T, np).T, strict=True))
        fixed = {name: np.full(len(white), value) for name, value in optimum.values.items()}
        posterior = xr.Dataset(
            coords={"chain": np.arange(chains), "draw": np.arange(length)},
            attrs={"divergences": int(divergent.sum()), "priors": described, "seed": seed},
        )
        for name, column in (columns | with_derived(fixed | columns, derived)).items():
            values = column.reshape(chains, length)
            posterior[name] = ("chain", "draw"), values, diagnostics(values)
        return posterior.assign_attrs(converged=int(not faults(posterior)))

    posterior = attempt(1)
    if draws is None and faults(posterior):
        posterior = attempt(THINNING)
    if found := faults(posterior):
        message = (
            f"these draws are not reliable: {', and '.join(found)}; use firmer priors, fix what "
            "the data leave open, or raise draws and warmup"
        )
        if draws is None and faults(posterior, TOLERATED_DIVERGENCES * chains * length):
            raise ComputationError(message)
        warnings.warn(message, stacklevel=3)
    return posterior
