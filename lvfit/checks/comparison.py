"""The predictive check (Gelman, Meng and Stern 1996): a statistic of data among simulated ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from lvfit.core.text import number

Z95 = NormalDist().inv_cdf(0.975)
BEYOND_CHANCE = 3.5  # Standard deviations: about 1% over some twenty statistics.
USUAL_COPIES = 50  # The simulated values for which the cut-offs were chosen.
FARTHEST_TAIL = 5.0  # In sds. Beyond it the quantiles of Student's t explode.

Check = dict[str, Any]


@dataclass(frozen=True)
class Statistic:
    """One number of the data, and of each simulated data set.

    The data differ only if they are beyond both `cut_off` and `tolerance`, since enough data
    reject every model.

    Attributes:
        kind: The family of the statistic.
        name: What a message calls it.
        values: That of the data, and then the simulated ones. NaN where it is undefined.
        tolerance: A difference from the simulated median that does not matter.
        cut_off: The largest difference that chance explains, in sds.
        is_log: Whether `values` are the logarithms of what is reported.
        least_sd: A floor under the sd, for a statistic that seldom varies.
        is_normal: Whether the sd may come from all the values, and not from their two tails.
        fault: Words for a failure, from the data's value and the two ends of the model's.
    """

    kind: str
    name: str
    values: np.ndarray
    tolerance: float = 0.0
    cut_off: float = BEYOND_CHANCE
    is_log: bool = False
    least_sd: float = 1e-300
    is_normal: bool = False
    fault: Callable[[float, float, float], str] | None = None

    @property
    def is_defined(self) -> bool:
        is_finite = np.isfinite(self.values)
        return bool(is_finite[0] and is_finite[1:].sum() >= len(is_finite) / 3)

    @cached_property
    def band(self) -> np.ndarray:
        """The median of the simulated values, and the ends of their central 95%."""
        simulated = self.values[1:]
        return np.quantile(simulated[np.isfinite(simulated)], [0.5, 0.025, 0.975])

    @cached_property
    def sds(self) -> np.ndarray:
        """The sd on each value's side of the median. Runs that collapse make one tail long."""
        median, lower, upper = self.band
        if self.is_normal:
            return np.full(len(self.values), max(np.nanstd(self.values[1:], ddof=1), self.least_sd))
        half_widths = np.where(self.values > median, upper - median, median - lower)
        return np.maximum(half_widths / Z95, self.least_sd)

    @property
    def z_scores(self) -> np.ndarray:
        return np.abs(self.values - self.band[0]) / self.sds

    @property
    def _by_chance(self) -> float:
        """The largest difference that chance explains, by Student's t where values are few.

        An sd from one tail has about half the degrees of freedom.
        """
        copies = np.array([min(np.isfinite(self.values[1:]).sum(), USUAL_COPIES), USUAL_COPIES])
        freedom = np.maximum(copies - 1 if self.is_normal else copies / 2, 1)
        rough, usual = stdtrit(freedom, ndtr(-min(self.cut_off, FARTHEST_TAIL)))
        return float(self.cut_off * self.sds[0] * rough / usual)

    @property
    def excess(self) -> float:
        """The data's difference over the largest that is allowed, by which to rank faults."""
        allowed = max(self.tolerance, self._by_chance)
        return float(abs(self.values[0] - self.band[0]) / allowed)

    @property
    def agrees(self) -> bool:
        return self.excess <= 1 + 1e-9  # A whole number may be the very end of its band.

    def check(self) -> Check:
        numbers = np.append(self.values[0], self.band)
        shown = np.exp(numbers) if self.is_log else numbers
        size = abs(numbers[0] - numbers[1]) / (self.tolerance or self._by_chance)
        fault = self.fault(shown[0], *shown[2:]) if self.fault else ""
        return as_check(self.kind, self.name, shown, self.agrees, size, fault)


def as_check(
    kind: str,
    name: str,
    numbers: Iterable[float],
    agrees: bool,
    size: float | None = None,
    fault: str = "",
) -> Check:
    """A check in the form that results store.

    Args:
        kind: The family of the statistic.
        name: What a message calls it.
        numbers: The data's value, the model's, and its two ends.
        agrees: Whether the model passes.
        size: The difference over that which is tolerated. By default the upper end is tolerated.
        fault: What a failure means, where `describe` would not say it well.
    """
    observed, median, lower, upper = map(float, numbers)
    return {
        "kind": kind,
        "statistic": name,
        "observed": observed,
        "simulated": {"estimate": median, "lower": lower, "upper": upper},
        "agrees": bool(agrees),
        "size": float(observed / upper if size is None else size),
        "fault": "" if agrees else fault,
    }


def describe(check: Check, runs: str) -> str:
    lower, upper = (number(check["simulated"][end], 3) for end in ("lower", "upper"))
    observed = number(check["observed"], 3)
    return f"the {check['statistic']} is {observed}, but in {runs} {lower} to {upper}"
