"""Keeps traced kernels on disk, since JAX's own cache saves compiling but not tracing.

A kernel is known by its name, so this suits only a process that runs nothing but lvfit's code.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lvfit.core.files import atomically

DIGEST = 32
folder: Path | None = None  # The command line sets it, and clears it when it loads a user's file.


@cache
def source_digest() -> str:
    """Of lvfit's code, and the versions of the libraries whose code is traced with it."""
    libraries = ("jax", "jaxlib", "diffrax", "equinox", "optax")
    digest = hashlib.sha256(" ".join(map(version, libraries)).encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def traced(
    name: str, function: Callable[..., Any], arguments: Any, platform: str
) -> Callable[..., Any]:
    """A function that does what `function` does to such arguments, without its Python."""
    import jax
    from jax import export

    if folder is None:
        return function
    structure: Any
    leaves, structure = jax.tree.flatten(arguments)
    settings = sorted(item for item in os.environ.items() if item[0].startswith("JAX_"))
    types = [(leaf.shape, leaf.dtype) for leaf in leaves]
    key = repr((name, source_digest(), settings, platform, structure, types))
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.traced"
    stored = path.read_bytes() if os.access(path, os.R_OK) else b""
    digest, stored = stored[:DIGEST], stored[DIGEST:]
    if hashlib.sha256(stored).digest() != digest:
        layouts = []

        def flat(*leaves: Any) -> list[Any]:
            results, layout = jax.tree.flatten(function(*structure.unflatten(leaves)))
            layouts.append(layout)
            return results

        try:
            program = export.export(jax.jit(flat), platforms=[platform])(*leaves)
            stored = pickle.dumps((program.serialize(), layouts[0]))
        except Exception:  # Host callbacks, for one, cannot be stored. Any real fault recurs.
            return function
        with suppress(OSError), atomically(path) as scratch:
            scratch.write_bytes(hashlib.sha256(stored).digest() + stored)
    # From its stored form even the first time, so that JAX's cache sees the same text each time.
    serialised, layout = pickle.loads(stored)
    program = export.deserialize(serialised)
    return lambda *given: layout.unflatten(program.call(*jax.tree.leaves(given)))
