"""Runs a kernel's text as C++, so that it can be tested without a GPU."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lvfit.agents.compiler.program import Program, Tuning
from lvfit.agents.compiler.target import Launch, Unavailable

# No fused multiply-add, as on the GPU.
FLAGS = ("-std=c++17", "-O1", "-ffp-contract=off", "-w", "-pthread", "-shared", "-fPIC")


@dataclass(frozen=True)
class CppTarget:
    """With `threads` above 1, so many real threads play each block, which is very slow.

    With one, `backwards` runs every unordered loop from its last slot to its first.
    """

    threads: int = 1
    backwards: bool = False
    shared_bytes: int = 2**15

    def tuning(self, width: int) -> Tuning:
        return Tuning(self.threads, self.shared_bytes)

    def build(self, program: Program) -> Launch:
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        flags = [*FLAGS, "-DBACKWARDS"] if self.backwards else FLAGS
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            library = Path(folder) / "kernel.so"
            command = [*compiler, *flags, "-x", "c++", "-", "-o", str(library)]
            try:
                done = subprocess.run(command, input=program.text, capture_output=True, text=True)
                if done.returncode:
                    raise Unavailable(f"{compiler[0]} refused the kernel: {done.stderr[:500]}")
                entry = ctypes.CDLL(str(library)).ensemble
            except OSError as error:
                raise Unavailable(
                    f"on a CPU the kernel form needs a C++ compiler, c++ or $CXX ({error})"
                ) from None

        def launch(runs: int, pointers: Sequence[np.ndarray]) -> None:
            entry(runs, *(ctypes.c_void_p(rows.ctypes.data) for rows in pointers))

        return launch

    def empty(self, runs: int, row_bytes: int) -> np.ndarray:
        """Not zeros, on which a faulty kernel could come to rely."""
        return np.full((runs, row_bytes), 0xFE, np.uint8)

    def upload(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def download(self, rows: np.ndarray) -> np.ndarray:
        return rows
