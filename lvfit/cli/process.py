"""Settings for the command's own process, which a library must leave alone."""

import atexit
import ctypes
import gc
import glob
import io
import os
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import lazy_loader

from lvfit.core import files, programs

DAMAGED_ENTRY = "Error reading persistent compilation cache entry for '([^']*)'"
# For glibc's `mallopt`: no fast bins, and fewer, larger requests to the system. The compiler's many
# small blocks otherwise cost a twentieth of a command.
M_MXFAST, M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = 1, -1, -2, -3
ALLOCATOR = {M_MXFAST: 0, M_TRIM_THRESHOLD: 2**28, M_TOP_PAD: 2**26, M_MMAP_THRESHOLD: 2**25}


def _stop(*_: Any) -> None:
    """Exit here, since an import or a garbage collection can swallow `KeyboardInterrupt`."""
    for scratch in list(files.being_written):
        scratch.unlink(missing_ok=True)
    os.write(2, b"\nlvfit: interrupted\n")
    os._exit(130)


def _keep_compiled_code() -> None:
    """JAX reads these when it is imported. A user's own settings win."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("LVFIT_CACHE", os.path.join(home, "lvfit"))
    if not folder or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
    # On some Intel CPUs XLA logs an error for each cached load. Real errors arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    programs.folder, show = Path(folder), warnings.showwarning

    def mend_or_show(message: Any, *place: Any, **more: Any) -> None:
        """JAX compiles a damaged entry again, but stores it only where there is none."""
        if not (damaged := re.match(DAMAGED_ENTRY, str(message))):
            show(message, *place, **more)
            return
        for entry in Path(folder).glob(f"{glob.escape(damaged[1])}-*-cache"):
            entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", DAMAGED_ENTRY)
    warnings.showwarning = mend_or_show


def defer_numpy_tools() -> None:
    """SciPy imports all that NumPy lists, even its Fortran wrapper and, for its tests, pytest."""
    import numpy

    for name in ("f2py", "testing"):
        setattr(numpy, name, lazy_loader.load(f"numpy.{name}", suppress_warning=True))


def _as_a_note(message: Any, *_: Any, **__: Any) -> str:
    """A command's user has no use for the file and line of a warning."""
    return f"lvfit: {message}\n"


def prepare() -> None:
    warnings.formatwarning = _as_a_note
    gc.set_threshold(10**6)  # At the default of 700, collections take a fifth of a short command.
    atexit.register(gc.freeze)  # The last collection would take half a second.
    if sys.platform == "linux":
        for setting in ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(*setting)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Handing a short kernel to another thread doubles its cost.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # On small matrices its threads only spin.
    _keep_compiled_code()
