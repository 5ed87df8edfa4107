"""What a device must offer to run generated kernels."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lvfit.agents.compiler.program import Program, Tuning
from lvfit.core.errors import ComputationError

Rows = Any  # Bytes on the device, with a row for each run.
Launch = Callable[[int, Sequence[Rows]], None]  # Takes the runs and the pointers, and waits.


class Unavailable(ComputationError):
    """The tools that build kernels are missing, or refused the text."""


class LaunchError(ComputationError):
    """The device failed, and may be of no further use to this process."""


class Target(Hashable, Protocol):
    def tuning(self, width: int) -> Tuning:
        """What suits this device, for about `width` threads a run."""

    def build(self, program: Program) -> Launch: ...

    def empty(self, runs: int, row_bytes: int) -> Rows: ...

    def upload(self, rows: np.ndarray) -> Rows: ...

    def download(self, rows: Rows) -> np.ndarray: ...


@dataclass(frozen=True)
class Executable:
    program: Program
    target: Target
    launch: Launch
    constants: Rows

    @staticmethod
    def build(program: Program, target: Target) -> "Executable":
        return Executable(program, target, target.build(program), target.upload(program.constants))

    def send(self, argument: int, tree: Any, runs: int = 1) -> Rows:
        return self.target.upload(self.program.arguments[argument].pack(tree, runs))

    def fetch(self, result: int, rows: Rows) -> Any:
        return self.program.results[result].unpack(self.target.download(rows))

    def __call__(self, runs: int, *arguments: Rows) -> list[Rows]:
        """The results stay on the device, where they can be another call's arguments."""
        workspace = self.target.empty(runs, max(self.program.workspace_bytes, 1))
        results = [self.target.empty(runs, layout.row_bytes) for layout in self.program.results]
        self.launch(runs, [workspace, self.constants, *arguments, *results])
        return results
