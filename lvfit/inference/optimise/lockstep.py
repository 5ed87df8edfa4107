"""Runs many optimisations side by side, so that a GPU evaluates their points in one batch."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lvfit.core.machine import in_threads
from lvfit.inference.optimise.objective import Objective
from lvfit.inference.optimise.terms import Settings, Term

Item = TypeVar("Item")
Result = TypeVar("Result")
WIDTH = 64  # Optimisations at a time on a device that takes wide batches.


class Pool:
    """Holds each request until every running optimisation has made one."""

    def __init__(self, device: Any) -> None:
        self._device, self._lock, self._running = device, threading.Lock(), 0
        self._waiting: list[tuple[Any, Term, np.ndarray, Settings, Future[np.ndarray]]] = []

    def count(self, change: int) -> None:
        with self._lock:
            self._running += change
            self._serve()

    def call(
        self, how: Callable[..., np.ndarray], term: Term, values: np.ndarray, settings: Settings
    ) -> np.ndarray:
        answer: Future[np.ndarray] = Future()
        with self._lock:
            self._waiting.append((how, term, values, settings, answer))
            self._serve()
        return answer.result()

    def _serve(self) -> None:
        if len(self._waiting) < self._running:
            return
        alike: dict[Any, list[Any]] = {}
        for request in self._waiting:
            alike.setdefault((request[0], id(request[1].columns), *request[3].items()), []).append(
                request
            )
        self._waiting = []
        for requests in alike.values():
            hows, terms, values, settings, answers = zip(*requests, strict=True)
            try:
                rows = hows[0](terms[0], np.concatenate(values), settings[0], self._device, True)
            except Exception as error:  # Each waiting thread raises it in turn.
                for answer in answers:
                    answer.set_exception(error)
                continue
            parts = np.split(rows, np.cumsum([len(some) for some in values])[:-1])
            for answer, part in zip(answers, parts, strict=True):
                answer.set_result(part)


def width_for(objective: Objective) -> int:
    return 1 if objective.device.platform == "cpu" else WIDTH


def side_by_side(
    work: Callable[[Objective, Item], Result],
    objective: Objective,
    items: Iterable[Item],
    width: int | None = None,
) -> list[Result]:
    """`work(objective, item)` for each item. A CPU takes them one at a time, which is faster."""
    width = width or width_for(objective)
    if width == 1:
        return [work(objective, item) for item in items]
    pool = Pool(objective.device)

    def pooled(item: Item) -> Result:
        pool.count(+1)
        try:
            return work(replace(objective, pool=pool), item)
        finally:
            pool.count(-1)

    return in_threads(pooled, items, width)
