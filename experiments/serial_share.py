"""The share of a CPU ensemble's work that holds Python's lock, and so cannot use more cores.

python experiments/serial_share.py needs py-spy, which samples who holds the lock.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lvfit

SAMPLES_A_SECOND = 500
CHANCES = {"wolf_reproduce": np.linspace(0.03, 0.06, 4096)}
HOLD = [lvfit.hold("prey", 160, stop=100)]
CASES = {
    "wolf-sheep": partial(lvfit.simulate, lvfit.WolfSheep, 1000, 4096),
    "wolf-sheep, every=10": partial(lvfit.simulate, lvfit.WolfSheep, 1000, 4096, every=10),
    "wolf-sheep, 100 steps": partial(lvfit.simulate, lvfit.WolfSheep, 100, 32_768),
    "wolf-sheep, per_run": partial(lvfit.simulate, lvfit.WolfSheep, 1000, per_run=CHANCES),
    "steppe, with a hold": partial(lvfit.simulate, lvfit.Steppe, 1000, 2048, interventions=HOLD),
    "steppe, 64 runs": partial(lvfit.simulate, lvfit.Steppe, 7300, 64),
    "well-mixed, every=10": partial(lvfit.simulate, lvfit.WellMixed, 1000, 16_384, every=10),
}


def share(work: Callable[..., Any]) -> float:
    """With one worker, so that no thread is paused while it holds the lock."""
    work(device="cpu")  # To compile.
    with tempfile.TemporaryDirectory() as folder:
        stacks = Path(folder) / "stacks.txt"
        options = f"--gil --nonblocking --rate {SAMPLES_A_SECOND} --format raw --pid {os.getpid()}"
        spy = Path(sys.executable).with_name("py-spy")
        command = [spy, "record", *options.split(), "--output", stacks]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:
            time.sleep(1)
            began = time.perf_counter()
            work(device="cpu", workers=1)
            seconds = time.perf_counter() - began
            sampler.send_signal(signal.SIGINT)
        samples = sum(int(line.split()[-1]) for line in stacks.read_text().splitlines())
    return samples / SAMPLES_A_SECOND / seconds


if __name__ == "__main__":
    with lvfit.quiet():
        for name, case in CASES.items():
            print(f"{name}: {share(case):.1%}", flush=True)
