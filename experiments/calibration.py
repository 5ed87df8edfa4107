"""Bias, width and coverage of the threshold's interval on `well-mixed`, whose truth is known.

Run: python experiments/calibration.py [--repeats 200] [--out results]. It takes about an hour of
one core. Each design is saved as it finishes, so the same command resumes.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import Any

import lvfit

SEED = 20270101
TRAJECTORY_SHARE = {1: 10, 10: 25}  # By runs. These fits are slow, so they get fewer repeats.
THRESHOLD = lvfit.mean_field(lvfit.WellMixed()).hopf().estimate
DATA = {
    "events, daily tallies": {},
    "filter, monthly counts": {"every": 30},
    "filter, 10% error": {"every": 30, "error": 0.1},
    # Unchecked, as other tools report it. By default lvfit calls most of these unsupported.
    "trajectory, monthly counts": {"every": 30, "method": "trajectory", "check": False},
    "trajectory, 10% error": {"every": 30, "error": 0.1, "method": "trajectory", "check": False},
}


def measured(number: int, data: str, runs: int, share: float, repeats: int) -> dict[str, Any]:
    model = lvfit.WellMixed(K=share * THRESHOLD)
    repeats = max(1, repeats // TRAJECTORY_SHARE[runs]) if "trajectory" in data else repeats
    return lvfit.calibrate(model, repeats, SEED + number, runs=runs, **DATA[data]).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    folder = options.out / f"calibration-{options.repeats}"
    folder.mkdir(parents=True, exist_ok=True)
    print("| Method and data | Run-years | K / Kc | Repeats | Found | Bias | Width | Coverage |")
    print("|---|---|---|---|---|---|---|---|")
    for number, (data, runs, share) in enumerate(product(DATA, (1, 10), (0.6, 1.3))):
        file = folder / f"design-{number}.json"
        if not file.exists():
            file.write_text(json.dumps(measured(number, data, runs, share, options.repeats)))
        saved = json.loads(file.read_text())
        shares = [
            saved["statuses"].get("found", 0) / saved["repeats"],
            saved["bias"],
            saved["width"],
            saved["coverage"],
        ]
        cells = " | ".join("" if value is None else f"{value:.1%}" for value in shares)
        print(f"| {data} | {20 * runs} | {share} | {saved['repeats']} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
