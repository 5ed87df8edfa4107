"""What a failed statistic means. Each takes the data's value and the two ends of the model's."""

import numpy as np

from lvfit.core.text import number, span


def _against(seen: str, lower: str, upper: str) -> str:
    return f"{seen}, against {span(lower, upper)} in the model's runs"


def _correlations(*values: float) -> str:
    return "a correlation of " + _against(*(f"{value:z.2f}" for value in values))


def _shares(*values: float) -> str:
    return _against(*(f"{value:z.0%}" for value in values))


def fold(log_ratio: float) -> str:
    return f"{number(np.exp(min(log_ratio, 700)), 2)}-fold"


def of_range(name: str, seen: float, lower: float, upper: float) -> str:
    return f"the swings of {name} are {_against(*map(fold, (seen, lower, upper)))}"


def of_changes(name: str, apart: str, cycles: float, *changes: float) -> str:
    """`changes` are in sds, between counts that are so many `cycles` apart."""
    seen, upper, lower = np.maximum(1 - np.square(changes) / 2, -1)
    if cycles < 0.2:
        more, less = "the fit may take real swings for noise", "its runs are too smooth"
    elif cycles < 0.75:
        more, less = "its runs swing too fast or too regularly", "its runs miss a swing this fast"
    else:
        more, less = "its runs lack a regular cycle or a drift", "its runs repeat too well"
    alike, meaning = ("more", more) if seen > upper else ("less", less)
    return (
        f"counts of {name} {apart} apart are {alike} alike than the model allows "
        f"({_correlations(seen, lower, upper)}), so {meaning}"
    )


def of_timing(prey: str, predator: str, later: str, *correlations: float) -> str:
    return (
        f"the timing between the species is wrong: {prey} and {predator} {later} have "
        f"{_correlations(*correlations)}"
    )


def of_memory(name: str, *shares: float) -> str:
    if shares[0] < shares[1]:
        meaning = "so the model has too much delay or counting error"
    else:
        meaning = "which suggests a delay or a hidden state, such as a stage"
    return (
        f"earlier counts improve the prediction of the growth of {name} by {_shares(*shares)}, "
        f"{meaning}"
    )


def of_season(name: str, period: str, *shares: float) -> str:
    if shares[0] < shares[1]:
        return f"{name} keeps to a fixed period less than the model does ({_shares(*shares)})"
    return (
        f"a fixed period of {period} improves the prediction of the growth of {name} by "
        f"{_shares(*shares)}, which suggests a season or another outside driver"
    )
