"""Whole commands and the engine, each as a ratio to another checkout of lvfit.

Run on an idle Linux machine: python experiments/benchmark_commands.py FOLDER [TASK ...].
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
ENGINES = """
import sys; sys.path.append("experiments")
import lvfit; from benchmark_agents import timed
worlds = [(lvfit.WolfSheep(), 1000, 48), (lvfit.Steppe(), 7300, 6)]
worlds += [(lvfit.Herds(initial_predators=0), 600, 24)]
print(*(timed(*world)["cpu"] for world in worlds))
"""


def python(checkout: Path, scratch: str, *arguments: str) -> tuple[float, bytes]:
    """The seconds that it takes, and what it prints."""
    began = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, *arguments],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout), "LVFIT_CACHE": f"{scratch}/cache"},
        stderr=subprocess.DEVNULL,
    )
    return time.perf_counter() - began, printed


def study(checkout: Path, scratch: str) -> dict[str, float]:
    command = ("-m", "lvfit", "study", "steppe", "--out", f"{scratch}/study")
    return {"study steppe, s": python(checkout, scratch, *command)[0]}


def fit(checkout: Path, scratch: str) -> dict[str, float]:
    command = ("-m", "lvfit", "fit", "examples/lynx_hare.csv", "--plot")
    first, *later = (python(checkout, scratch, *command, f"{scratch}/{n}.png")[0] for n in range(3))
    return {"a first fit, s": first, "a repeated fit, s": min(later)}


def engines(checkout: Path, scratch: str) -> dict[str, float]:
    costs = map(float, python(checkout, scratch, "-c", ENGINES)[1].split())
    return dict(zip(("wolf-sheep, ns", "steppe, ns", "herds, ns"), costs, strict=True))


def main() -> None:
    tasks = {task.__name__: task for task in (study, fit, engines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    options = parser.parse_args()
    for checkout in (ROOT, options.folder):  # As pip does, whatever PYTHONDONTWRITEBYTECODE says.
        compileall.compile_dir(checkout / "lvfit", quiet=1)
    for task in options.tasks:
        with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
            ours, theirs = tasks[task](ROOT, here), tasks[task](options.folder.resolve(), there)
        for name, cost in ours.items():
            print(f"{name}: {cost:.1f} against {theirs[name]:.1f}, or {cost / theirs[name]:.2f}")


if __name__ == "__main__":
    main()
