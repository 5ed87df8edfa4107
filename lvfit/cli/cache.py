"""The command's folder of compiled code. JAX keys each entry on its whole program."""

import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_BYTES = 2**29
UNREADABLE = "Error reading persistent compilation cache entry for '([^']*)'"
UNWRITABLE = "Error writing persistent compilation cache entry"


def _prune(folder: Path) -> None:
    """Delete the entries used longest ago. JAX's own limit locks the folder for every read."""
    with suppress(OSError):  # Another command may be doing the same.
        entries = [(path.stat(), path) for path in folder.glob("jit_*-cache")]
        size = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
            size += status.st_size
            if size > MOST_BYTES:
                path.unlink()


def _mend_quietly(folder: Path) -> None:
    """JAX compiles a damaged entry again, but stores it only where there is none."""
    show = warnings.showwarning

    def mend_or_show(message: Any, *place: Any, **more: Any) -> None:
        if damaged := re.match(UNREADABLE, str(message)):
            with suppress(OSError):
                for entry in folder.glob(f"{glob.escape(damaged[1])}-*-cache"):
                    entry.unlink()
        else:
            show(message, *place, **more)

    warnings.filterwarnings("always", UNREADABLE)
    warnings.filterwarnings("ignore", UNWRITABLE)
    warnings.showwarning = mend_or_show


def keep_compiled_code() -> None:
    """JAX reads these settings when it is imported. A user's own win."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    wanted = os.environ.get("LVFIT_CACHE", os.path.join(home, "lvfit"))
    if not wanted or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = Path(os.path.expanduser(wanted))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # A cache only saves time.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
    # On some Intel CPUs XLA logs an error for each cached load. Real errors arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    _prune(folder)
    _mend_quietly(folder)
