"""Find a `herds` world in which both species last, by gradient descent on an emulator."""

import jax
import optax

import lvfit

STEPS = 2000
start = lvfit.Herds(food_growth_delay=0, initial_prey=150, initial_predators=20)
ranges = {
    "predator_speed": (0.7, 5),
    "reach": (4, 12),
    "pack_cohesion": (4, 40),
    "predator_birth_rate": (0.06, 0.15),
    "predator_hunger_rate": (0.025, 0.06),
}
emulator = lvfit.emulate(start, ranges, "extinction", simulations=256, steps=STEPS)
print(emulator)


def settings(free: dict) -> dict:
    """Any real numbers give values within the ranges."""
    return {n: low * (high / low) ** jax.nn.sigmoid(free[n]) for n, (low, high) in ranges.items()}


@jax.jit
@jax.grad
def slope(free: dict) -> jax.Array:
    # The penalty keeps to the middle, where the emulator has seen the most runs.
    risk = emulator(settings(free))["extinction"]
    return jax.numpy.log(risk) + 0.1 * sum(value**2 for value in free.values())


free, optimiser = dict.fromkeys(ranges, 0.0), optax.adam(0.05)
state = optimiser.init(free)
for _ in range(200):
    updates, state = optimiser.update(slope(free), state)
    free = optax.apply_updates(free, updates)

best = {name: round(float(value), 3) for name, value in settings(free).items()}
lost = lvfit.simulate(start.replace(**best), STEPS, runs=100, seed=1)["extinction_time"].count()
print(best, f"Predicted risk {emulator(best)['extinction']:.1%}. Lost {int(lost)} of 100 new runs.")
