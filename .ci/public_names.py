"""For the type checker only. It reports any `ignore` that has no error to hide."""

from typing import assert_type

import lvfit

fit = lvfit.fit(lvfit.RosenzweigMacArthur, lvfit.read("counts.csv", prey="hare"), method="filter")
assert_type(fit.hopf(), lvfit.Threshold)

lvfit.fit(lvfit.RosenzweigMacArthur, "counts.csv", metod="filter")  # type: ignore[call-arg]
lvfit.read("counts.csv", pray="hare")  # type: ignore[call-arg]
lvfit.compare("counts.csv", metod="filter")  # type: ignore[call-arg]
lvfit.Steppe(k=300)  # type: ignore[call-arg]
lvfit.simulat(lvfit.Steppe(K=300))  # type: ignore[attr-defined]
