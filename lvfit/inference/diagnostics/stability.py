"""How a system behaves where it was observed."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from lvfit.core.estimates import Estimate, Unbounded
from lvfit.core.files import plain
from lvfit.core.text import number

LIMIT_CYCLE = "limit cycle"
NOISE_SUSTAINED = "noise-sustained cycles"
NO_CYCLES = "no cycles"
UNDECIDED = "undecided"
MEANINGS = {
    LIMIT_CYCLE: "small swings grow by themselves",
    NOISE_SUSTAINED: "swings die away unless noise renews them",
    NO_CYCLES: "the populations settle without swinging",
    UNDECIDED: "the data allow swings that grow and swings that die away",
}


@dataclass(frozen=True, repr=False)
class Stability:
    """Whether small swings about the equilibrium grow or die away, and how fast they turn.

    Under a season they are swings about the orbit that follows it.

    Attributes:
        regime: "limit cycle", "noise-sustained cycles", "no cycles" or "undecided".
        growth: The real part of the leading eigenvalue or Floquet exponent, per unit of time.
            It is negative if swings die away.
        period: That of small swings. A large limit cycle is usually slower.
        observed_period: The data's own, or None if they show none.
        relative_capacity: The threshold's parameter over its threshold, such as K/Kc.
        parameter: The name of that parameter.
        reason: What qualifies the regime, or leaves it undecided, besides the interval of `growth`.
        time_unit: That of the data, if it is known.
    """

    regime: str = UNDECIDED
    growth: Estimate = Unbounded()
    period: Estimate = Unbounded()
    observed_period: float | None = None
    relative_capacity: Estimate = Unbounded()
    parameter: str = "K"
    reason: str = ""
    time_unit: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Every field, in JSON's types."""
        return plain({one.name: getattr(self, one.name) for one in fields(self)})

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, from its `record`."""
        estimates = {name: with_open_ends(**v) for name, v in record.items() if isinstance(v, dict)}
        return cls(**record | estimates)  # type: ignore[arg-type]

    def _on_growth(self) -> str:
        per = f" per {self.time_unit or 'unit of time'}"
        text = f"Growth of swings: {_format(self.growth, per)}"
        if not self.growth.estimate or self.growth.covers(0):
            return text
        change = "double" if self.growth.estimate > 0 else "halve"
        return f"{text}; they {change} in {self._span(np.log(2) / abs(self.growth.estimate))}"

    def _span(self, time: float) -> str:
        return number(time, 3) + (f" {self.time_unit}s" if self.time_unit else "")

    def __str__(self) -> str:
        lines = [f"Stability: {self.regime}; {self.reason or MEANINGS[self.regime]}."]
        seen = "the data show no clear period"
        if self.observed_period:
            seen = f"the data cycle in {self._span(self.observed_period)}"
        if self.growth != Unbounded():
            period = _format(self.period, f" {self.time_unit}s" if self.time_unit else "")
            lines += [self._on_growth(), f"Period of small swings: {period}; {seen}"]
        if self.relative_capacity != Unbounded():
            lines.append(f"{self.parameter} over its threshold: {_format(self.relative_capacity)}")
        return "\n".join(lines)

    __repr__ = __str__


def _format(found: Estimate, unit: str = "") -> str:
    if found.estimate is None:
        return "unknown" if found == Unbounded() else f"{found.interval}{unit} (95%)"
    _, lower, upper = found.numbers
    value = f"{number(found.estimate)}{unit}"
    return f"{value} (95%: {found.interval})" if lower < upper else value


def with_open_ends(estimate: float | None, lower: float | None, upper: float | None) -> Estimate:
    """An estimate whose missing ends are open, and were not merely left out."""
    found = Estimate(estimate, lower, upper)
    return Unbounded(estimate) if found.lower is None and found.upper is None else found
