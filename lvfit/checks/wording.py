"""What a fit's checks found, in a sentence."""

from collections.abc import Sequence

import numpy as np

from lvfit.checks.comparison import Check, describe
from lvfit.checks.faults import fold
from lvfit.core.text import number

MOST_FAULTS = 2
YEARLY_SHARE = "share of variance that follows the calendar year"
LOSSES = ("persistence", "extinctions")
# A fault also makes those of later groups fail, so it is named before them.
CAUSES_FIRST = (
    (YEARLY_SHARE, "simulation"),
    ("period", "phase"),
    ("recovery",),
    ("level", "range", "runs", "absence"),
    ("spectrum", "lag", "memory", "season", "departure"),
    LOSSES,
)
PLACES = {kind: place for place, kinds in enumerate(CAUSES_FIRST) for kind in kinds}
WIDE = 2  # The ratio of a band's ends. A period could then be off by half, and pass.
WIDE_SWINGS = 10  # The same for the ratio of a species' high counts to its low ones.
OFTEN = 0.25  # A share of runs that lose a species.
LENGTH = "length"  # The kind of the record that the series is too short.


def _rank(check: Check) -> tuple[int, float]:
    """Causes first, and the larger first. Older saved fits lack `size` and `fault`."""
    place = PLACES.get(check["statistic"], PLACES.get(check["kind"], len(CAUSES_FIRST)))
    return place, -(check.get("size") or 0)


def faults(checks: Sequence[Check]) -> str:
    """The largest faults, each of another kind. Empty if there are none."""
    by_kind: dict[str, str] = {}
    for check in sorted((one for one in checks if not one["agrees"]), key=_rank):
        kind = "extinctions" if check["kind"] == "persistence" else check["kind"]
        by_kind.setdefault(kind, check.get("fault") or describe(check, "the model's runs"))
    if "phase" in by_kind:  # No values of the parameters would mend that, for any run.
        by_kind.pop("runs", None)
    return "; and ".join(list(by_kind.values())[:MOST_FAULTS])


def _wide_band(check: Check) -> str:
    lower, upper = (check["simulated"][end] for end in ("lower", "upper"))
    if check["kind"] not in ("period", "range") or upper <= WIDE * lower:
        return ""
    if check["kind"] == "period":
        return f"its runs have periods from {number(lower, 2)} to {number(upper, 2)}"
    if upper - lower <= np.log(WIDE_SWINGS):
        return ""
    name = check["statistic"].removeprefix("log range of ")
    return f"the swings of {name} in its runs are anything from {fold(lower)} to {fold(upper)}"


def _weakness(checks: Sequence[Check]) -> str:
    """Why these checks could hardly have failed, if that is so."""
    by_kind = {check["kind"]: check for check in checks}
    if LENGTH in by_kind:
        return f"the series holds only about {by_kind[LENGTH]['observed']:.1f} cycles"
    found = [words for check in checks if (words := _wide_band(check))][:1]
    if "persistence" in by_kind:
        share = by_kind["persistence"]["simulated"]["estimate"]
        if share >= OFTEN:
            found.append(f"{share:.0%} of its runs lose a species")
    return ", and ".join(found)


def summary(checks: Sequence[Check]) -> str:
    """One sentence: the largest faults, or that there are none and whether that means much.

    Args:
        checks: Those of a fit, of any version.
    """
    if not checks:
        return "The model was not checked against the data."
    if found := faults(checks):
        return f"The model fails its checks: {found}."
    if weakness := _weakness(checks):
        return f"The model passes its checks, but that says little: {weakness}."
    return f"The model passes all {len(checks)} checks: its runs look like the data."
