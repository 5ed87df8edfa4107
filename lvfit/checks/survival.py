"""Does the model lose species as the data do?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import betaincinv, gammainc, ndtr, pdtr

from lvfit.checks.comparison import BEYOND_CHANCE, Check, as_check
from lvfit.checks.statistics import Runs
from lvfit.core.text import counted, duration

TOLERATED_HAZARD = 3  # The ratio of two rates of extinction.
TOLERATED_LOSS = 0.5  # The share of simulated runs that may die out where no real one did.
NEARLY_LOST = 10  # Animals. A run that fell to so few lasted by luck.


def survival(runs: Runs, unit: str | None, is_exact: bool = False) -> Iterator[Check]:
    """The rate of extinctions and, if every real run lasted safely, the model's persistence.

    Only counts of every animal, which `is_exact` says these are, show how near a run came to loss.
    """
    was_lucky = is_exact and any((run.logs[0] <= np.log(NEARLY_LOST)).any() for run in runs)
    if not (was_lucky or any(run.lost[0] for run in runs)):
        yield _persistence(runs)
    yield _extinctions(runs, unit)


def _persistence(runs: Runs) -> Check:
    """Equations that mostly die out do not explain a system that lasted, though luck might.

    The simulated share must be a majority beyond its own sampling error.
    """
    died = np.concatenate([run.died[1:] for run in runs])
    share = died.mean()
    ends = betaincinv(died.sum() + 0.5, (~died).sum() + 0.5, [0.025, 0.975])  # Jeffreys's.
    numbers = (0, share, min(ends[0], share), max(ends[1], share))
    real = "the real one" if len(runs) == 1 else "the real ones"
    fault = f"{share:.0%} of simulated runs lose a species, but {real} lasted"
    about = "share of runs that lose a species"
    agrees = ends[0] <= TOLERATED_LOSS
    return as_check("persistence", about, numbers, agrees, share / TOLERATED_LOSS, fault)


def _number_lost(runs: Runs, hazard: float) -> tuple[float, ...]:
    """The expected number of runs that lose a species, and its central 95%.

    The copies of a run that died end with it, so the hazard extends them to the longest run.
    """
    extended = -np.expm1(-hazard * max(np.ptp(run.time) for run in runs))
    risks = [extended if run.lost[0] else run.lost[1:].mean() for run in runs]
    chances = np.ones(1)
    for risk in risks:
        chances = np.convolve(chances, [1 - risk, risk])
    return sum(risks), *np.searchsorted(chances.cumsum(), [0.025, 0.975])


def _extinctions(runs: Runs, unit: str | None) -> Check:
    """An exact Poisson test of the rate, since a run's exposure ends with its extinction."""
    exposure = np.sum([run.lifetime for run in runs], axis=0)
    lost = np.sum([run.lost for run in runs], axis=0)
    hazard = (lost[1:].sum() + 0.5) / exposure[1:].sum()
    expected = hazard * exposure[0]
    p_value = min(pdtr(lost[0], expected), gammainc(lost[0], expected))
    size = abs(np.log((lost[0] + 0.5) / (expected + 0.5))) / np.log(TOLERATED_HAZARD)
    agrees = size < 1 or p_value > ndtr(-BEYOND_CHANCE)
    model = f"loses a species once in {duration(1 / hazard, unit)}"
    if not lost[1:].any():
        model = "never loses a species"
    seen = f"{counted(lost[0], 'extinction')} in {duration(exposure[0], unit)}"
    fault = f"the model {model}, but the data have {seen}"
    numbers = (lost[0], *_number_lost(runs, hazard))
    return as_check("extinctions", "number of extinctions", numbers, agrees, size, fault)
