"""Worker processes for a simulator. Each can be killed alone when its run hangs."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

PATIENCE = 60.0  # Seconds that any run is allowed.
MARGIN = 50  # Times the slowest pace so far, for a longer run.
IDLE_SECONDS = 30


class RunFailed(Exception):
    """Its text completes "the simulator ..."."""


class _Worker:
    def __init__(self, packed: bytes) -> None:
        root = str(Path(__file__).parents[3])
        code = (
            f"import sys; sys.path.append({root!r}); from {__package__}.worker import main; main()"
        )
        # Sets of strings must come in one order, and each process gets a core.
        settings = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=settings | dict(os.environ),
        )
        self._unsent: list[Any] = [([os.path.abspath(one) for one in sys.path], packed)]

    def ask(self, request: Any, limit: float) -> Any:
        assert self.process.stdin and self.process.stdout
        timer = threading.Timer(limit, self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            for message in (*self._unsent, request):
                pickle.dump(message, self.process.stdin)
            self._unsent = []
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            timer.join(0.1)
            self.close()
            if timer.is_alive():
                raise RunFailed(
                    f"ended its process with status {self.process.returncode}"
                ) from None
            raise RunFailed(
                f"had not finished after {limit:.3g} s, and was stopped as hung; if it is only "
                "slow, set its timeout to more seconds"
            ) from None
        finally:
            timer.cancel()

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError, ValueError):
            self.process.communicate()


class Pool:
    """Any thread may call `run`, which takes an idle worker or starts one."""

    def __init__(self, packed: bytes) -> None:
        self._packed, self._pace, self._lock = packed, 0.0, threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._retiring: threading.Timer | None = None
        self.is_checked = False
        atexit.register(self.close)

    def run(
        self, steps: int, seed: int, values: Mapping[str, Any], timeout: float | None
    ) -> dict[str, np.ndarray]:
        with self._lock:
            worker = self._idle.pop() if self._idle else _Worker(self._packed)
            self._all.add(worker)
        limit = timeout or max(PATIENCE, MARGIN * self._pace * (steps + 1))
        result, seconds = worker.ask((steps, seed, dict(values)), limit)
        with self._lock:
            self._pace = max(self._pace, seconds / (steps + 1))
            self._idle.append(worker)
        if isinstance(result, str):
            raise RunFailed(result)
        return result

    def retire_soon(self) -> None:
        """Idle workers hold memory, but the next piece of a sweep wants them."""
        if self._retiring:
            self._retiring.cancel()
        self._retiring = threading.Timer(IDLE_SECONDS, self._retire)
        self._retiring.daemon = True
        self._retiring.start()

    def _retire(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
            self._all -= set(idle)
        for worker in idle:
            worker.close()

    def close(self) -> None:
        """Stop every run that is under way too."""
        self._retire()
        for worker in list(self._all):
            worker.process.kill()
