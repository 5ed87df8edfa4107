"""Starting, joining and tidying a sweep's folder, safely between processes."""

import json
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lvfit.core.errors import InputError
from lvfit.series.pieces import MANIFEST, SWEEP_FORMAT_VERSION, Store

ABANDONED = 3600  # Seconds after which a scratch file is taken to have no writer.


def claim(folder: Path, settings: dict[str, Any], runs: int) -> Store:
    """Start the folder or join it. The manifest appears whole and once, even between processes."""
    if not (folder / MANIFEST).exists():
        foreign = [path.name for path in folder.glob("[!.]*")]
        if foreign and not (folder / MANIFEST).exists():
            raise InputError(
                f"{folder} already holds {foreign[0]} and is not a sweep; use another folder"
            )
        folder.mkdir(parents=True, exist_ok=True)
        scratch = folder / f".lvfit-{secrets.token_hex(8)}.partial"
        try:
            with scratch.open("w", encoding="utf-8") as file:
                json.dump(
                    {"format_version": SWEEP_FORMAT_VERSION, "runs": runs, "settings": settings},
                    file,
                    indent=2,
                )
                file.flush()
                os.fsync(file.fileno())
            os.link(scratch, folder / MANIFEST)
        except FileExistsError:
            pass
        finally:
            scratch.unlink(missing_ok=True)
    store = Store.open(folder)
    ours, theirs = (
        {**own, **own["parameters"], "vary": list(own["vary"].items()), "parameters": None}
        for own in (settings, store.settings)
    )
    if changed := [
        f"{name} was {theirs.get(name)}, now {value}"
        for name, value in ours.items()
        if theirs.get(name) != value
    ]:
        raise InputError(
            f"cannot resume {folder} with changed settings ({'; '.join(changed[:3])}); use another "
            "folder"
        )
    if runs < store.runs:
        raise InputError(
            f"cannot resume {folder} with fewer runs: it has {store.runs:,}, and can only be "
            "extended"
        )
    if runs > store.runs:
        # A name cannot be half written, or overwritten by a rival.
        (folder / f"runs-{runs}").touch()
    return Store(folder, store.settings, runs)


def tidy(store: Store) -> None:
    """Remove what killed writers left, and pieces that an extension has replaced."""
    current = (
        {piece.name for piece in store.pieces()}
        if Store.open(store.folder).runs == store.runs
        else None
    )
    for path in [
        *store.folder.glob(".lvfit-*.partial"),
        *store.folder.glob("pieces/.lvfit-*.partial"),
    ]:
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED:
                path.unlink()
    for path in store.folder.glob("pieces/cell-*.nc"):
        if current and path.name not in current:
            path.unlink(missing_ok=True)
