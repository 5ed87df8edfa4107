"""A grid of ensembles that survives any interruption: the same call resumes it."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from lvfit.agents.hardware import hardware
from lvfit.agents.model import AgentModel
from lvfit.agents.simulate import MOST_RUNS, MOST_STEPS, as_model
from lvfit.core.errors import ComputationError, InputError, choose, valid_seed, whole
from lvfit.core.files import PathLike, output_folder
from lvfit.core.machine import require_memory
from lvfit.core.progress import progress, say
from lvfit.core.text import counted
from lvfit.equations.models import as_equations
from lvfit.series.pieces import Piece, named, read_sweep
from lvfit.workflows.fingerprint import fingerprint
from lvfit.workflows.sweep_folder import claim, tidy
from lvfit.workflows.sweep_job import Job

STORES = ("series", "summary", "fit")
MOST_PIECES = 1_000_000
ROWS_A_PIECE = {"loop": 2**17, "array": 2**22}  # Recorded rows; a GPU wants many runs at once.
MOST_RUNS_A_PIECE = {"loop": 64, "array": 4096}


@dataclass(frozen=True)
class Sweep:
    """Where a finished sweep lies. It is not loaded until `open`, since it may be large."""

    folder: Path
    cells: int
    runs: int
    computed: int
    reused: int
    repaired: list[str]

    def open(self, **where: Any) -> xr.Dataset:
        """One Dataset, with a dimension for each varied parameter that `where` leaves open."""
        return read_sweep(self.folder, where)

    def to_dict(self) -> dict[str, Any]:
        return {"status": "complete", **vars(self), "folder": str(self.folder)}

    def __str__(self) -> str:
        return (
            f"{counted(self.cells, 'cell')} of {counted(self.runs, 'run')} in {self.folder}: "
            f"computed {counted(self.computed, 'piece')}, kept {self.reused:,}"
        )


def _grid(model: AgentModel, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not vary:
        raise InputError("a sweep needs at least one parameter to vary, in `vary=`")
    axes = {}
    for name, values in vary.items():
        declared = model.declared[choose(f"parameter of {model.name}", name, model.declared)]
        axes[name] = [declared.checked(name, value) for value in np.ravel(np.array(values, object))]
        if not axes[name] or len(set(axes[name])) < len(axes[name]):
            raise InputError(f"give {name} at least one value, and none twice")
    whole(
        "the number of cells",
        np.prod([float(len(values)) for values in axes.values()]),
        1,
        MOST_PIECES,
    )
    for values in product(*axes.values()):
        model.replace(**dict(zip(axes, values, strict=True)))
    return axes


def sweep(
    model: AgentModel | type[AgentModel],
    vary: Mapping[str, Any],
    out: PathLike,
    *,
    runs: int = 32,
    steps: int | None = None,
    seed: int = 0,
    every: int = 1,
    store: str = "series",
    equations: Any = "rosenzweig-macarthur",
    scheduler: Any = None,
    device: str = "auto",
    workers: int | None = None,
) -> Sweep:
    """Run every combination of the values in `vary`, and write each finished piece under `out`.

    `store` keeps the "series", a "summary" of each run, or that and a "fit" of `equations` for
    each cell. The same call resumes, and one with more `runs` extends. Each cell uses the same
    seed and run numbers. `scheduler` is a Dask scheduler's address, or a client.
    """
    model, folder, equations = as_model(model), output_folder(out), as_equations(equations)
    axes, runs = _grid(model, vary), whole("runs", runs, 1, MOST_RUNS)
    steps = whole("steps", model.study_steps if steps is None else steps, 1, MOST_STEPS)
    rows = steps // whole("every", every, 1, MOST_STEPS) + 2
    workers = None if workers is None else whole("workers", workers, 1, 4096)
    # A cluster's workers may have GPUs that this machine lacks.
    form = (
        hardware(device).form
        if scheduler is None
        else "array"
        if choose("device", device, ("auto", "cpu", "gpu")) == "gpu"
        else "loop"
    )
    given = {name: value for name, value in model.given.items() if name not in axes}
    derived = [
        name for name, own in model.declared.items() if callable(own.default) and name not in given
    ]
    settings: dict[str, Any] = {
        "model": fingerprint(type(model)),
        "parameters": {
            name: value for name, value in model.parameters.items() if name not in (*axes, *derived)
        },
        "vary": axes,
        "steps": steps,
        "seed": valid_seed(seed),
        "every": int(every),
        "store": choose("store", store, STORES),
        "equations": fingerprint(equations) if store == "fit" else None,
        "form": form,
        "runs_a_piece": int(
            np.clip(ROWS_A_PIECE[form] // rows // 8 * 8, 8, MOST_RUNS_A_PIECE[form])
        ),
    }
    at_once = runs if store == "fit" else min(runs, settings["runs_a_piece"])
    require_memory(
        8 * 14 * 3 * rows * at_once, "one piece of this sweep", "record fewer steps with `every`"
    )
    cells = int(np.prod([len(values) for values in axes.values()]))
    whole("the number of pieces", cells * -(-runs // at_once), 1, MOST_PIECES)
    job = Job(
        type(model),
        given,
        settings,
        equations,
        device if scheduler is None or form == "array" else "cpu",
        workers,
    )

    with _workers(scheduler) as compute:
        kept = claim(folder, settings, runs)
        faults = [(piece, fault) for piece in kept.pieces() if (fault := kept.fault(piece))]
        total, damaged = (
            cells * -(-runs // at_once),
            [piece.name for piece, fault in faults if fault == "damaged"],
        )
        if 0 < len(faults) < total or damaged:
            say(f"Resuming: {named(faults)}.")
        computed = 0
        with progress(f"sweeping {model.name}", len(faults)) as advance:
            # Another process on the same folder may finish a piece in the meantime.
            wanted = (piece for piece, _ in faults if kept.fault(piece))
            for piece, dataset in compute(job, wanted):
                try:
                    kept.write(piece, dataset)
                except OSError as error:
                    raise ComputationError(
                        f"cannot write {kept.path(piece)}: {error.strerror}; finished pieces are "
                        "safe, and the same command resumes"
                    ) from None
                computed += 1
                advance(1)
    tidy(kept)
    return Sweep(folder, cells, runs, computed, total - computed, damaged)


def _here(job: Job, pieces: Iterator[Piece]) -> Iterator[tuple[Piece, xr.Dataset]]:
    for piece in pieces:
        yield piece, job(piece)


def _workers(scheduler: Any) -> Any:
    if scheduler is None:
        return nullcontext(_here)
    from lvfit.workflows.cluster import connected

    return connected(scheduler)
