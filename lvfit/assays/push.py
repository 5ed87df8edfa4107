"""The push test at one setting: how fast a swing about the agents' own equilibrium grows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import hadamard

from lvfit.agents.interventions import Intervention, hold
from lvfit.agents.model import AgentModel
from lvfit.agents.simulate import simulate

MOST_SPECIES = 7  # That many contrasts fit in the ring.
RING = 8  # Starts around the centre, each used equally often.
RADII = (0.1, 0.2)  # The least and the most, in log counts.
FEWEST = 6  # Animals. Below it a species is taken not to persist.
MOST_GROWTH = 50  # An equilibrium this many times the first guess is taken not to exist.


def _settling(lifetime: float) -> int:
    """The steps that hidden states get to settle, given a predator's lifetime."""
    return max(30, round(lifetime / 2))


@dataclass(frozen=True)
class Site:
    """An equilibrium in log counts, the shape of swings about it, and their times in steps.

    `chosen_radius` overrides the radius of the ring.
    """

    centre: np.ndarray
    shape: np.ndarray
    settling: int
    half_period: int
    chosen_radius: float | None = None

    @classmethod
    def about(cls, centre: np.ndarray, jacobian: np.ndarray, lifetime: float) -> "Site":
        """From the Jacobian of the log counts' growth per step."""
        values, others = np.linalg.eigvals(jacobian), jacobian - np.diag(np.diag(jacobian))
        shape = np.sqrt(np.linalg.norm(others, axis=1) / np.linalg.norm(others, axis=0))
        pair = values[np.lexsort((-np.abs(values), -np.abs(values.imag)))[:2]]
        half_period = max(4, round(np.pi / np.sqrt(np.abs(pair.prod()))))
        return cls(centre, np.sqrt(shape), max(_settling(lifetime), half_period // 4), half_period)

    def toward(self, other: "Site", share: float) -> "Site":
        def mixed(name: str) -> Any:
            return (1 - share) * getattr(self, name) + share * getattr(other, name)

        return Site(
            mixed("centre"), mixed("shape"), round(mixed("settling")), round(mixed("half_period"))
        )

    def widened(self, factor: float) -> "Site":
        """The same densities in a world `factor` times as wide."""
        return replace(self, centre=self.centre + 2 * np.log(factor))

    @property
    def rarest(self) -> float:
        """The count of the rarest species."""
        return float(np.exp(self.centre.min()))

    @property
    def radius(self) -> float:
        """The ring must stand above the noise, and no higher, since large swings are nonlinear."""
        return self.chosen_radius or float(np.clip(2.9 / np.sqrt(self.rarest), *RADII))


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
        """Per step: areas in the plane of the swings change by the product of its eigenvalues."""
        pair = _turning_pair(regression(self.starts[rows], self.ends[rows])[0])
        return float(np.log(max(pair.prod().real, 1e-4)) / (2 * self.steps))

    def resampled(self, random: np.random.Generator, repeats: int) -> np.ndarray:
        size = len(self.starts)
        return np.array([self.growth(random.integers(size, size=size)) for _ in range(repeats)])


def _turning_pair(response: np.ndarray) -> np.ndarray:
    """The oscillation's two eigenvalues: half a turn reverses those, and no mode that decays."""
    values = np.linalg.eigvals(response)
    order = np.argsort(values.real, axis=-1)
    return np.take_along_axis(values, order[..., :2], axis=-1)


def regression(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset of `ends = matrix @ starts + offset`. `ends` may have a time axis."""
    design = np.pad(starts - starts.mean(axis=0), ((0, 0), (0, 1)), constant_values=1)
    found = np.einsum("kr,r...i->...ik", np.linalg.pinv(design), ends)
    return found[..., :-1], found[..., -1] - found[..., :-1] @ starts.mean(axis=0)


def ring(centre: np.ndarray, radii: np.ndarray, runs: int) -> np.ndarray:
    """Log counts about a centre, a row for each run."""
    if len(centre) > 2:  # An orthogonal design, as far out in each species as the circle.
        contrasts = hadamard(RING)[:, [1, 2, 4, 7, 3, 5, 6][: len(centre)]]
        return centre + radii * np.resize(contrasts, (runs, len(centre))) / np.sqrt(2)
    angles = 2 * np.pi * (np.arange(runs) + 0.5) / RING
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def held_at(species: Sequence[str], log_counts: np.ndarray, steps: int) -> list[list[Intervention]]:
    """Start each run at its row of counts, and hold it there for some steps."""
    counts = np.rint(np.exp(log_counts)).clip(1)
    return [hold(name, levels, stop=steps) for name, levels in zip(species, counts.T, strict=True)]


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
            interventions=held_at(model.species, log_counts, held),
            device=self.device,
        )
        self.work += float(sum(runs[name].sum() for name in model.species))
        return runs

    def locate(self, model: AgentModel, guess: np.ndarray, lifetime: float) -> Site | None:
        """By Newton's method on the growth of populations held still. None if none coexist."""
        centre, settling = guess, _settling(lifetime)
        for _ in range(14):
            starts = ring(centre, np.full(len(centre), 0.25), RING)
            late = self._held(model, starts, settling + max(40, round(lifetime)), 0).isel(
                time=slice(settling + 1, None)
            )
            growth = np.column_stack(
                [
                    -late[f"{name}_adjusted"].sum("time") / late[name].sum("time")
                    for name in model.species
                ]
            )
            jacobian, _ = regression(starts, growth)
            here, others = growth.mean(axis=0), jacobian - np.diag(np.diag(jacobian))
            # Each species feeds a later one and is eaten by it, and no mode runs away alone.
            is_web = (
                all((row[:n] > 0).any() for n, row in enumerate(others) if n)
                and others[0].min() < 0
            )
            if np.linalg.det(-jacobian) > 0 and is_web:
                step = -np.linalg.solve(jacobian, here)
                if np.abs(step).max() < 0.2:
                    return Site.about(centre + step, jacobian, lifetime)
            else:  # Far from any equilibrium: starving predators need more prey, and so on.
                step = np.sign(np.append(0, here[:-1]) - np.append(here[1:], 0)) * 0.4
            centre = centre + step.clip(-0.6, 0.6)
            if centre.min() < np.log(FEWEST) or (centre - guess).max() > np.log(MOST_GROWTH):
                return None
        return None

    def release(
        self, model: AgentModel, site: Site, runs: int, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        starts = ring(site.centre, site.radius * site.shape.clip(0.5, 2), runs)
        free = self._held(model, starts, site.settling, steps).isel(time=slice(site.settling, None))
        paths = np.log(np.stack([free[name].values for name in model.species], axis=-1).clip(0.5))
        return paths[:, 0], paths

    def centred(self, model: AgentModel, site: Site) -> tuple[Site, Push]:
        """Move the ring to the point that releases return to, and time half a turn about it."""
        for _ in range(4):
            starts, paths = self.release(model, site, 2 * RING, site.half_period * 5 // 4 + 1)
            responses, offsets = regression(starts, paths)
            quarter = int((_turning_pair(responses).real.sum(axis=1) < 0).argmax())
            half_period = (
                int(np.clip(2 * quarter, site.half_period // 2 + 1, 2 * site.half_period))
                if quarter
                else site.half_period
            )
            steps = min(half_period, len(responses) - 1)
            shift = (
                np.linalg.lstsq(np.eye(len(site.centre)) - responses[steps], offsets[steps])[0]
                - site.centre
            )
            site = Site(site.centre + shift.clip(-0.3, 0.3), site.shape, site.settling, half_period)
            if (np.abs(shift) < 0.5 * starts.std(axis=0)).all() and steps > 0.85 * half_period:
                break
        return Site(site.centre, site.shape, site.settling, steps), Push(
            starts, paths[:, steps], steps
        )

    def push(self, model: AgentModel, site: Site, runs: int) -> Push:
        starts, paths = self.release(model, site, runs, site.half_period)
        return Push(starts, paths[:, -1], site.half_period)
