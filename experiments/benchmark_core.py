"""The cost of gradients, of values for each run, and of ragged series.

Run on an idle Linux machine: python experiments/benchmark_core.py [--sites].
"""

import argparse
import runpy
import tempfile
import time
import timeit
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from benchmark_agents import peak_gigabytes, timed

import lvfit

ROOT = Path(__file__).parent.parent


def gradients() -> None:
    example = runpy.run_path(str(ROOT / "examples/neural_response.py"))
    for method, every in (("events", 1), ("filter", 30), ("trajectory", 30)):
        runs = example["runs"].isel(
            time=slice(None, None, every), run=slice(16 if every == 1 else 2)
        )
        function = lvfit.log_likelihood(example["Neural"], runs, method=method)
        with jax.enable_x64():
            point = jax.device_put(function.start)
            value, gradient = (
                min(
                    timeit.repeat(
                        lambda f=f, at=point: jax.block_until_ready(f(at)), number=3, repeat=4
                    )
                )
                for f in (jax.jit(function), jax.jit(jax.grad(function)))
            )
        print(f"{method}, 201 weights: a gradient costs {gradient / value:.1f} evaluations")


def per_run() -> None:
    gains = {"wolf_gain": np.resize(np.arange(16, 25), 1000)}
    plain, varied = (
        timed(lvfit.WolfSheep(), 300, 1000, **more)["cpu"] for more in ({}, {"per_run": gains})
    )
    print(f"per_run over 1,000 runs: {varied / plain:.2f} times a plain ensemble")


def sites() -> None:
    runs, random = lvfit.simulate(lvfit.WellMixed(), 1500, 1000), np.random.default_rng(0)
    days = np.sort([random.choice(1500, 40, replace=False) for _ in range(1000)], axis=1)
    columns = {
        name: np.take_along_axis(runs[name].values, days, 1).ravel()
        for name in ("prey", "predator")
    }
    years = (days + random.uniform(0, 0.01, days.shape)).ravel() / 365
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({"site": np.repeat(range(1000), 40), "year": years, **columns})
        table.to_csv(path := f"{folder}/sites.csv", index=False)
        began = time.perf_counter()
        fit = f"lvfit.fit('rosenzweig-macarthur', {path!r}, assume_form=True)"
        code = f"assert {fit}.hopf().covers(534.7)"
        print(f"1,000 sites: {peak_gigabytes(code):.2f} GB, {time.perf_counter() - began:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", action="store_true", help="fit 1,000 sites instead")
    options = parser.parse_args()
    if options.sites:
        sites()
    else:
        gradients()
        per_run()


if __name__ == "__main__":
    with lvfit.quiet():
        main()
