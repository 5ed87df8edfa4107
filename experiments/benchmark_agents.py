"""The engine's cost against C, plain Python and Mesa, against world size, and on two cores.

Run on an idle machine with a C compiler: python experiments/benchmark_agents.py [--gpu].
Cost is CPU time for each live animal and step, through `lvfit.simulate` with every tally kept.
"""

import argparse
import json
import os
import platform
import runpy
import subprocess
import sys
import tempfile
import time
from importlib import metadata, util
from pathlib import Path
from typing import Any

from peers import wolf_sheep_python

import lvfit

HERE = Path(__file__).parent
# Linux only. getrusage would also count the peak of the process that started this one.
PEAK_MEMORY = "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1e6)"


def timed(model: lvfit.AgentModel, steps: int, runs: int, **options: Any) -> dict[str, float]:
    """CPU and wall nanoseconds for an animal-step, the better of two tries, and compile seconds."""
    before, tries = lvfit.compilations()[1], []
    options = {"workers": 1, "device": "cpu"} | options
    lvfit.simulate(model, 1, runs, **options)
    for _ in range(2):
        cpu, wall = time.process_time(), time.perf_counter()
        series = lvfit.simulate(model, steps, runs, **options)
        spent = time.process_time() - cpu, time.perf_counter() - wall
        work = float((series["prey"] + series["predator"])[:, :-1].sum()) * options.get("every", 1)
        tries.append([seconds * 1e9 / work for seconds in spent])
    cpu, wall = map(min, zip(*tries, strict=True))
    return {"cpu": cpu, "wall": wall, "compile": lvfit.compilations()[1] - before}


def in_c(name: str, *arguments: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / name
        subprocess.run(
            ["cc", "-O3", HERE / "peers" / f"{name}.c", "-o", program, "-lm"], check=True
        )
        outputs = [
            subprocess.check_output([program, *map(str, arguments)]).split() for _ in range(2)
        ]
    return min(float(seconds) * 1e9 / float(work) for work, seconds, *_ in outputs)


def in_python(run: Any, steps: int) -> float:
    began = time.process_time()
    work = run(steps, 1)
    return (time.process_time() - began) * 1e9 / work


def peak_gigabytes(code: str) -> float:
    return float(
        subprocess.check_output(
            [sys.executable, "-c", f"import lvfit; {code}; {PEAK_MEMORY}"],
            stderr=subprocess.DEVNULL,
        )
    )


def against_peers() -> tuple[float, float]:
    grid, steppe = timed(lvfit.WolfSheep(), 1000, 96), timed(lvfit.Steppe(), 7300, 12)
    grid_c, steppe_c = in_c("wolf_sheep", 200, 1000, 51), in_c("steppe", 20, 7300, 1)
    for name, timing, c in (("wolf-sheep", grid, grid_c), ("steppe", steppe, steppe_c)):
        print(
            f"{name}: {timing['cpu']:.1f} ns, C {c:.1f} ns, {timing['cpu'] / c:.2f} times C; "
            f"compiles in {timing['compile']:.1f} s"
        )
    peers = {"plain Python": wolf_sheep_python.plain}
    peers |= {"Mesa": wolf_sheep_python.with_mesa} if util.find_spec("mesa") else {}
    for name, run in peers.items():
        cost = in_python(run, 500)
        print(f"wolf-sheep in {name}: {cost:,.0f} ns, {cost / grid['cpu']:.0f} times lvfit")
    two = timed(lvfit.WolfSheep(), 1000, 96, workers=2)
    print(f"two cores: {grid['wall'] / two['wall']:.2f} times one")
    return grid["cpu"], steppe["cpu"]


def against_size(grid: float, steppe: float) -> None:
    herds = timed(lvfit.Herds(initial_predators=0), 600, 24)
    print(f"herds: {herds['cpu']:.0f} ns; compiles in {herds['compile']:.1f} s")
    pond = timed(runpy.run_path(str(HERE.parent / "examples/pond.py"))["Pond"](), 1000, 48)["cpu"]
    print(f"the manual's pond: {pond:.1f} ns, {pond / grid:.2f} times wolf-sheep")
    for model, side, steps, base in (
        (lvfit.WolfSheep(), 10, 500, grid),
        (lvfit.Steppe(), 10, 700, steppe),
        (lvfit.Herds(initial_predators=0), 4, 600, herds["cpu"]),
    ):
        cost = timed(model.enlarged(side), steps, 1)["cpu"]
        print(
            f"{model.name} at {side**2} times the area: {cost:.1f} ns, {cost / base:.2f} times the "
            "default"
        )


def memory() -> None:
    for model in ("WolfSheep().enlarged(64)", "Steppe().enlarged(75)"):
        print(
            f"a million animals, {model}: "
            f"{peak_gigabytes(f'lvfit.simulate(lvfit.{model}, 10)'):.2f} GB"
        )
    for cells in (5, 50):
        with tempfile.TemporaryDirectory() as folder:
            code = (
                f"lvfit.sweep(lvfit.WellMixed(), {{'K': list(range(300, {300 + cells}))}}, "
                f"{folder!r}, runs=16)"
            )
            print(f"a sweep of {cells} cells: {peak_gigabytes(code):.3f} GB")


def repeated_command() -> None:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "lvfit", "simulate", "wolf-sheep", "--json"]
        first, second = (
            json.loads(
                subprocess.check_output(
                    command, env=os.environ | {"LVFIT_CACHE": cache}, stderr=subprocess.DEVNULL
                )
            )["compile_seconds"]
            for _ in range(2)
        )
    print(
        f"a repeated command: {second:.2f} s of compiling, {second / first:.0%} of the first's "
        f"{first:.2f} s"
    )


def on_gpu() -> None:
    cases = (
        (lvfit.WolfSheep(), 16_384),
        (lvfit.WolfSheep(), 512),
        (lvfit.WolfSheep().enlarged(64), 1),
        (lvfit.Steppe(), 16_384),
        (lvfit.Steppe(), 32),
        (lvfit.Herds(), 16_384),
        (lvfit.WellMixed(), 131_072),
    )
    for model, runs in cases:
        for form, device in (("kernel", "gpu"), ("array", "gpu"), ("loop", "cpu")):
            some = runs if form == "kernel" else min(runs, max(2048, runs // 4))
            timing = timed(model, 1000, some, device=device, form=form, every=10, workers=None)
            print(
                f"{model.name}, {some:,} runs, {form} form: {1e9 / timing['wall']:.3g} "
                f"animal-steps a second; compiles in {timing['compile']:.1f} s",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="measure the GPU instead")
    parser.add_argument("--peers-only", action="store_true", help="skip size, memory and the cache")
    options = parser.parse_args()
    print(
        f"{platform.machine()}, Python {platform.python_version()}, JAX {metadata.version('jax')}"
    )
    with lvfit.quiet():
        if options.gpu:
            on_gpu()
            return
        costs = against_peers()
        if not options.peers_only:
            against_size(*costs)
            memory()
            repeated_command()


if __name__ == "__main__":
    main()
