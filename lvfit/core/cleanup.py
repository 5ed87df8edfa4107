"""What must be undone even if the process stops at once, as a command does on Ctrl-C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_pending: list[Callable[[], object]] = []


@contextmanager
def finally_calling(undo: Callable[[], object]) -> Iterator[None]:
    """Like `try` and `finally`, except that `undo_everything` can reach it too."""
    _pending.append(undo)
    try:
        yield
    finally:
        undo()
        _pending.remove(undo)


def undo_everything() -> None:
    for undo in _pending[::-1]:
        undo()
