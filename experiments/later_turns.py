"""The growth rate that the push test reads, in the first half turn, beside that of later turns.

Run: python experiments/later_turns.py. It takes about eight minutes on two cores.
"""

import numpy as np

import lvfit
from lvfit.assays.push import Push, Pusher

SIDE, RUNS, DAYS = 10, 160, 365
WORLDS = (({"K": 394}, (170, 27)), ({"K": 490, "handling_days": 7}, (200, 38)))

for parameters, counts in WORLDS:
    world, pusher = lvfit.Steppe(**parameters).enlarged(SIDE), Pusher(seed=1, device="cpu")
    site = pusher.locate(world, np.log(SIDE**2 * np.array(counts)), lifetime=DAYS / world.m)
    site, _ = pusher.centred(world, site)
    starts, paths = pusher.release(world, site, RUNS, 4 * site.half_period)
    for halves in (1, 2, 4):
        steps = halves * site.half_period
        push = Push(starts, paths[:, steps], steps, halves / 2)
        error = push.resampled(np.random.default_rng(0), 200).std()
        rate = f"{DAYS * push.growth():+.3f} ± {DAYS * error:.3f} a year"
        print(f"{parameters}, over {halves / 2:g} turns: {rate}", flush=True)
