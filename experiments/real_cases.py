"""Three real data sets with drivers. Writes a page and figures for each into docs/gallery/.

Run: python experiments/real_cases.py DATA_FOLDER [isle-royale|blasius|becks]...
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from claims import GALLERY
from matplotlib.figure import Figure
from scipy import signal

import lvfit

PARVOVIRUS = range(1980, 1997)
UNITS = ("Algae (million cells/ml)", "Rotifers (per ml)")
DILUTION = 0.55  # A day, as Blasius et al. report.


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
        + [verdict(fit)]
        for name, fit in fits.items()
    ]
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
        table(["Fit", "AICc", "log m in those years", "log r per unit of NAO", "Threshold"], rows),
        "The kill rates are for winter months, and are taken to hold all year. The wolves "
        "that were brought in for 2019 are not given as a release.",
        picture(lvfit.plot.fit(driven), "isle-royale", "The fit with both effects"),
        "The fit with both effects gives these risks of extinction by 2039, without the disease "
        "and with an NAO of 0.",
        table(["Moose taken each year", "Moose", "Wolves"], risks),
    )


def _period(time: np.ndarray, counts: np.ndarray) -> float:
    """The peak of the Lomb-Scargle periodogram of the roots of the counts, from 3 to 40 days."""
    seen, periods = np.isfinite(counts), np.geomspace(3, 40, 1500)
    values = np.sqrt(counts[seen]) - np.sqrt(counts[seen]).mean()
    return float(periods[signal.lombscargle(time[seen], values, 2 * np.pi / periods).argmax()])


def blasius(folder: Path) -> None:
    files = [folder / f"blasius_C{number}.csv" for number in (1, 6, 7)]
    forced = lvfit.read(folder / "blasius_C8.csv").isel(run=0)
    time, medium = forced["time"].values, forced["external_medium_mu_mol_n_l"].values
    fit = lvfit.fit(
        "chemostat", files, fix={"dilution": DILUTION}, assume_form=True, intervals=False
    )
    start = [float(forced["prey"][0]), float(forced["predator"][0]), medium[0] / 2]
    made = fit.simulate(time, 200, start=start, covariates={"medium": medium})
    figure, rows = Figure((9, 5), layout="constrained"), []
    for ax, species, label in zip(figure.subplots(2), fit.data.species, UNITS, strict=True):
        seen, runs = forced[species].values, made[species].values
        (low, middle, high), mean = (
            np.quantile(runs, [0.025, 0.5, 0.975], axis=0),
            runs.mean(axis=0),
        )
        ax.fill_between(time, low, high, alpha=0.2, lw=0, label="95% of predicted runs")
        ax.plot(time, middle, label="their median")
        ax.plot(time, seen, "k.", ms=4, label="C8")
        ax.set(xlim=(0, 100), xlabel="Day", ylabel=label)
        periods = [f"{_period(time, one):.1f}" for one in (seen, mean)]
        numbers = [
            f"{one:.2f}" for one in (seen.mean(), mean.mean(), np.corrcoef(seen, mean)[0, 1])
        ]
        rows.append([label, *periods, *numbers, f"{((low <= seen) & (seen <= high)).mean():.0%}"])
    ax.legend(frameon=False, ncols=3)
    page(
        "blasius",
        "The Blasius chemostats",
        "Algae and rotifers, from Blasius et al. (2020), Nature 577:226. C1 had a medium of 80, "
        "and C6 and C7 of 160. They are fitted jointly, with the nutrient hidden.",
        "```sh\nlvfit fit blasius_C[167].csv --model chemostat --fix dilution=0.55 "
        "--assume-form\n```",
        "The threshold in the medium:",
        f"> {verdict(fit)}",
        "In C8 the medium switches between 160 and 0. The fit predicts it from its first counts "
        "and that schedule, with 200 runs. The predicted period and correlation are those of "
        "their mean.",
        picture(figure, "blasius", "The forced chemostat, predicted from the others"),
        table(["", "Period", "Predicted", "Mean", "Predicted", "Correlation", "In the band"], rows),
    )


def becks(folder: Path) -> None:
    columns = {"prey": "prey1_abundance", "species": {"prey2": "prey2_abundance"}}
    series = lvfit.read(folder / "becks_2005.csv", keep=["dilution"], **columns)
    effects = dict.fromkeys(("r", "r2", "m"), "log(dilution)")
    fit = lvfit.fit(lvfit.TwoPrey, series, effect=effects, vary="dilution", intervals=False)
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
        "The observed swings stop between the dilutions 0.5 and 0.75. The fit's threshold:",
        f"> {verdict(fit)}",
        picture(figure, "becks", "The first run, and the swings at each dilution"),
    )


CASES = {"isle-royale": isle_royale, "blasius": blasius, "becks": becks}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    options = parser.parse_args()
    for case in options.cases or CASES:
        CASES[case](options.folder)
