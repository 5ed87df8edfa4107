"""Bias, width and coverage of the threshold's interval from one short run of `well-mixed`.

Run: python experiments/calibration.py [--repeats 20] [--out results]. It takes about five minutes
of one core. Each design is saved as it finishes, so the same command resumes.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import Any

import lvfit

SEED = 20270101
THRESHOLD = lvfit.mean_field(lvfit.WellMixed()).hopf().estimate
COUNTS = {"every": 30, "error": 0.1}
DATA = {
    "events, daily tallies": {},
    "filter, monthly counts": COUNTS,
    # As other tools report it. By default lvfit calls most of these unsupported.
    "trajectory, monthly counts": COUNTS
    | {"method": "trajectory", "assume_form": True, "check": False},
}


def measured(number: int, data: str, share: float, repeats: int) -> dict[str, Any]:
    model = lvfit.WellMixed(K=share * THRESHOLD)
    return lvfit.calibrate(model, repeats, SEED + number, runs=1, **DATA[data]).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    folder = options.out / f"calibration-{options.repeats}"
    folder.mkdir(parents=True, exist_ok=True)
    print("| Method and data | K / Kc | Repeats | Found | Unsupported | Bias | Width | Coverage |")
    print("|---|---|---|---|---|---|---|---|")
    for number, (data, share) in enumerate(product(DATA, (0.6, 1.3))):
        file = folder / f"design-{number}.json"
        if not file.exists():
            file.write_text(json.dumps(measured(number, data, share, options.repeats)))
        saved = json.loads(file.read_text())
        shares = [
            saved["statuses"].get("found", 0) / saved["repeats"],
            saved["statuses"].get("unsupported", 0) / saved["repeats"],
            saved["bias"],
            saved["width"],
            saved["coverage"],
        ]
        cells = " | ".join("" if value is None else f"{value:.1%}" for value in shares)
        print(f"| {data} | {share} | {saved['repeats']} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
