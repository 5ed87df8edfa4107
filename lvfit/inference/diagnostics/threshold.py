"""What the likelihood says about the Hopf threshold: found, none or unidentified."""

from dataclasses import replace

import numpy as np

from lvfit.core.estimates import Threshold
from lvfit.core.text import number
from lvfit.equations.thresholds import inverse_threshold_near
from lvfit.inference.likelihoods.method import Method, model_at
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.uncertainty.profile import Uncertainty
from lvfit.inference.uncertainty.quantities import Quantity, of_parameters

NO_UPPER_BOUND = "the data set no upper bound"
NO_SATURATION = f"{NO_UPPER_BOUND}, as when they allow predators that never saturate"


def _inverse(method: Method, objective: Objective, point: np.ndarray) -> Quantity:
    model = model_at(method.equations, objective.values(point), method.data.mean_covariates)
    return of_parameters(
        objective, model.flat_names, inverse_threshold_near(model, method.options.vary)
    )


def threshold(method: Method, uncertainty: Uncertainty) -> Threshold:
    """From the profile of one over the threshold, which is zero where it moves off to infinity."""
    equations, name, held = method.equations, method.options.vary, method.data.mean_covariates
    optimum, direct = uncertainty.optimum, equations.has_formula_for(name)
    at_best = model_at(equations, optimum.values, held).hopf(
        name if name in equations.declared else None
    )
    if at_best.status == "unidentified":
        return at_best
    unknown = Threshold(parameter=name, status="unidentified")
    if at_best.estimate is not None and at_best.estimate <= 0:
        return replace(
            unknown,
            reason=(
                f"it lies at {number(at_best.estimate)}, and only a positive one gets an interval"
            ),
        )
    inverse = _inverse(method, optimum.objective, optimum.point)
    centre, gradient = inverse(optimum.point)
    if not gradient.any():
        if centre > 0:
            return at_best
        others = (
            model_at(equations, optimum.objective.values(point), held)
            for point in uncertainty.draws(200 if direct else 20, 1.5)
        )
        if any(other.hopf(name).status == "found" for other in others):
            return replace(
                unknown, reason="the best fit has no threshold, but others nearly as good do"
            )
        return at_best
    return (
        from_inverse(uncertainty, inverse, name, NO_SATURATION if direct else NO_UPPER_BOUND)
        or at_best
    )


def from_inverse(
    uncertainty: Uncertainty, inverse: Quantity, name: str, if_open: str, least: float = 0.0
) -> Threshold | None:
    """From the profile of one over the threshold. None if the data rule out any threshold."""
    centre = inverse(uncertainty.optimum.point)[0]
    unknown = Threshold(parameter=name, status="unidentified")
    highest = uncertainty.end(inverse, 1, np.inf)
    if highest is not None and highest <= 0:
        return None
    lowest = uncertainty.end(inverse, -1, least) if centre > 0 else None
    if highest is None:
        return replace(unknown, upper=lowest and 1 / lowest, reason="the data set no lower bound")
    if lowest is None:
        return replace(unknown, lower=1 / highest, reason=if_open)
    return Threshold(1 / centre, 1 / highest, 1 / lowest, name)
