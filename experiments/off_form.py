"""Coverage and width of the threshold's interval on worlds that are off the form.

Run: python experiments/off_form.py fits|random|studies|advice|grid [--repeats N] [--part 0/2]. Each
result is saved as it finishes, so a command resumes, and parts can run side by side. The five take
about 75, 50, 15, 5 and 2 minutes of one core.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from off_form_worlds import DAYS, HELD_OUT, WORLDS, World, monthly
from random_worlds import TUNED_ON, random_world

import lvfit

SEED = 20270104
EQUATIONS = lvfit.RosenzweigMacArthur
STUDIED = (
    "territorial",
    "sigmoid",
    "theta 2",
    "theta 1/2",
    "refuge, territorial",
    "crowded births, starving",
    "fear, wasteful",
    "cooperative, theta 0.7",
)
Row = dict[str, Any]


class Agents(lvfit.WellMixed):
    """A `world` as events one at a time. Without an `area`, it cannot be enlarged."""

    world: ClassVar[World]
    area: float = lvfit.parameter(0.0, at_least=0)

    def _daily_rates(self, world: lvfit.World) -> list[Any]:
        area, (prey, predator, _) = jnp.maximum(self.area, 1), world
        n, p = (one.count.astype(jnp.float32) / area for one in (prey, predator))
        allowed = (prey.fertile, prey.mortal, 1, predator.fertile, predator.mortal)
        rates = self.world.rates(n, p, self.K / area)
        return [rate * on * area / DAYS for rate, on in zip(rates, allowed, strict=True)]

    def mean_field(self) -> None:  # type: ignore[override]
        return None

    def enlarged(self, side: int) -> Self | None:  # type: ignore[override]
        return super().enlarged(side).replace(area=side**2 * self.area) if self.area else None


AGENTS = {name: type("Agents", (Agents,), {"world": WORLDS[name]}) for name in STUDIED}


def judged(found: lvfit.Threshold, truth: float) -> Row:
    estimate, lower, upper = found.numbers
    return {
        "status": found.status,
        "excludes": found.status == "none" or not found.covers(truth),
        "error": estimate / truth - 1,
        "half_width": min((upper - lower) / 2 / estimate, 9) if found.estimate else 9,
    }


def _both_fits(name: str, world: World, share: float, stream: list[int]) -> list[Row]:
    truth, seed = world.threshold, [SEED, *stream, int(10 * share)]
    tallies, rows = world.tallies(share * truth, seed), []
    for data, table in (("tallies", tallies), ("counts", monthly(tallies, seed))):
        fit = lvfit.fit(EQUATIONS, table, intervals=False)
        of_form = judged(fit.hopf(assume_form=True), truth)["excludes"]
        rows.append(
            {"world": name, "design": f"{data}, {share}", "form_excludes": of_form}
            | judged(fit.hopf(), truth)
            | {"reason": fit.hopf().reason, "departures": [one["event"] for one in fit.departures]}
        )
    return rows


def one_fit(repeat: int, world: str, share: float) -> list[Row]:
    return _both_fits(world, WORLDS[world], share, [repeat, list(WORLDS).index(world)])


def one_random_fit(repeat: int, share: float) -> list[Row]:
    """Each repeat is another world."""
    return _both_fits(*random_world(TUNED_ON + repeat), share, [repeat, len(WORLDS)])


def one_study(repeat: int, world: str) -> list[Row]:
    """Even repeats can be enlarged, and odd ones cannot."""
    truth = WORLDS[world].threshold
    prey, predators = WORLDS[world].equilibrium(0.7 * truth).round().astype(int).tolist()
    agents = AGENTS[world](
        K=0.7 * truth, area=1 - repeat % 2, initial_prey=prey, initial_predators=predators
    )
    hopf = lvfit.study(agents, seed=SEED + 100 * repeat + STUDIED.index(world)).hopf
    return [{"world": world, "design": hopf.route, "repeat": repeat} | judged(hopf, truth)]


def _trials(world: World, design: list[Row], seed: Any) -> lvfit.Trials:
    table = pd.DataFrame(design)
    table, random = table.loc[table.index.repeat(table["trials"])], np.random.default_rng(seed)
    mean = (
        world.kills(table["offered"], table["predators"]) * table["predators"] * table["duration"]
    )
    table["eaten"] = random.poisson(mean * random.gamma(100, 0.01, len(table)))
    columns = {"predators": "predators", "duration": "duration"}
    return lvfit.read_trials(table.drop(columns="trials"), replaced=True, **columns)


def one_advice(repeat: int, world: str, data: str, share: float, runs: int) -> list[Row]:
    """Follow each plan, and compare the widths of one over the threshold."""
    truth, seed = WORLDS[world], [SEED, repeat, runs]
    capacity, rows = share * truth.threshold, []

    def observed(runs: int, turn: int) -> pd.DataFrame:
        tallies = truth.tallies(capacity, [*seed, turn], runs)
        tallies["run"] += 1000 * turn
        return tallies if data == "tallies" else monthly(tallies, [*seed, turn])

    first = observed(runs, 0)
    for plan in lvfit.fit(EQUATIONS, first, intervals=False).advice:
        more = [observed(runs * (plan["data"] - 1), 1)] if "data" in plan else []
        found = lvfit.fit(
            EQUATIONS,
            pd.concat([first, *more]),
            trials=_trials(truth, plan["trials"], seed) if "trials" in plan else None,
            fix={"K": capacity} if "known" in plan else None,
            intervals=False,
        ).hopf()
        promised = lvfit.Estimate(**plan["expected"])
        if promised.upper:
            widths = [
                judged(lvfit.Threshold(*e.numbers), 1)["half_width"] for e in (found, promised)
            ]
            design = " + ".join(name for name in plan if name != "expected")
            rows.append(
                {"world": f"{world}, {data}", "design": design, "ratio": np.divide(*widths)}
            )
    return rows


def one_short_run(repeat: int) -> list[Row]:
    run = lvfit.simulate(lvfit.WolfSheep(), 150 + 150 * (repeat % 40) // 39, seed=SEED + repeat)
    return [
        {
            "world": "wolf-sheep",
            "design": data,
            "status": lvfit.fit(EQUATIONS, series, intervals=False).hopf().status,
        }
        for data, series in (("tallies", run), ("counts", run[["prey", "predator"]]))
    ]


def summarised(rows: pd.DataFrame, by: Any) -> pd.DataFrame:
    statuses = {name: rows["status"] == name for name in ("found", "unsupported")}
    rows = rows.assign(**statuses, worst=rows["error"].abs())
    columns = {"repeats": ("found", "size")} | {name: (name, "mean") for name in statuses}
    columns |= {name: (name, "mean") for name in ("excludes", "form_excludes") if name in rows}
    columns |= {name: (name, "median") for name in ("error", "half_width")}
    return rows.groupby(by).agg(**columns, worst=("worst", "max")).round(3)


def report(task: str, rows: pd.DataFrame) -> None:
    if task == "advice":
        print(rows.groupby(["world", "design"])["ratio"].describe().round(2).to_string())
    elif task == "grid":
        print(pd.crosstab(rows["design"], rows["status"]))
    elif task == "random":
        print(summarised(rows, "design").to_string())
    else:
        rows["set"] = np.where(rows["world"].isin(HELD_OUT), "held out", "tuning")
        for by in (["design", "world"], ["design", "set"], "design", "set"):
            print(summarised(rows, by).to_string(), end="\n\n")


TASKS: dict[str, tuple[Callable[..., list[Row]], int, Iterable[tuple[Any, ...]]]] = {
    "fits": (one_fit, 10, product(WORLDS, (0.6, 1.2))),
    "random": (one_random_fit, 100, product((0.6, 1.2))),
    "studies": (one_study, 4, product(STUDIED)),
    "advice": (one_advice, 4, [("holling", "tallies", 0.6, 5), ("territorial", "counts", 1.0, 5)]),
    "grid": (one_short_run, 40, [()]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--part", default="0/1")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    work, repeats, cases = TASKS[options.task]
    folder, (part, parts) = options.out / options.task, map(int, options.part.split("/"))
    folder.mkdir(parents=True, exist_ok=True)
    jobs = list(product(range(repeats if options.repeats is None else options.repeats), cases))
    for number, (repeat, case) in list(enumerate(jobs))[part::parts]:
        if not (file := folder / f"{number}.json").exists():
            print(f"{number + 1} of {len(jobs)}", flush=True)
            with lvfit.quiet():
                file.write_text(json.dumps(work(repeat, *case)))
    saved = [row for file in folder.glob("*.json") for row in json.loads(file.read_text())]
    report(options.task, pd.DataFrame(saved))


if __name__ == "__main__":
    main()
