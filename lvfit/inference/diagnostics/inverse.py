"""A threshold's interval from the profile of its inverse, which passes smoothly through zero."""

from dataclasses import replace
from functools import partial

import numpy as np

from lvfit.core.estimates import Threshold
from lvfit.core.machine import together
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.inference.uncertainty.quantities import Quantity

NO_UPPER_BOUND = "the data set no upper bound"
OTHERS_HAVE_ONE = "the best fit has no threshold, but others nearly as good do"
OPEN = 5  # An interval that reaches this many times its estimate counts as having no end.
LARGEST_RATIO = 100  # So does one that reaches this many times the threshold.


def _end_of_ratio(
    uncertainty: Uncertainty, ratio: Quantity, side: int, limit: float
) -> float | None:
    """By its arctangent, which stays smooth where a fitted capacity runs to infinity."""

    def angle(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = ratio(point)
        return np.arctan(value), gradient / (1 + value**2)

    found = uncertainty.end(angle, side, np.arctan(min(limit, LARGEST_RATIO)))
    return None if found is None else float(np.tan(found))


def from_inverse(
    uncertainty: Uncertainty, inverse: Quantity, name: str, if_open: str, is_ratio: bool = False
) -> Threshold | None:
    """From the profile of one over the threshold. None if the data rule out any threshold.

    If `is_ratio`, the threshold is a multiple of the parameter's fitted value.
    """
    centre = inverse(uncertainty.optimum.point)[0]
    unknown = Threshold(parameter=name, status="unidentified")
    end = partial(_end_of_ratio if is_ratio else Uncertainty.end, uncertainty, inverse)
    highest, lowest = together(partial(end, 1, np.inf), partial(end, -1, centre / OPEN))
    if highest is not None and highest <= 0:
        return None
    if highest is None:
        return replace(unknown, upper=lowest and 1 / lowest, reason="the data set no lower bound")
    if lowest is None:
        return replace(unknown, lower=1 / highest, reason=if_open)
    return Threshold(1 / centre, 1 / highest, 1 / lowest, name)
