"""The ways in which lvfit refuses or warns, and checks that raise them."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """The request or the data are at fault. The command line exits with status 2."""


class ComputationError(RuntimeError):
    """A valid request could not be computed. The command line exits with status 1."""


class FallbackWarning(UserWarning):
    """An ensemble runs in another form of the engine than the fastest, or the one asked for."""


def choose(what: str, name: Any, known: Iterable[str]) -> str:
    """Return `name` if it is known, or raise an error that lists the choices."""
    choices = list(known)
    if name in choices:
        return name
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    hint = f"did you mean {lowered[close[0]]!r}? " if close else ""
    raise InputError(f"unknown {what} {name!r}; {hint}choose from {', '.join(choices)}")


def whole(name: str, value: Any, at_least: int, at_most: int) -> int:
    """Return `value` as an int, or raise an error that states the range."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and at_least <= value <= at_most and value == int(value)):
        raise InputError(
            f"{name} must be a whole number from {at_least:,} to {at_most:,}, not {value!r}"
        )
    return int(value)


def valid_seed(seed: Any) -> int:
    return whole("seed", seed, 0, 2**64 - 1)
