"""Fits of real data. Writes a page and a figure for each case into docs/gallery/.

Run: python experiments/real_cases.py DATA_FOLDER [real-data|blasius|isle-royale|becks]...
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from claims import GALLERY
from matplotlib.figure import Figure
from scipy import signal

import lvfit
from lvfit.checks.wording import summary

PARVOVIRUS = range(1980, 1997)
UNITS = {
    "prey": "Algae (million cells/ml)",
    "predator": "Rotifers (per ml)",
    "eggs": "Eggs (per ml)",
}
# The dilution is that of Blasius et al. A vessel starts about as rich as its medium.
CHEMOSTAT = {"dilution": 0.55, "start_nitrogen": 160}
BECKS = "becks_2005.csv --prey prey1_abundance --where dilution="
GAUSE = "gause.csv --removed prey=taken --removed predator=taken"
CONSTANT = "--fix environmental_prey=0 --fix environmental_predator=0"
DEFAULT_FITS = {  # Each with its unit of time, and the arguments of `lvfit fit`.
    "Veilleux": ("days", "veilleux.txt --time 1 --prey 2 --predator 3"),
    "Gause": ("days", "gause_1934_book_f32.csv"),
    "Gause, with immigrants": ("days", GAUSE),
    "Gause, also without environmental noise": ("days", f"{GAUSE} {CONSTANT}"),
    "Lynx–hare, 1900–1920": ("years", "hudson-bay-lynx-hare.csv"),
    "Lynx–hare, 1845–1934": ("years", "Hare_Lynx_1845_1934.csv"),
    "Isle Royale": ("years", "isle_royale_2019.csv"),
    "Becks, dilution 0.45": ("days", f"{BECKS}0.45"),
    "Becks, dilution 0.5": ("days", f"{BECKS}0.5"),
    **{f"Blasius C{number}": ("days", f"blasius_C{number}.csv") for number in (1, 6, 7)},
}


def page(name: str, title: str, *parts: str) -> None:
    head = f"# {title}\n\nWritten by `experiments/real_cases.py DATA_FOLDER {name}`."
    (GALLERY / f"{name}.md").write_text("\n\n".join([head, *parts]) + "\n", encoding="utf-8")


def picture(figure: Any, name: str, about: str) -> str:
    lvfit.plot.save(figure, GALLERY / f"{name}.png", dpi=80)
    return f"![{about}]({name}.png)"


def table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def verdict(fit: lvfit.Fit) -> str:
    return str(fit.hopf()) if fit.status == "converged" else "The fit did not converge"


def brief(found: lvfit.Estimate) -> str:
    """To two or three digits."""
    estimate, lower, upper = found.numbers
    if np.isnan(estimate):
        return ""
    ends = [f"{end:.3g}" if np.isfinite(end) else "open" for end in (lower, upper)]
    return f"{estimate:.3g} ({'no bounds' if ends == ['open'] * 2 else ' to '.join(ends)})"


def _by_command(arguments: str, folder: Path, scratch: Path) -> tuple[lvfit.Fit, float]:
    """The fit and the CPU seconds of a whole command, compiling included."""
    name, *options = arguments.split()
    file = scratch / name if (scratch / name).exists() else folder / name
    command = [sys.executable, "-m", "lvfit", "fit", file, *options, "--out", scratch / "fit.nc"]
    before = sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"LVFIT_CACHE": ""})
    return lvfit.read(scratch / "fit.nc"), sum(os.times()[2:4]) - before


def _lynx_lag(file: Path, first: int, last: int) -> int:
    """The years by which log lynx follow log hares most closely."""
    series = lvfit.read(file).isel(run=0).sel(time=slice(first, last))
    hare, lynx = (np.log(series[name].to_pandas()) for name in ("prey", "predator"))
    return max(range(-4, 5), key=lambda lag: hare.corr(lynx.shift(-lag)))


def _write_gause(source: Path, file: Path) -> None:
    """With each day's immigrants, one of each species, as a negative removal."""
    counts = pd.read_csv(source)
    counts["taken"] = np.where(counts["Immigration"] == "y", -1, 0)
    counts[["Day", "Individuals_Prey", "Individuals_Predator", "taken"]].to_csv(file, index=False)


def real_data(folder: Path) -> None:
    fits, rows = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        veilleux = np.loadtxt(folder / "veilleux_vr.raw_fixed.txt")
        veilleux[33, 0] = 16.5
        np.savetxt(Path(scratch, "veilleux.txt"), veilleux, "%g", "\t")
        _write_gause(folder / "gause_1934_book_f32.csv", Path(scratch, "gause.csv"))
        for name, (unit, arguments) in DEFAULT_FITS.items():
            fits[name], seconds = _by_command(arguments, folder, Path(scratch))
            found = fits[name].stability()
            seen = f"{found.observed_period:.3g}" if found.observed_period else "unclear"
            regime = found.regime if fits[name].supported else "fails its checks"
            swings = [brief(found.period), brief(found.growth)]
            rows.append([name, unit, seen, *swings, regime, f"{seconds:.0f}"])
            print(*rows[-1], summary(fits[name].checks), sep=" | ", flush=True)
    header = ["Data", "Time in", "Their period", "Period of small swings", "Growth of swings"]
    lags = [_lynx_lag(folder / "Hare_Lynx_1845_1934.csv", y, y + 29) for y in (1845, 1875, 1905)]
    page(
        "real-data",
        "Real data, by default",
        "Each row is one `lvfit fit FILE`: Rosenzweig–MacArthur with flexible rates, and no option "
        "but the choice of columns and rows, except where a row names one. Intervals are 95%. The "
        "CPU seconds are those of the whole command on two shared ARM cores, compiling included.",
        table([*header, "Regime", "CPU seconds"], rows),
        table(["Data", "Checks"], [[name, summary(fit.checks)] for name, fit in fits.items()]),
        "- **Veilleux** (1979): Paramecium and Didinium. lvfit refuses the file until the time in "
        "row 34, which runs backwards, is corrected to 16.5.\n"
        "- **Gause** (1934, figure 32): the same species, over 17 days. So few counts cannot "
        "rule out a Didinium that hardly dies and falls by environmental noise alone: its death "
        f"rate is {brief(fits['Gause'].parameters['m'])} a day, and without deaths there is no "
        "period. One of each species was added every third day, which `--removed` takes as -1. The "
        f"bounded period assumes a constant culture too, by `{CONSTANT}`.\n"
        "- **Lynx–hare**: pelts of the Hudson's Bay Company. In the long series lynx follow hares "
        "by {}, {} and {} years in the three spans of 30 years. The equations need a lag near "
        "a quarter cycle, so the fit puts the hares' swings down to counting error.\n".format(*lags)
        + "- **[Isle Royale](isle-royale.md)**: counts alone bound the period, given the prior "
        "against huge births and deaths that cancel, but not the growth of swings.\n"
        "- **[Becks](becks.md)**: one of the two prey. At 0.45 it swings against the "
        "predator, where these equations have it lead by a quarter cycle, as the other prey does. "
        "At 0.5 three of the five runs start from an inoculum of 100 predators. The fit takes "
        "their rise for demographic noise, which ends most simulated runs from that start.\n"
        "- **[Blasius](blasius.md)**: in C6 and C7 the rotifers cycle while the algal counts "
        "barely do. That page has equations for them.",
        picture(lvfit.plot.fit(fits["Veilleux"]), "veilleux", "The fit of Veilleux's culture"),
    )


def isle_royale(folder: Path) -> None:
    lines = (folder / "isle_royale_2019.csv").read_text(encoding="utf-8-sig").splitlines()
    years = [line.partition(",")[0] for line in lines]
    marks = ["parvo" if y == "year" else y and str(int(int(y) in PARVOVIRUS)) for y in years]
    effects = {"m": "parvo", "r": "NAO DJFM"}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "isle.csv")
        file.write_text("\n".join(map(",".join, zip(lines, marks, strict=True))), encoding="utf-8")
        rates = {"kill_rate": "kill rate", "kill_rate_per": "month"}
        fits = {
            "Counts alone": lvfit.fit("rosenzweig-macarthur", file),
            "With both effects": lvfit.fit("rosenzweig-macarthur", file, effect=effects),
            "With kill rates too": lvfit.fit("rosenzweig-macarthur", file, effect=effects, **rates),
        }
    rows = [
        [name, f"{fit.aicc:,.1f}" * (not fit.options.kill_rate)]
        + [fit.parameters.get(effect, "") for effect in ("m:parvo", "r:NAO DJFM")]
        + [brief(fit.stability().period), brief(fit.stability().growth), verdict(fit)]
        for name, fit in fits.items()
    ]
    header = ["Fit", "AICc", "log m in those years", "log r per unit of NAO"]
    driven, future = fits["With both effects"], np.arange(2020, 2040)
    risks = [
        [harvest, *(f"{float(found[f'{n}_extinct'][-1]):.0%}" for n in ("prey", "predator"))]
        for harvest in (0, 50, 100)
        for found in [
            driven.forecast(
                future,
                covariates={"parvo": 0, "NAO DJFM": 0},
                removed={"prey": harvest},
                draws=2000,
            )
        ]
    ]
    page(
        "isle-royale",
        "Isle Royale",
        "Wolves and moose from 1959 to 2019, by Vucetich and Peterson's Wolves and Moose of Isle "
        f"Royale project. The script adds a column `parvo`, which is 1 from {PARVOVIRUS[0]} to "
        f"{PARVOVIRUS[-1]}. Those years are our choice.",
        '```sh\nlvfit fit isle.csv --effect m=parvo --effect "r=NAO DJFM" --plot isle.png\n```',
        table([*header, "Period of small swings", "Growth of swings", "Threshold"], rows),
        "The kill rates are for winter months, and are taken to hold all year. The wolves "
        "that were brought in for 2019 are not given as a release.",
        picture(lvfit.plot.fit(driven), "isle-royale", "The fit with both effects"),
        "The fit with both effects gives these risks of extinction by 2039, without the disease "
        "and with an NAO of 0.",
        table(["Moose taken each year", "Moose", "Wolves"], risks),
    )


def _period(times: np.ndarray, counts: np.ndarray) -> float:
    """The peak of the Lomb-Scargle periodogram of the roots of the counts, from 3 to 40 days."""
    seen, periods = np.isfinite(counts), np.geomspace(3, 40, 600)
    values = np.sqrt(counts[seen]) - np.sqrt(counts[seen]).mean()
    return float(periods[signal.lombscargle(times[seen], values, 2 * np.pi / periods).argmax()])


def _unforced(fit: lvfit.Fit, copies: int = 20) -> str:
    """The rotifers' period and each column's log sd, in the cultures and in simulated copies."""
    cultures, days, rows = fit.series.sizes["run"], np.arange(230.0), []
    made = fit.simulate(days, copies * cultures)

    def statistics(run: Any) -> list[float]:
        sds = [np.nanstd(np.log(run[name].values.clip(0.1))) for name in UNITS]
        return [_period(run["time"].values, run["predator"].values), *sds]

    for index, name in enumerate(("C1", "C6", "C7")):
        seen = statistics(fit.series.isel(run=index))
        runs = [statistics(made.isel(run=index + cultures * copy)) for copy in range(copies)]
        pairs = zip(seen, *np.quantile(runs, [0.5, 0.1, 0.9], axis=0), strict=True)
        rows.append([name, *("{:.2g}; {:.2g} ({:.2g} to {:.2g})".format(*one) for one in pairs)])
    return table(["", "Period of rotifers", "Log sd of algae", "Of rotifers", "Of eggs"], rows)


def _forced(fit: lvfit.Fit, file: Path) -> tuple[str, str]:
    """A figure and a table of the prediction of C8."""
    forced = lvfit.read(file, species={"eggs": "eggs (per ml)"}).isel(run=0)
    days, medium = forced["time"].values, forced["external_medium_mu_mol_n_l"].values
    algae, rotifers, eggs = (float(forced[name][0]) for name in UNITS)
    start = [medium[0], 0.1, algae - 0.1, eggs, rotifers / 3, 2 * rotifers / 3]
    made = fit.simulate(days, 100, start=start, covariates={"medium": medium})
    figure, rows = Figure((10, 6.5), layout="constrained"), []
    for ax, (name, label) in zip(figure.subplots(3, sharex=True), UNITS.items(), strict=True):
        seen, runs = forced[name].values, made[name].values
        low, middle, high = np.quantile(runs, [0.025, 0.5, 0.975], axis=0)
        mean = runs.mean(axis=0)
        ax.fill_between(days, low, high, alpha=0.2, lw=0, label="95% of predicted runs")
        ax.plot(days, middle, label="their median")
        ax.plot(days, seen, "k.-", ms=4, lw=0.4, label="C8")
        ax.set(xlim=(0, days[-1]), ylim=(0, high.max()), ylabel=label)
        ax.set_yscale("function", functions=(np.sqrt, np.square))
        ax.set_yticks([tick for tick in (0, 1, 5, 20, 50, 100) if tick < high.max()])
        periods = [f"{_period(days, one):.1f}" for one in (seen, mean)]
        numbers = (seen.mean(), mean.mean(), np.corrcoef(seen, mean)[0, 1])
        inside = ((low <= seen) & (seen <= high)).mean()
        rows.append([label, *periods, *(f"{one:.2f}" for one in numbers), f"{inside:.0%}"])
    ax.set_xlabel("Day")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    header = ["", "Period", "Predicted", "Mean", "Predicted", "Correlation", "In the band"]
    about = "The forced chemostat, predicted from the others"
    return picture(figure, "blasius", about), table(header, rows)


def blasius(folder: Path) -> None:
    equations = runpy.run_path(str(GALLERY.parents[1] / "examples" / "rotifers.py"))["Rotifers"]
    files, began = [folder / f"blasius_C{number}.csv" for number in (1, 6, 7)], time.process_time()
    fit = lvfit.fit(equations, files, fix=CHEMOSTAT, assume_form=True, intervals=False)
    blasius_page(fit, folder, time.process_time() - began)


def blasius_page(fit: lvfit.Fit, folder: Path, seconds: float) -> None:
    period = next(check for check in fit.checks if check["kind"] == "period")
    swings = {
        medium: next(rate for rate in fit.model.at(medium=medium).eigenvalues() if rate.imag > 0)
        for medium in (80, 160)
    }
    page(
        "blasius",
        "The Blasius chemostats",
        "Algae, rotifers and their eggs, from Blasius et al. (2020), Nature 577:226. C1 had a "
        "medium of 80, and C6 and C7 of 160. In those two the algal counts shift tenfold for "
        "months, while the rotifers cycle as before, so "
        "[the default equations fail](real-data.md). Those of "
        "[`examples/rotifers.py`](../../examples/rotifers.py) count the algae with a background "
        "that is not eaten. They have nitrogen, eggs, juveniles and adults, and a response with "
        "a Hill exponent and interference. They were chosen by likelihood on these three cultures.",
        f"```python\nknown = {json.dumps(CHEMOSTAT)}\n"
        "fit = lvfit.fit(Rotifers, files, fix=known, assume_form=True, intervals=False)\n```",
        f"The fit takes {seconds / 60:.0f} CPU minutes. Eggs hatch "
        f"in {fit.values['hatching']:.1f} days, and juveniles mature in "
        f"{fit.values['maturing']:.1f}.",
        f"Its runs cycle in {period['simulated']['estimate']:.1f} days and the cultures in "
        f"{period['observed']:.1f}, by the check of the period. But:",
        f"> {summary(fit.checks)}",
        "So it gets no threshold and no regime, and the values below have no intervals. It also "
        "takes nearly all of the first algae for background.",
        table(
            ["Medium", "Growth of swings per day", "Period of small swings"],
            [[m, f"{s.real:.2f}", f"{2 * np.pi / s.imag:.1f}"] for m, s in swings.items()],
        ),
        "Each cell below has the culture's value; then the median of 20 simulated runs of 230 "
        "days, with their central 80%. Periods are in days, from Lomb–Scargle periodograms.",
        _unforced(fit),
        "## The forced culture",
        "In C8 the medium switches between 160 and 0 every four days. It had no part in the fit or "
        "in the choice of equations. The prediction is 100 runs from its first counts and that "
        "schedule. Its period and correlation are those of their mean. The schedule alone sets "
        "that period, so the means and the timing are the test. The axes are square roots.",
        *_forced(fit, folder / "blasius_C8.csv"),
    )


def becks(folder: Path) -> None:
    columns = {"prey": "prey1_abundance", "species": {"prey2": "prey2_abundance"}}
    series = lvfit.read(folder / "becks_2005.csv", keep=["dilution"], **columns)
    effects = dict.fromkeys(("r", "r2", "m"), "log(dilution)")
    options = {"effect": effects, "vary": "dilution", "intervals": False}
    fits = [lvfit.fit(lvfit.TwoPrey, series, seed=seed, **options) for seed in range(3)]
    fit = max(fits, key=lambda one: one.log_likelihood)
    reached = ", ".join(f"{one.log_likelihood:,.1f}" for one in fits)
    later = series["predator"].where(series["time"] > 10)
    swings = (later.std("time") / later.mean("time")).groupby("dilution")
    rows = [
        [rate, len(runs), ", ".join(f"{v:.2f}" for v in np.sort(runs))] for rate, runs in swings
    ]
    figure = Figure((10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    lvfit.plot.series(fit, ax=left)
    lvfit.plot.treatments(fit, ax=right)
    page(
        "becks",
        "Becks's three species",
        "A ciliate and two bacteria in nine chemostats, from Becks et al. (2005), Nature 435:1226.",
        "```sh\nlvfit fit becks_2005.csv --model two-prey --prey prey1_abundance "
        "--vary dilution \\\n"
        + "  "
        + " ".join(f'--effect "{name}={column}"' for name, column in effects.items())
        + "\n```",
        table(["Dilution", "Runs", "The predator's sd over its mean, after day 10"], rows),
        "The observed swings stop between the dilutions 0.5 and 0.75. The likelihood has many "
        f"optima: with `--seed` 0, 1 and 2 its log reaches {reached}. The best fit's threshold:",
        f"> {verdict(fit)}",
        picture(figure, "becks", "The first run, and the swings at each dilution"),
    )


CASES = {"real-data": real_data, "blasius": blasius, "isle-royale": isle_royale, "becks": becks}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    options = parser.parse_args()
    for case in options.cases or CASES:
        CASES[case](options.folder)
