"""The push test at one setting: how fast a swing about the agents' own equilibrium grows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import xarray as xr

from lvfit.agents.interventions import Intervention, hold
from lvfit.agents.model import AgentModel
from lvfit.agents.simulate import simulate
from lvfit.series.schema import SPECIES

RING = 8  # Starts around the centre, each used equally often.
FEWEST = 6  # Animals. Below it a species is taken not to persist.
MOST_GROWTH = 50  # An equilibrium this many times the first guess is taken not to exist.


@dataclass(frozen=True)
class Site:
    """An equilibrium in log counts, the shape of swings about it, and their times in steps."""

    centre: np.ndarray
    shape: np.ndarray
    settling: int
    half_period: int

    @property
    def radius(self) -> float:
        """The ring must stand above the noise, and no higher, since large swings are nonlinear."""
        return float(np.clip(2.9 / np.sqrt(np.exp(self.centre.min())), 0.1, 0.2))


@dataclass(frozen=True)
class Push:
    """Log counts where the runs were released, and `steps` later."""

    starts: np.ndarray
    ends: np.ndarray
    steps: int

    def __add__(self, other: "Push") -> "Push":
        return Push(
            np.vstack([self.starts, other.starts]), np.vstack([self.ends, other.ends]), self.steps
        )

    def growth(self, rows: np.ndarray | slice = slice(None)) -> float:
        """Per step: areas in the phase plane change by the determinant of the linear response."""
        response = _regression(self.starts[rows], self.ends[rows])[0]
        return float(np.log(max(np.linalg.det(response), 1e-4)) / (2 * self.steps))

    def resampled(self, random: np.random.Generator, repeats: int) -> np.ndarray:
        size = len(self.starts)
        return np.array([self.growth(random.integers(size, size=size)) for _ in range(repeats)])


def _regression(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset of `ends = matrix @ starts + offset`. `ends` may have a time axis."""
    design = np.pad(starts - starts.mean(axis=0), ((0, 0), (0, 1)), constant_values=1)
    found = np.einsum("kr,r...i->...ik", np.linalg.pinv(design), ends)
    return found[..., :2], found[..., 2] - found[..., :2] @ starts.mean(axis=0)


def ring(centre: np.ndarray, radii: np.ndarray, runs: int) -> np.ndarray:
    """Log counts about a centre, a row for each run."""
    angles = 2 * np.pi * (np.arange(runs) + 0.5) / RING
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def held_at(log_counts: np.ndarray, steps: int) -> list[list[Intervention]]:
    """Start each run at its row of counts, and hold it there for some steps."""
    counts = np.rint(np.exp(log_counts)).clip(1)
    return [hold(species, own, stop=steps) for species, own in zip(SPECIES, counts.T, strict=True)]


@dataclass
class Pusher:
    """Runs experiments with run numbers that never repeat. `work` counts their animal-steps."""

    seed: int
    device: str
    work: float = 0.0
    _batches: Iterator[int] = field(default_factory=count)

    def _held(self, model: AgentModel, log_counts: np.ndarray, held: int, free: int) -> xr.Dataset:
        first = next(self._batches) * 100_000
        runs = simulate(
            model,
            held + free,
            len(log_counts),
            self.seed,
            first_run=first,
            interventions=held_at(log_counts, held),
            device=self.device,
        )
        self.work += float((runs["prey"] + runs["predator"]).sum())
        return runs

    def locate(self, model: AgentModel, guess: np.ndarray, lifetime: float) -> Site | None:
        """Newton's method on the growth of populations that are held still. None if none coexist.

        `lifetime` is a predator's, in steps. It sets how long hidden states get to settle.
        """
        centre, settling = guess, max(30, round(lifetime / 2))
        for _ in range(14):
            starts = ring(centre, np.array([0.25, 0.25]), RING)
            late = self._held(model, starts, settling + max(40, round(lifetime)), 0).isel(
                time=slice(settling + 1, None)
            )
            growth = np.column_stack(
                [-late[f"{own}_adjusted"].sum("time") / late[own].sum("time") for own in SPECIES]
            )
            jacobian, _ = _regression(starts, growth)
            determinant, here = np.linalg.det(jacobian), growth.mean(axis=0)
            if determinant > 0 and jacobian[0, 1] < 0 < jacobian[1, 0]:
                step = -np.linalg.solve(jacobian, here)
                if np.abs(step).max() < 0.2:
                    shape = np.sqrt(np.abs([jacobian[0, 1], jacobian[1, 0]]))
                    half_period = max(4, round(np.pi / np.sqrt(determinant)))
                    return Site(
                        centre + step,
                        shape / np.sqrt(shape.prod()),
                        max(settling, half_period // 4),
                        half_period,
                    )
            else:  # Far from any equilibrium: starving predators need more prey, and so on.
                step = np.sign([-here[1], here[0]]) * 0.4
            centre = centre + step.clip(-0.6, 0.6)
            if centre.min() < np.log(FEWEST) or (centre - guess).max() > np.log(MOST_GROWTH):
                return None
        return None

    def _release(
        self, model: AgentModel, site: Site, runs: int, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        starts = ring(site.centre, site.radius * site.shape.clip(0.5, 2), runs)
        free = self._held(model, starts, site.settling, steps).isel(time=slice(site.settling, None))
        paths = np.log(np.stack([free[own].values for own in SPECIES], axis=-1).clip(0.5))
        return paths[:, 0], paths

    def centred(self, model: AgentModel, site: Site) -> tuple[Site, Push]:
        """Move the ring to the point that releases return to, and time half a turn about it."""
        for _ in range(4):
            starts, paths = self._release(model, site, 2 * RING, site.half_period * 5 // 4 + 1)
            responses, offsets = _regression(starts, paths)
            half_trace = np.trace(responses, axis1=1, axis2=2) / 2
            quarter = int((half_trace < 0).argmax())
            half_period = (
                int(np.clip(2 * quarter, site.half_period // 2 + 1, 2 * site.half_period))
                if quarter
                else site.half_period
            )
            steps = min(half_period, len(responses) - 1)
            shift = np.linalg.lstsq(np.eye(2) - responses[steps], offsets[steps])[0] - site.centre
            site = Site(site.centre + shift.clip(-0.3, 0.3), site.shape, site.settling, half_period)
            if (np.abs(shift) < 0.5 * starts.std(axis=0)).all() and steps > 0.85 * half_period:
                break
        return Site(site.centre, site.shape, site.settling, steps), Push(
            starts, paths[:, steps], steps
        )

    def push(self, model: AgentModel, site: Site, runs: int) -> Push:
        starts, paths = self._release(model, site, runs, site.half_period)
        return Push(starts, paths[:, -1], site.half_period)

    def drift(self, model: AgentModel, site: Site, runs: int) -> np.ndarray:
        """Bootstrap values of the growth in a second half turn, less that in the first.

        It is zero if the two counts are all that matters, and not if slow hidden states are.
        """
        steps, random = site.half_period, np.random.default_rng(self.seed)
        starts, paths = self._release(model, site, runs, 2 * steps)
        half, whole = (Push(starts, paths[:, end], end) for end in (steps, 2 * steps))
        resamples = random.integers(runs, size=(200, runs))
        return np.array([2 * (whole.growth(rows) - half.growth(rows)) for rows in resamples])
