"""Seeded agent models of whole numbers, made of random verbs and expressions."""

import random

import jax.numpy as jnp
import numpy as np
from jax import lax

import lvfit

RASTER = np.random.default_rng(0).integers(0, 9, 50).astype(np.int32)
OPERATIONS = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    lambda a, b: a // (b | 1),  # XLA leaves the result of 0 // 0 open.
    lambda a, b: a % (b | 1),
    jnp.maximum,
    jnp.bitwise_xor,
    lambda a, b: a >> (b & 3),
    lambda a, b: jnp.where(a > b, a, -b),
    lambda a, b: jnp.asarray(RASTER)[a] + b,
    lambda a, b: jnp.stack([a, b, a - b])[b % 4],
    lambda a, b: lax.switch(a % 3, [jnp.abs, jnp.negative, jnp.square], b),
    lambda a, b: lax.fori_loop(0, a % 4, lambda turn, total: 2 * total + turn, b),
]


def random_model(seed):
    choose = random.Random(seed).choice
    side = choose([3, 5, 12])
    torus = lvfit.Torus(side)

    def expression(depth=2):
        if not depth:
            leaf = choose(range(4))
            return lambda leaves: leaves[leaf]
        operation, left, right = choose(OPERATIONS), expression(depth - 1), expression(depth - 1)
        return lambda leaves: operation(left(leaves), right(leaves))

    def number(engine, animals, field, formula):
        def rule(animal, draws):
            return formula([animal.mood, draws.integer(50), field[animal.cell], animal.genes[1]])

        return engine.each(animals, rule)

    # Each takes and returns one species, the other, and the field.
    def wander(engine, animals, others, field, formula):
        return torus.wander(engine, animals)[0], others, field

    def brood(engine, animals, others, field, formula):
        mood = number(engine, animals, field, formula) % 100
        genes = animals.genes[:, ::-1] + (animals.mood % 2)[:, None]
        return animals.set(mood=mood, genes=genes), others, field

    def swap(engine, animals, others, field, formula):
        return animals.set(mood=animals.cell, cell=animals.mood % torus.cells), others, field

    def graze(engine, animals, others, field, formula):
        def bite(stock, mood):
            return formula([stock, mood, stock + 1, 3]) % 20, stock

        after, found = engine.take_turns(animals, field, animals.cell, bite, animals.mood)
        return animals.set(mood=found + field[animals.cell]), others, after

    def rank(engine, animals, others, field, formula):
        crowds = engine.count_by_cell(others, others.cell, torus.cells)
        ranks = engine.running_total(animals, animals.mood) + crowds[animals.cell]
        return animals.set(mood=ranks % 100), others, field + crowds % 2

    def mark(engine, animals, others, field, formula):
        """Whole arrays, masked by who is alive."""
        marked = field.at[animals.cell].add(animals.alive * animals.mood) + animals.alive.sum()
        return animals, others, marked % 20

    def diffuse(engine, animals, others, field, formula):
        grid = field.reshape(side, side)
        spread = sum(jnp.roll(grid, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return animals, others, (spread // 3 + grid.max()).ravel() % 20

    def breed(engine, animals, others, field, formula):
        litters = jnp.maximum(number(engine, animals, field, formula) % 7 - 4, 0)
        room = 150 - animals.count
        child = lambda parent, draws: {"mood": parent.mood // 2 + draws.integer(5)}  # noqa: E731
        animals, bred = engine.breed(animals, litters if side > 3 else litters > 0, child, room)
        return animals.set(mood=animals.mood + bred), others, field

    def die(engine, animals, others, field, formula):
        dies = engine.each(animals, lambda animal, draws: draws.chance(0.002 * animal.mood))
        return engine.remove(animals, dies), others, field

    def hunt(engine, prey, hunters, field, formula):
        strikes = number(engine, hunters, field, formula) % 5 == 1
        prey, fed = torus.catch(engine, hunters, prey, strikes)
        return prey, hunters.set(mood=hunters.mood + fed), field

    verbs = [wander, brood, swap, graze, rank, mark, diffuse, breed, die]
    script = [(choose(verbs), choose([0, 1]), expression()) for _ in range(6)]
    script += [(hunt, 0, expression()), (breed, 0, expression()), (breed, 1, expression())]
    random.Random(seed).shuffle(script)

    class Random(lvfit.AgentModel):
        def initial_counts(self):
            return 40, 15

        def new_prey(self, draws):
            genes = jnp.stack([draws.integer(9), draws.integer(9)])
            return {"cell": torus.anywhere(draws), "mood": draws.integer(100), "genes": genes}

        new_predator = new_prey

        def init(self, engine):
            return engine.fill(torus.cells, lambda draws: draws.integer(20))

        def step(self, world, engine):
            *species, field = world
            for verb, who, formula in script:
                acted = verb(engine, species[who], species[1 - who], field, formula)
                species[who], species[1 - who], field = acted
            return lvfit.World(*species, field), {
                "moods": engine.total(species[0], species[0].mood)
            }

        def census(self, world, engine):
            sums = [engine.total(one, one.mood * one.cell + one.genes[:, 0]) for one in world[:2]]
            return {
                "animals": sums[0] - sums[1],
                "field": world.environment @ RASTER.repeat(3)[: side**2],
            }

    return Random()
