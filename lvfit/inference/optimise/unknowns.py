"""The map between parameters and the coordinates in which they are optimised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from lvfit.core.errors import InputError, choose
from lvfit.core.parameters import Parameter

Kind = Literal["positive", "nonnegative", "deviation", "capacity", "real"]
POWERS = {"nonnegative": 1, "deviation": 2, "capacity": -1}  # In which a likelihood is smooth at 0.
AT_TYPICAL = float(np.expm1(2))  # So that a typical value has the coordinate 1.
ZERO = 1e-8  # The coordinate that stands for 0, where the chain rule would fail.
FARTHEST = 30.0
USUAL_AMPLITUDE = 0.2


@dataclass(frozen=True)
class Unknown:
    """A parameter whose coordinate is of order 1 near `typical`, whatever the units.

    A positive one is fitted by its log. One that may vanish is fitted by log(1 + u) / 2, which is
    linear near zero, where it has a bound. Here u is in proportion to the parameter; or to its
    square for a "deviation"; or to its reciprocal for a "capacity", which may be infinite.
    """

    name: str
    kind: Kind
    typical: float
    lowest: float = 0.0
    highest: float = np.inf
    in_array: bool = False
    penalised: bool = False
    latent: bool = False  # Integrated out, and so no parameter.
    optional: bool = False  # Zero is the model without it.
    is_effect: bool = False  # Of a covariate or a season.
    period: float | None = None  # Of the wave whose amplitude, or if real whose phase, this is.
    bounds: tuple[float, float] = (-np.inf, np.inf)  # The user's own, or a method's default.

    @property
    def may_vanish(self) -> bool:
        """Whether the coordinate 0 is the parameter's limit, and a model like any other."""
        return self.kind in POWERS

    @property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value, by the model and by the user."""
        lowest = -np.inf if self.kind == "real" else self.lowest
        return max(lowest, self.bounds[0]), min(self.highest, self.bounds[1])

    def value(self, coordinate: float) -> float:
        return float(Transform([self]).values(np.array([coordinate]))[0])

    def coordinate(self, value: float) -> float:
        if self.kind == "real":
            return value / self.typical
        with np.errstate(divide="ignore"):
            if self.kind == "positive":
                return float(np.log(max(value - self.lowest, 0) / self.typical))
            relative = np.float64(abs(value) / self.typical) ** POWERS[self.kind]
        return float(np.log1p(AT_TYPICAL * relative) / 2)

    def checked(self, value: Any) -> float:
        """A value that the user fixes."""
        limits: dict[str, Any] = {"infinite": self.kind == "capacity"}
        if self.kind != "real":
            limits["above" if self.kind in ("positive", "capacity") else "at_least"] = self.lowest
        at_most = self.highest if np.isfinite(self.highest) else None
        return Parameter(**limits, at_most=at_most).checked(self.name, value)


class Transform:
    """From coordinates to the values of these unknowns, and its derivative.

    Where a parameter may vanish, a negative coordinate stands for its mirror image.
    One beyond a bound stands for that bound.
    """

    def __init__(self, unknowns: Sequence[Unknown]) -> None:
        self.may_vanish = np.array([one.may_vanish for one in unknowns], bool)
        self._is_real = np.array([one.kind == "real" for one in unknowns], bool)
        self._typical = np.array([one.typical for one in unknowns], float)
        self._lowest = np.array([one.lowest for one in unknowns], float)
        self._root = np.array([1 / POWERS.get(one.kind, 1) for one in unknowns], float)
        self._limits = np.reshape([one.limits for one in unknowns], (-1, 2)).T
        ends = np.reshape([sorted(map(one.coordinate, one.limits)) for one in unknowns], (-1, 2))
        self.lower = np.maximum(ends[:, 0], np.where(self.may_vanish, ZERO, -FARTHEST))
        self.upper = np.minimum(ends[:, 1], FARTHEST)

    @np.errstate(divide="ignore", over="ignore")
    def values(self, points: np.ndarray) -> np.ndarray:
        relative = (np.expm1(2 * np.abs(points)) / AT_TYPICAL) ** self._root
        positive = self._lowest + self._typical * np.exp(points)
        others = np.where(self._is_real, self._typical * points, positive)
        return np.where(self.may_vanish, self._typical * relative, others).clip(*self._limits)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def derivatives(self, point: np.ndarray) -> np.ndarray:
        by_log = -2 * self._root * np.sign(point) / np.expm1(-2 * np.abs(point))
        others = self._typical * np.where(self._is_real, 1.0, np.exp(point))
        return np.where(self.may_vanish, by_log * self.values(point), others)

    def allows(self, points: np.ndarray) -> np.ndarray:
        mirrored = np.where(self.may_vanish, np.maximum(np.abs(points), ZERO), points)
        return ((self.lower <= mirrored) & (mirrored <= self.upper)).all(axis=-1)


def checked_values(unknowns: Sequence[Unknown], values: Mapping[str, Any]) -> dict[str, float]:
    by_name = {unknown.name: unknown for unknown in unknowns}
    return {
        name: by_name[choose("parameter", name, by_name)].checked(v) for name, v in values.items()
    }


def with_bounds(
    unknowns: Sequence[Unknown], bounds: Mapping[str, Sequence[float]]
) -> list[Unknown]:
    """These unknowns, within the user's bounds."""
    by_name = {unknown.name: unknown for unknown in unknowns}
    for name, (low, high) in bounds.items():
        unbounded = by_name[choose("parameter", name, by_name)]
        by_name[name] = replace(unbounded, bounds=(low, high))
        if not np.less(*by_name[name].limits):
            lowest, highest = unbounded.limits
            raise InputError(
                f"the bounds of {name} leave it no room: it lies from {lowest:g} to {highest:g}"
            )
    return list(by_name.values())


def of_parameters(declared: Mapping[str, Parameter], typical: Mapping[str, float]) -> list[Unknown]:
    """With no stated limits a number is positive if its default is, and an array is free."""
    unknowns = []
    for name, one in declared.items():
        lowest = next((limit for limit in (one.above, one.at_least) if limit is not None), None)
        kind: Kind = (
            "capacity" if one.infinite else "nonnegative" if one.at_least == 0 else "positive"
        )
        if lowest is None and (
            one.shape or isinstance(one.default, int | float) and one.default <= 0
        ):
            kind = "real"
        names = one.element_names(name)
        size = float(np.mean([abs(typical[element] - (lowest or 0)) for element in names]))
        size = size if 0 < size < np.inf and not (one.shape and kind == "real") else 1.0
        if one.period:
            size = one.period / (2 * np.pi) if kind == "real" else USUAL_AMPLITUDE
        limits = (lowest or 0, np.inf if one.at_most is None else one.at_most)
        flags = (bool(one.shape), one.penalty is not None)
        unknowns += [
            Unknown(element, kind, size, *limits, *flags, period=one.period) for element in names
        ]
    return unknowns
