"""In a file of its own, so that its workers import little."""

import sys
import time

import numpy as np


def faulty(steps, seed, *, fault: int = 0):
    counts = np.random.default_rng(None if fault == 3 else seed).poisson(50, (2, steps + 1))
    if fault == 1:
        raise ZeroDivisionError("no grass")
    time.sleep(100 * (fault == 2))
    if fault == 5:
        sys.exit(7)
    return {"prey": counts[0][: steps if fault == 4 else None], "predator": counts[1]}
