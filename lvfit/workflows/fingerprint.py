"""A short text that changes when a model's rules do, so that a sweep notices an edit."""

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np

from lvfit.core.parameters import Parameterised


def _globals_read(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_read(instruction.argval)


def _definition(thing: type | FunctionType) -> Iterable[Any]:
    if isinstance(thing, FunctionType):
        read = [thing.__globals__.get(name) for name in _globals_read(thing.__code__)]
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        return thing.__code__, thing.__defaults__, read, enclosed
    # A sweep records the parameters' values itself, and can then name the one that changed.
    skipped = {"declared", *getattr(thing, "declared", ())}
    own = {n: v for n, v in vars(thing).items() if n not in skipped and not n.startswith("__")}
    return own, thing.__bases__


def _described(thing: Any, modules: set[str], seen: set[Any]) -> Any:
    """Code from `modules`, with the helpers and values that it reads from outside itself."""
    if thing is None or isinstance(thing, Number | str | bytes):
        return repr(thing)
    if isinstance(thing, np.ndarray | jax.Array):
        return thing.shape, np.asarray(thing).tobytes()
    parts: Iterable[Any] = ()
    if isinstance(thing, tuple | list | dict):
        parts = thing.items() if isinstance(thing, dict) else thing
    elif isinstance(thing, CodeType):
        parts = thing.co_code, thing.co_names, thing.co_consts
    elif isinstance(thing, property):
        parts = [thing.fget]
    elif isinstance(thing, type | FunctionType):
        if thing.__module__ not in modules or thing in seen:
            return thing.__name__
        seen.add(thing)
        parts = _definition(thing)
    elif callable(thing):  # Such as a static method, or a compiled function.
        parts = [getattr(thing, "__wrapped__", None)]
    return [_described(part, modules, seen) for part in parts]


def fingerprint(kind: type[Parameterised]) -> str:
    """The name, and for a user's class a digest of its file, or else of its rules.

    A script's whole text would not do, since the same script asks for more runs.
    """
    if kind.__module__.startswith("lvfit."):
        return kind.name
    modules = {
        own.__module__ for own in kind.__mro__[:-1] if not own.__module__.startswith("lvfit.")
    }
    sources = [getattr(sys.modules.get(name), "__lvfit_source__", None) for name in sorted(modules)]
    rules = sources if all(sources) else _described(kind, modules, set())
    return f"{kind.__name__} {hashlib.sha256(repr(rules).encode()).hexdigest()[:12]}"
