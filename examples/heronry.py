"""Water fleas, fish and herons. Run: lvfit onset heronry.py:Heronry"""

import jax.numpy as jnp

import lvfit
from lvfit import parameter


class Heronry(lvfit.AgentModel):
    species = ("flea", "fish", "heron")

    size: int = parameter(60, "cells along a side", at_least=3, shapes=True)
    K: float = parameter(2000, "fleas that the pond supports", above=0)
    digestion: int = parameter(3, "steps of rest after a fish's meal", at_least=0)

    def initial_counts(self) -> tuple[int, int, int]:
        return self.size**2 // 4, self.size**2 // 16, self.size**2 // 100

    def new_flea(self, draws: lvfit.Draws) -> dict:
        return {"cell": lvfit.Torus(self.size).anywhere(draws)}

    def new_fish(self, draws: lvfit.Draws) -> dict:
        return self.new_flea(draws) | {"resting": 0}

    new_heron = new_flea

    def step(self, world: lvfit.World, engine: lvfit.Engine) -> tuple[lvfit.World, dict]:
        (fleas, fish, herons, _), pond = world, lvfit.Torus(self.size)
        fleas, breeds, dies = pond.wander(engine, fleas, 0.05, 0.05 * fleas.count / self.K)
        fish, spawns, fish_dies = pond.wander(engine, fish, 0.15, 0.015)
        herons, hunts, ousted = pond.wander(engine, herons, 0.15, 0.6 * herons.count / pond.cells)
        fleas = fleas.set(**engine.each(fleas, lambda _, draws: self.new_flea(draws)))  # Stirred.

        fleas, fed = pond.catch(engine, fish, fleas, strikes=fish.resting == 0)
        fish = fish.set(resting=jnp.where(fed, self.digestion, jnp.maximum(fish.resting - 1, 0)))
        fish, herons_fed = pond.catch(engine, herons, fish, strikes=hunts)

        fleas, _ = engine.breed(fleas, breeds)
        fish, _ = engine.breed(fish, fed & spawns)
        herons, _ = engine.breed(herons, herons_fed)
        left = map(engine.remove, (fleas, fish, herons), (dies, fish_dies, ousted))
        return lvfit.World(*left), {}

    def enlarged(self, side: int) -> "Heronry":
        return self.replace(size=side * self.size, K=side**2 * self.K)
