"""A process that makes runs of one simulator, as its parent asks on standard input."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from lvfit.agents.external import calling


def _columns(result: Any, steps: int) -> dict[str, np.ndarray] | str:
    """The columns of numbers, or what is wrong with the result."""
    if not (isinstance(result, Mapping) or hasattr(result, "columns")):
        return f"returned a {type(result).__name__}, not a dict of columns or a DataFrame"
    found = {}
    for name, values in result.items():
        try:
            column = np.asarray(values)
            column = column if column.dtype.kind in "iuf" else column.astype(float)
        except (TypeError, ValueError):
            continue  # Text or objects, which no series holds.
        if column.shape != (steps + 1,):
            return (
                f"returned {str(name)!r} with the shape {column.shape}, but {steps} steps need "
                f"{steps + 1} rows, the start included"
            )
        found[str(name)] = column
    return found


def _described(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    if last.filename == calling.__file__:
        return f"failed: {error}"
    return f"raised {type(error).__name__}: {error} (in {last.name}, line {last.lineno})"


def _exit_with(parent: int) -> None:
    """A run that hangs would never notice that its parent is gone."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the simulator prints must not pass for a reply, or for a result.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    folders, packed = pickle.load(requests)
    sys.path += [folder for folder in folders if folder not in sys.path]
    while requests.peek(1):
        steps, seed, values = pickle.load(requests)
        try:
            packed = pickle.loads(packed) if isinstance(packed, bytes) else packed
            began = time.perf_counter()
            reply = _columns(calling.run_once(packed[0], packed[1], steps, seed, values), steps)
            pickle.dump((reply, time.perf_counter() - began), replies)
        except (Exception, SystemExit) as error:
            pickle.dump((_described(error), 0.0), replies)
        replies.flush()


if __name__ == "__main__":
    main()
