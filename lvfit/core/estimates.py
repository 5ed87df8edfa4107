"""Estimates with intervals, as every result reports them."""

import math
from dataclasses import dataclass, field
from typing import Any

from lvfit.core.text import number

KINDS = {
    "hopf": "",
    "neimark-sacker": ", where a second cycle joins the forced one (Neimark-Sacker)",
    "period-doubling": ", where the forced cycle doubles its period",
    "fold": ", where the forced cycle ends in a fold, and the populations jump",
}


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval.

    Attributes:
        estimate: The value, or None if it is unknown.
        lower: The lower end, or None if it is unbounded or was not computed.
        upper: The upper end, likewise.
    """

    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        for name in ("estimate", "lower", "upper"):
            value = getattr(self, name)
            known = value is not None and math.isfinite(value)
            object.__setattr__(self, name, float(value) if known else None)

    @property
    def numbers(self) -> tuple[float, float, float]:
        """The estimate and both ends for arithmetic, with NaN and infinities in place of None."""
        return (
            math.nan if self.estimate is None else self.estimate,
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def covers(self, value: float) -> bool:
        """Whether the interval holds a value. An end that is None counts as infinite.

        Args:
            value: The number to look for.
        """
        _, lower, upper = self.numbers
        return lower <= value <= upper

    @property
    def interval(self) -> str:
        if self.lower is None:
            if self.upper is not None:
                return f"up to {number(self.upper)}"
            # What the data leave open at both ends has no estimate either.
            return "no bounds" if self.estimate is None else "not computed"
        if self.upper is None:
            return f"{number(self.lower)} or more"
        return f"{number(self.lower)} to {number(self.upper)}"

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        if self.lower == self.upper:
            return number(self.estimate)
        return f"{number(self.estimate)} (95%: {self.interval})"


@dataclass(frozen=True)
class Unbounded(Estimate):
    """What the data leave open at both ends, as distinct from what was not worked out."""

    @property
    def interval(self) -> str:
        return Estimate(None, self.lower, self.upper).interval

    def __str__(self) -> str:
        return f"{number(self.estimate)} (95%: {self.interval})"


@dataclass(frozen=True)
class Threshold(Estimate):
    """Where cycles begin, with its 95% interval and a verdict.

    Attributes:
        estimate: The threshold, in the units of `parameter`. None unless `status` is "found".
        lower: The lower end, or None. An "unidentified" threshold may still have this bound.
        upper: The upper end, or None.
        parameter: The parameter or column that the threshold is in.
        status: "found"; "none" if there is no threshold; "unidentified" if the data cannot tell; or
            "unsupported" if the model does not describe them. A push test says "undecided" where it
            cannot tell.
        reason: Why it was not found.
        kind: "hopf", or under a periodic forcing "neimark-sacker", "period-doubling" or "fold".
    """

    parameter: str = "K"
    status: str = "found"
    reason: str = ""
    kind: str = field(default="hopf", kw_only=True)

    def __str__(self) -> str:
        if self.status == "found":
            return f"{self.parameter} = {super().__str__()}{KINDS[self.kind]}"
        return f"{self.brief}: {self.reason}"

    @property
    def brief(self) -> str:
        """The verdict without its reason."""
        if self.status == "found":
            return str(self)
        bounded = self.lower is not None or self.upper is not None
        return self.status + (f", {self.parameter} = {self.interval}" if bounded else "")
