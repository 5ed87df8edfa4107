"""Models from the command line: a built-in name, or `file.py:Class`."""

import hashlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from lvfit.cli.options import values
from lvfit.core import programs
from lvfit.core.errors import InputError, choose


def is_file(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def _class_in_file(name: str, base: type) -> Any:
    file, _, wanted = name.rpartition(":") if ".py:" in name else (name, "", "")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    source, programs.folder = path.read_bytes(), None
    module = ModuleType(f"lvfit_user_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except Exception as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        raise InputError(
            f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
        ) from None
    found = {
        key: member
        for key, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
    if not found:
        raise InputError(f"{path} defines no subclass of lvfit.{base.__name__}")
    if not wanted:
        raise InputError(f"name the class too, as in {path}:{list(found)[-1]}")
    return found[choose(f"subclass of {base.__name__} in {path.name}", wanted, found)]


def agent_model(name: str, settings: list[str] | dict[str, Any] | None) -> Any:
    from lvfit.agents.model import AgentModel
    from lvfit.agents.models import AGENT_MODELS

    kind = (
        _class_in_file(name, AgentModel)
        if is_file(name)
        else AGENT_MODELS[choose("model", name, AGENT_MODELS)]
    )
    return kind(**settings if isinstance(settings, dict) else values("--set", settings))


def equations(name: str, response: str | None = None, stages: list[str] | None = None) -> Any:
    from lvfit.equations.model import Equations
    from lvfit.equations.models import as_equations, with_stages

    found = as_equations(_class_in_file(name, Equations) if is_file(name) else name, response)
    return with_stages(found, **values("--stages", stages))  # type: ignore[arg-type]
