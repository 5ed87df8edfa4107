"""Learn the functional response of agents with a small network, and get a threshold."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lvfit

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (3, 67))


class Neural(lvfit.RosenzweigMacArthur.with_response("linear")):
    weights: jax.Array = lvfit.parameter(WEIGHTS, prior=lvfit.priors.Normal(0, 0.5))

    def kill_rate(self, prey: jax.Array, predator: jax.Array) -> jax.Array:
        slopes, offsets, outputs = self.weights
        return self.a * prey * jnp.exp(outputs @ jnp.tanh(slopes * jnp.log(prey / 200) + offsets))


def loss(free: dict) -> jax.Array:
    values = {name: x if name == "weights" else jnp.exp(x) for name, x in free.items()}
    return -(log_likelihood(values) + Neural(**values).log_prior()) / 1e4


runs = lvfit.simulate(lvfit.WellMixed(K=450), runs=16)  # Its threshold is 534.7.
log_likelihood = lvfit.log_likelihood(Neural, runs, method="events")
with jax.enable_x64():
    free = {name: jnp.log(log_likelihood.start[name]) for name in "rKaem"} | {"weights": WEIGHTS}
    optimiser = optax.lbfgs()
    state, update = optimiser.init(free), jax.jit(optimiser.update, static_argnames="value_fn")
    for _ in range(300):
        value, grad = jax.value_and_grad(loss)(free)
        change, state = update(grad, state, free, value=value, grad=grad, value_fn=loss)
        free = optax.apply_updates(free, change)
    model = Neural(**{name: x if name == "weights" else jnp.exp(x) for name, x in free.items()})
print(model.hopf())
