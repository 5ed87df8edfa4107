"""Starting values from the data, so that the user gives none."""

from collections.abc import Iterator

import numpy as np

from lvfit.equations.model import Equations, Sketch
from lvfit.inference.data import Data
from lvfit.inference.matching import matched_starts
from lvfit.series.periods import evenly_spaced


def frequency(data: Data) -> float:
    """The angular frequency of the cycles, or of a slow swing if none shows."""
    span = max(run.time[-1] - run.time[0] for run in data.runs)
    return 2 * np.pi / (data.period if np.isfinite(data.period) else span)


def _regression(data: Data, means: np.ndarray) -> np.ndarray | None:
    """Growth per head on both counts over their means: a row for each species' growth."""
    counts, growth = [], []
    for run in data.head(50_000).runs:
        species = np.where(data.species(run) > 0, data.species(run), np.nan)
        spacings, logs = zip(
            *(evenly_spaced(run.time, np.log(own)) for own in species.T), strict=True
        )
        if not np.isfinite(spacings).all():
            continue
        window = int(np.clip(np.nan_to_num(data.period / 12 / spacings[0]), 1, len(logs[0]) - 1))
        even = np.stack(logs, axis=1)
        level = np.exp(even) / means
        area = np.cumsum(level, axis=0) - level / 2
        counts.append((area[window:] - area[:-window]) / window)
        growth.append((even[window:] - even[:-window]) / (window * spacings[0]))
    if sum(map(len, counts)) < 4:
        return None
    design = np.pad(np.concatenate(counts), ((0, 0), (0, 1)), constant_values=1)
    return np.linalg.lstsq(design, np.concatenate(growth))[0][:2].T


def sketches(data: Data, random: np.random.Generator) -> Iterator[Sketch]:
    """The best guesses first, then random variations on them without end."""
    prey, predator = (data.means[data.states.index(name)] for name in ("prey", "predator"))
    means = np.array(
        [5 * predator if np.isnan(prey) else prey, prey / 5 if np.isnan(predator) else predator]
    )
    slopes, pace = _regression(data, means), frequency(data)
    guesses = [Sketch(means[0], means[1], pace, pace, 0.1 * pace, 0.3)]
    if slopes is not None and slopes[0, 1] < 0 < slopes[1, 0]:
        fitted = Sketch(means[0], means[1], -slopes[0, 1], slopes[1, 0], -slopes[0, 0], 0.3)
        speed = pace / np.sqrt(fitted.predation * fitted.conversion)
        in_time = fitted._replace(
            predation=speed * fitted.predation, conversion=speed * fitted.conversion
        )
        guesses = [fitted, in_time, *guesses]
    yield from guesses
    while True:
        guess = guesses[random.integers(len(guesses))]
        speed, balance = np.exp(random.normal(0, (0.5, 0.7)))
        yield guess._replace(
            predation=guess.predation * speed * balance,
            conversion=guess.conversion * speed / balance,
            damping=pace * random.uniform(-0.2, 0.6),
            saturation=random.uniform(0.02, 0.75),
        )


def guesses(
    equations: type[Equations], data: Data, fixed: dict[str, float], seed: int
) -> Iterator[dict[str, float]]:
    """Parameter values without end, each with "level_<state>", the size of every state."""
    random = np.random.default_rng(seed)
    for sketch in sketches(data, random):
        values = equations.from_sketch(sketch)
        if values is None:
            yield from matched_starts(equations, data, fixed, frequency(data), random)
        else:
            levels = dict(zip(data.states, np.nan_to_num(data.means, nan=sketch.prey), strict=True))
            levels |= {"prey": sketch.prey, "predator": sketch.predator}
            yield values | {f"level_{state}": level for state, level in levels.items()}
