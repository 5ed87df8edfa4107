"""The columns of an ensemble, filled as its runs come in."""

import threading
from collections.abc import Sequence

import numpy as np

from lvfit.agents.stepping import Record
from lvfit.core.machine import returnable_zeros


class Recorder:
    """Collects records: states at the `recorded` steps, and tallies summed up to each."""

    def __init__(self, runs: int, recorded: np.ndarray, species: Sequence[str]) -> None:
        self._species = species
        self.recorded = recorded
        self.states: dict[str, np.ndarray] = {}
        self.tallies: dict[str, np.ndarray] = {}
        self.extinction = np.full(runs, np.nan)
        self._lock = threading.Lock()

    def _column(self, group: dict[str, np.ndarray], name: str, like: np.ndarray) -> np.ndarray:
        with self._lock:
            if name not in group:
                dtype = np.int64 if like.dtype.kind == "i" else np.float64
                group[name] = returnable_zeros((len(self.extinction), len(self.recorded)), dtype)
        return group[name]

    def add(self, rows: slice, done: int, record: Record) -> None:
        gone = np.any([record.states[name] == 0 for name in self._species], axis=0)
        steps = np.arange(done - gone.shape[1], done) + 1
        first_gone = np.where(gone.any(axis=1), steps[gone.argmax(axis=1)], np.nan)
        self.extinction[rows] = np.fmin(self.extinction[rows], first_gone)

        intervals = np.searchsorted(self.recorded, steps)
        closes = self.recorded[intervals] == steps
        first, opens = intervals[0], np.flatnonzero(np.diff(intervals, prepend=-1))
        every_step = closes.all()
        for name, values in record.states.items():
            kept = values if every_step else values[:, closes]
            self._column(self.states, name, values)[rows, first : first + kept.shape[1]] = kept
        for name, values in record.tallies.items():
            column = self._column(self.tallies, name, values)
            if len(self.recorded) == self.recorded[-1] + 1:  # Adding would touch each page twice.
                column[rows, first : first + len(opens)] = values
            else:
                sums = np.add.reduceat(values, opens, 1, column.dtype)
                column[rows, first : first + len(opens)] += sums
