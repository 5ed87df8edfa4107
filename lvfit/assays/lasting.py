"""The growth of swings after their first half turn, when the hold no longer disturbs them."""

from dataclasses import dataclass, replace

import numpy as np

from lvfit.agents.model import AgentModel
from lvfit.assays.push import Pusher, Site, regression

# Of the rarer species. With fewer, noise makes swings nonlinear within a whole turn.
ENOUGH_FOR_A_TURN = 1000


@dataclass(frozen=True)
class LongPush:
    """Log counts at release, half a turn later, and `steps` after that.

    `counts` has the axes run, moment and species. `values` is each run's value of the parameter.
    """

    counts: np.ndarray
    values: np.ndarray
    steps: int

    def __add__(self, other: "LongPush") -> "LongPush":
        return replace(
            self,
            counts=np.concatenate([self.counts, other.counts]),
            values=np.concatenate([self.values, other.values]),
        )

    @property
    def runs(self) -> int:
        return len(self.counts)

    def growth(self, rows: np.ndarray | slice = slice(None)) -> float:
        """Per step, from the ratio of the ring's areas at the two later moments.

        Both are regressed on the release, which is independent of later noise and hidden states.
        """
        counts = self.counts[rows]
        early, late = regression(counts[:, 0], counts[:, 1:])[0]
        eigenvalues, modes = np.linalg.eig(early)
        plane = np.argsort(eigenvalues.real)[:2]  # Half a turn reverses the oscillating pair.
        late_in_plane = (np.linalg.pinv(modes) @ late @ modes)[np.ix_(plane, plane)]
        areas = np.real([eigenvalues[plane].prod(), np.linalg.det(late_in_plane)])
        before, after = np.log(areas.clip(1e-4))
        return float(after - before) / (2 * self.steps)

    def resampled(self, random: np.random.Generator, repeats: int) -> np.ndarray:
        """Bootstrap values of the growth."""
        resamples = random.integers(self.runs, size=(repeats, self.runs))
        return np.array([self.growth(rows) for rows in resamples])


def half_turns_to_follow(site: Site) -> int:
    """How many half turns to measure, after the first."""
    return 2 if site.rarest >= ENOUGH_FOR_A_TURN else 1


def long_push(
    pusher: Pusher, world: AgentModel, value: float, site: Site, runs: int, steps: int
) -> LongPush:
    """Release `runs` on the ring of `site`, and follow them for half a turn and `steps` more."""
    _, paths = pusher.release(world, site, runs, site.half_period + steps)
    counts = paths[:, [0, site.half_period, -1]]
    # Centred, so that runs about neighbouring equilibria can share one regression.
    return LongPush(counts - counts.mean(axis=0), np.full(runs, float(value)), steps)
