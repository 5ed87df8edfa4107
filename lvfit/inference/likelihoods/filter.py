"""The `filter` likelihood: a Kalman filter on the linear noise approximation, in log counts.

It assumes that between observations the populations follow the equations with demographic and
environmental noise, and that each observation has an independent error.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from lvfit.inference.data import Data
from lvfit.inference.likelihoods import kalman, observations
from lvfit.inference.likelihoods.method import Method, Parts
from lvfit.inference.likelihoods.noise import COUNT_NOISES, LOG_2PI
from lvfit.inference.likelihoods.tallies import tallied_changes
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.optimise.search import StartCounts, race
from lvfit.inference.optimise.terms import Term
from lvfit.inference.optimise.unknowns import Unknown
from lvfit.numerics.minimise import Minimum

ROWS_A_TERM = 4096
SEARCH_ROWS = 600
# A search's work grows as its rows times the cube of the states. Beyond this, its starts race.
MOST_WORK = 30_000
RACE_ROWS = 200
# The sd of the first log of a state that is seen only in derived columns. At 0, its fitted start
# could match the first counts exactly, which would favour too small an error.
SUMMED_SPREAD = 0.5
MOST_SPREAD = 2.0  # The filter's expansion fails beyond this, and a search would exploit that.


def _first_counts_density(data: Data) -> float:
    """A run's first counts have no prediction, so they get the density of the counts at large."""
    total, firsts = 0.0, np.array([run.counts[0] for run in data.runs])
    for values, first in zip(data.counts.T, firsts.T[: len(data.states)], strict=False):
        if (first > 0).any():
            logs, first = np.log(values[values > 0]), np.log(first[first > 0])
            sd = max(logs.std(), 0.1)
            total -= ((((first - logs.mean()) / sd) ** 2 + LOG_2PI) / 2 + np.log(sd) + first).sum()
    return total


def _summed_spread(data: Data, state: int) -> float:
    """Wider where the runs' first counts of the sum differ. They cannot tell its parts' spreads."""
    counts = (run.counts[:, data.proxies[state]] for run in data.runs)
    firsts = np.concatenate([values[values > 0][:1] for values in counts])
    return float(np.hypot(SUMMED_SPREAD, np.log(firsts).std() if len(firsts) else 0))


def _groups_of_runs(data: Data) -> list[list[int]]:
    """At least two where there is enough work, so that two cores can share it."""
    groups: list[list[int]] = [[]]
    size = min(ROWS_A_TERM, max(200, len(data.counts) // 2 + max(map(len, data.runs)) // 2))
    room = size
    for index, run in enumerate(data.runs):
        if len(run) > room and groups[-1]:
            groups, room = [*groups, []], size
        groups[-1].append(index)
        room -= len(run)
    return groups


class Filter(Method):
    name = "filter"
    preference = 1
    noises = ("lognormal", *COUNT_NOISES)
    takes_kills = True
    most_shift = 0.2  # Over all unknowns together. The filter is itself an approximation.

    def default_noise(self) -> str:
        """Whole numbers that return from zero are samples, and need a distribution for counts."""
        counts = self.data.counts[np.isfinite(self.data.counts)]
        returns = any(
            ((run.counts == 0) & np.maximum.accumulate(run.counts[::-1] > 0)[::-1]).any()
            for run in self.data.runs
        )
        return "negative-binomial" if returns and (counts % 1 == 0).all() else "lognormal"

    def _environmental(self, source: str) -> Unknown:
        """Noise that no count sees may add no more than `MOST_SPREAD` in a radian of the cycle."""
        data = self.data
        unit = np.sqrt(data.frequency)
        states = map(data.states.index, self.equations.noise_sources()[source])
        most = np.inf if any(data.is_informed[state] for state in states) else MOST_SPREAD * unit
        return Unknown(f"environmental_{source}", "deviation", 0.1 * unit, bounds=(-np.inf, most))

    def parts(self, guess: Mapping[str, float]) -> Parts:
        data, options = self.data, self.options
        sigmas, unknowns, unused = observations.sigmas(data, options)
        holders = kalman.role_holders(self.equations)
        moved_at_random = set(chain(*tallied_changes(self.equations).values()))
        for index, state in enumerate(data.states):
            level = guess[f"level_{state}"]
            unknowns.append(Unknown(f"demographic_{state}", "nonnegative", 0.005 * level))
            if state in holders["environmental"]:
                unknowns.append(self._environmental(state))
            unknowns += [
                Unknown(f"start_{state}", "positive", level),
                Unknown(f"spread_{state}", "deviation", 0.2, bounds=(-np.inf, MOST_SPREAD)),
            ]
            unstarted = sum(not run.counts[0, index] > 0 for run in data.runs)
            unused |= {f"start_{state}": 1.0} if unstarted < 1 else {}
            unused |= {f"spread_{state}": 0.0} if unstarted < 2 else {}
            if data.is_informed[index] and not data.observed[index]:
                unused[f"spread_{state}"] = _summed_spread(data, index)
            # Without counts there is no scale on which to tell the two kinds of noise apart.
            has_both = data.is_informed[index] and state in moved_at_random
            unused |= {} if has_both else {f"demographic_{state}": 0.0}
        unknowns += [
            self._environmental(n) for n in holders["environmental"] if n not in data.states
        ]
        by_role = {role: [f"{role}_{name}" for name in names] for role, names in holders.items()}
        names = [name for group in (by_role | {"sigma": sigmas}).values() for name in group]
        values = data.observations
        if options.kills:
            names.append(kalman.KILL_NOISE)
            level = guess[f"level_{self.equations.species[0]}"]
            unknowns.append(Unknown(kalman.KILL_NOISE, "nonnegative", 0.005 * level))
            values += sum(int(np.isfinite(run.tallies["kills"][1:]).sum()) for run in data.runs)

        form = observations.form_of(self.equations, data, options.noise, options.kills)
        rates = observations.KillRates.of(self.equations, data)
        form = form._replace(kill_rate=rates.noise)
        names += [unknown.name for unknown in rates.unknowns]
        settings = {"limits": data.detection_limits, **rates.settings}
        terms = [
            Term(
                kalman.pointwise,
                form,
                (*self.equations.flat_names, *names),
                observations.columns_of([data.runs[run] for run in group], data, options.kills),
                np.concatenate([data.clusters[run] for run in group]),
                settings,
                # All groups and samples of the data share the compiled code.
                least_length=min(ROWS_A_TERM, data.source_rows or len(data.counts)),
            )
            for group in _groups_of_runs(data)
        ]
        if not data.continues:
            terms[0] = replace(terms[0], constant=_first_counts_density(data))
        return Parts(terms, [*unknowns, *rates.unknowns], unused, values + rates.observations)

    def noise_guesses(self) -> list[dict[str, float]]:
        """The second start puts every change in the counts down to the environment."""
        data, found = self.data, {}
        runs = data.head(SEARCH_ROWS).runs
        for source, states in self.equations.noise_sources().items():
            index = data.proxies[data.states.index(states[-1])]
            seen = [run[run.counts[:, index] > 0] for run in runs]
            changes = [
                np.diff(np.log(run.counts[:, index])) / np.diff(run.time) ** 0.5 for run in seen
            ]
            if sum(map(len, changes)) > 1:
                found[f"environmental_{source}"] = float(np.concatenate(changes).std())
                found |= {f"demographic_{state}": 0.0 for state in states}
        return [{}, found]

    @property
    def _is_costly(self) -> bool:
        rows, states = min(len(self.data.counts), SEARCH_ROWS), len(self.data.states)
        return rows * states**3 > MOST_WORK and not all(self.data.observed[:states])

    def search(
        self, objective: Objective, starts: Iterator[np.ndarray]
    ) -> tuple[Minimum, StartCounts]:
        return race(objective, starts) if self._is_costly else super().search(objective, starts)

    def data_for_search(self) -> Data:
        data, rows = self.data, RACE_ROWS if self._is_costly else SEARCH_ROWS
        if len(data.counts) <= 1.5 * rows:
            return data
        is_sparse = np.isnan(data.counts[:, list(data.observed)]).mean() > 0.2
        every = int(np.nan_to_num(data.period / 25 / data.spacing))
        if self.options.kill_rate:  # A sample might hold none.
            return data
        keeps_all = every <= 1 or is_sparse or self.options.kills
        return (data if keeps_all else data.thinned(every)).head(rows)


METHOD = Filter
