"""The steppe's type II response, and the paradox of enrichment."""

import numpy as np
from claims import Claims, label

import lvfit

RUNS = 24
claims = Claims(
    "steppe", "The steppe", f"Default feeding trials, and {RUNS} runs of 20 years for each K.", 1, 3
)
curve, swings, risk = claims.axes

lone, company = (
    lvfit.response(lvfit.Steppe()),
    lvfit.response(lvfit.feeding_trials(lvfit.Steppe(), predators=25)),
)
lvfit.plot.response(lone, ax=curve)
claims.near("A lone wolf's attack rate a", 0.30, lone.values["a"], 0.1)
ranked = lvfit.compare(lone.trials, ["linear", "holling2"]).to_pandas()["delta_aicc"]
claims.add(
    "The response is of type II",
    "not linear",
    f"AICc better by {ranked['linear']:.0f}",
    ranked["linear"] > 10,
)
claims.near("It levels off at one kill in handling_days", 5, 365 * lone.values["h"], 0.1)
claims.near(
    "Wolves hunt independently: a with 25 wolves is that of one",
    lone.values["a"],
    company.values["a"],
    0.1,
)

capacities = [220, 300, 400, 500, 600]
summaries = [
    lvfit.summarise(lvfit.simulate(lvfit.Steppe(K=value), runs=RUNS, every=10))
    for value in capacities
]
spread = [
    float((summary.by_run["prey_sd"] / summary.by_run["prey_mean"]).median())
    for summary in summaries
]
lost = [float(summary.by_run["extinct"].mean()) for summary in summaries]
swings.plot(capacities[:-1], spread[:-1], "o-")
risk.plot(capacities, lost, "o-")
label(swings, "Enrichment widens the swings", "K", "Deer: sd over mean")
label(risk, "And brings extinction", "K", "Share of runs that lose a species")
# At K = 600 most runs end within a cycle, before their swings can be measured.
claims.add(
    "From K = 220 to 500 the deer's sd over mean",
    "rises",
    np.round(spread[:-1], 2),
    (np.diff(spread[:-1]) > 0).all(),
)
claims.add(
    "From K = 300 to 600 the risk of extinction",
    "rises",
    np.round(lost[1:], 2),
    lost[-1] > lost[1] + 0.3,
)
claims.write()
