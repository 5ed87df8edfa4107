"""Equations for the heronry. Run: lvfit fit runs.nc --model heronry_equations.py:Chain"""

import lvfit
from lvfit import event, parameter


class Chain(lvfit.Equations):
    species = ("flea", "fish", "heron")

    r: float = parameter(0.08, "births per flea", above=0)
    K: float = parameter(3000.0, "carrying capacity", above=0)
    a: float = parameter(3e-4, "a fish's attack rate", above=0)
    h: float = parameter(3.0, "a fish's handling time", at_least=0)
    e: float = parameter(0.2, "fry per flea eaten", above=0)
    m: float = parameter(0.02, "deaths per fish", above=0)
    b: float = parameter(1e-4, "a heron's attack rate", above=0)
    f: float = parameter(1.0, "chicks per fish eaten", above=0)
    c: float = parameter(3e-4, "competition between herons", above=0)

    def events(self, flea: float, fish: float, heron: float) -> dict:
        fleas_eaten = self.a * flea * fish / (1 + self.a * self.h * flea)
        fish_eaten = self.b * fish * heron
        return {
            "flea_births": event(self.r * flea, flea=+1),
            "flea_deaths": event(self.r * flea**2 / self.K, flea=-1),
            "kills": event(fleas_eaten, flea=-1),
            "fish_births": event(self.e * fleas_eaten, fish=+1),
            "fish_deaths": event(self.m * fish, fish=-1),
            "fish_killed": event(fish_eaten, fish=-1),
            "heron_births": event(self.f * fish_eaten, heron=+1),
            "heron_deaths": event(self.c * heron**2, heron=-1),
        }
