"""Worlds in which any rate may take another form from the literature, at a random strength.

Each of the six choices departs from Rosenzweig-MacArthur with the chance `DEPARTING`. Nothing here
uses lvfit.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from off_form_worlds import World

DEPARTING = 0.35
TUNED_ON = 200  # The priors on departures were chosen on the worlds of the seeds below this.
PREY, PREDATORS = 430, 90  # About the equilibrium, where a form keeps the textbook's level.
Form = Callable[..., Any]

# A form takes the densities and then a strength u between 0 and 1. The first is the textbook's.
BIRTHS: dict[str, Form] = {
    "": lambda x, u: 1 + 0 * x,
    "Beverton-Holt": lambda x, u: (1 + 0.3 * u) / (1 + 1.2 * u * x),
    "Ricker": lambda x, u: np.exp(u * (0.2 - 0.9 * x)),
    "falling births": lambda x, u: (1 + 0.12 * u) * np.maximum(1 - 0.5 * u * x, 0),
    "Allee": lambda x, u: (1 + 0.04 * u) * x / (x + 0.04 * u),
}
FEAR: dict[str, Form] = {
    "": lambda p, u: 1,
    "fear": lambda p, u: 1 / (1 + 0.0015 * u * p),
    "saturating fear": lambda p, u: 1 - 0.25 * u * p / (p + PREDATORS),
}
CROWDING: dict[str, Form] = {
    "": lambda x, u: x,
    "theta": lambda x, u: x ** (2 ** (2 * u - 1)),
    "background deaths": lambda x, u: 0.4 * u + (1 - 0.4 * u) * x,
    "late crowding": lambda x, u: (1 - u) * x + u * (0.1 + 0.9 * x**2),
    "saturating crowding": lambda x, u: (1 + u) * x / (1 + u * x),
}
RESPONSE: dict[str, Form] = {
    "": lambda n, u: n / (700 + 600 * u + n),
    "Ivlev": lambda n, u: -np.expm1(-n / (650 + 450 * u)),
    "tanh": lambda n, u: np.tanh(n / (650 + 400 * u)),
    "arctangent": lambda n, u: np.arctan(n / (500 + 300 * u)),
    "Hill": lambda n, u: 1 / (1 + ((850 - 420 * u) / np.maximum(n, 1e-9)) ** (1 + 0.45 * u)),
    "refuge": lambda n, u: n**2 / (n**2 + 850 * (n + 80 * u + 1e-9)),
    "group defence": lambda n, u: n / (1000 + n + u * n**2 / 8000),
}
HUNTING: dict[str, Form] = {
    "": lambda n, p, u: 1,
    "Beddington": lambda n, p, u: 1 / (1 + 2 * u * p / (1000 + n)),
    "Crowley-Martin": lambda n, p, u: 1 / (1 + 0.0015 * u * p),
    "Hassell-Varley": lambda n, p, u: np.maximum(p, 1) ** (-0.12 * u),
    "cooperation": lambda n, p, u: 1 + 0.001 * u * p,
}
# Predators' births per kill and deaths per head, over the textbook's.
DEMOGRAPHY: dict[str, tuple[Form, Form]] = {
    "": (lambda k, u: 1, lambda n, p, u: 1),
    "waste": (lambda k, u: (1 + 0.4 * u) / (1 + 0.4 * u * k / 15), lambda n, p, u: 1),
    "upkeep": (lambda k, u: (1 + 0.15 * u) * k / (k + 2.25 * u + 1e-9), lambda n, p, u: 1),
    "territories": (lambda k, u: 1, lambda n, p, u: 1 + 0.15 * u * (p / PREDATORS - 1)),
    "starvation": (lambda k, u: 1, lambda n, p, u: 1 + 0.35 * u * (PREY - n) / (PREY + n)),
}
CHOICES = (BIRTHS, FEAR, CROWDING, RESPONSE, HUNTING, DEMOGRAPHY)


def _drawn(random: np.random.Generator) -> tuple[str, World]:
    names = [
        str(random.choice(list(forms)[1:])) if random.random() < DEPARTING else ""
        for forms in CHOICES
    ]
    births, fear, crowding, response, hunting, (young, mortality) = (
        forms[name] for forms, name in zip(CHOICES, names, strict=True)
    )
    u = random.uniform(0, 1, len(CHOICES))
    attack = 15 / response(PREY, u[3]) / hunting(PREY, PREDATORS, u[4])
    return ", ".join(filter(None, names)), World(
        births=lambda x, p: 4 * births(x, u[0]) * fear(p, u[1]),
        deaths=lambda x: 4 * births(1, u[0]) * crowding(x, u[2]),
        kills=lambda n, p: attack * response(n, u[3]) * hunting(n, p, u[4]),
        young=lambda kills: 0.1 * kills * young(kills, u[5]),
        mortality=lambda n, p: 1.5 * mortality(n, p, u[5]),
    )


def _has_usual_threshold(world: World) -> bool:
    try:
        return 1100 < world.threshold < 4000
    except ValueError:  # Its stability does not change.
        return False


@cache
def random_world(seed: int) -> tuple[str, World]:
    """Its departures, and the first world from this seed whose threshold is in the usual range."""
    drawn = (_drawn(np.random.default_rng([seed, turn])) for turn in count())
    return next((name, world) for name, world in drawn if _has_usual_threshold(world))
