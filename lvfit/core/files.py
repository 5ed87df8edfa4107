"""Output files that appear whole or not at all."""

import json
import math
import os
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lvfit.core.cleanup import finally_calling
from lvfit.core.errors import InputError

PathLike = str | os.PathLike[str]


def existing_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    return path


def output_folder(path: PathLike) -> Path:
    """Check, before any long work, that this folder exists or can be made."""
    folder = Path(path).expanduser()
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise InputError(f"cannot write to {folder}: {existing} is a file, not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}: no permission to write in {existing}")
    return folder


def output_file(path: PathLike, suffixes: Collection[str]) -> Path:
    """Check, before any long work, that this file can be written."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {file}: the name must end in {' or '.join(suffixes)}")
    if file.is_dir():
        raise InputError(f"cannot write {file}: it is a folder")
    output_folder(file.parent)
    return file


def refuse_replacing(file: Path, *inputs: PathLike | None) -> None:
    """An output never takes the place of an input."""
    sources = [Path(source).expanduser() for source in inputs if source]
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise InputError(f"writing {file} would overwrite the data in it; choose another name")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".lvfit-{secrets.token_hex(8)}.partial")
    with finally_calling(lambda: scratch.unlink(missing_ok=True)):
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)


def plain(value: Any) -> Any:
    """`value` in JSON's types, with None for what is not finite."""
    if hasattr(value, "to_dict"):
        return plain(value.to_dict())
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False)
