"""What this machine offers: cores and memory."""

import math
import mmap
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import psutil

from lvfit.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_budget() -> int:
    """Bytes that one request may use: half the memory, which leaves room to write a result."""
    return psutil.virtual_memory().total // 2


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > memory_budget():
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB of memory and the limit here is "
            f"{memory_budget() / 1e9:,.1f} GB; {remedy}"
        )


def returnable_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros whose memory goes back to the system. The allocator keeps what each thread frees."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**17:
        return np.zeros(shape, dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> list[Result]:
    """Map over threads. An error or Ctrl-C drops the items that have not started."""
    pool = ThreadPoolExecutor(workers or cores())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
