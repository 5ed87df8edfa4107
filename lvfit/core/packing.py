"""Pickles for another process, which cannot import the user's own files."""

import pickle
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from lvfit.core.errors import InputError


def _users_modules() -> list[ModuleType]:
    """The loaded Python files that are neither installed nor lvfit's, or were loaded by path."""
    found = []
    for name, module in list(sys.modules.items()):
        file = Path(str(vars(module).get("__file__"))) if isinstance(module, ModuleType) else Path()
        is_installed = {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(
            sysconfig.get_path("stdlib")
        )
        is_ours = name.partition(".")[0] in ("lvfit", "__main__", "__mp_main__")
        if file.suffix == ".py" and module.__name__ == name and not is_ours:
            found += [module] * (not is_installed or name.startswith("lvfit_user_"))
    return found


def packed(thing: Any, name: str) -> bytes:
    import cloudpickle

    modules = _users_modules()
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(thing)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"{name} cannot be sent to a worker process: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
