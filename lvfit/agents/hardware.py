"""Where an ensemble runs, and in which form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lvfit.agents.mistakes import explained
from lvfit.agents.model import AgentModel
from lvfit.core.devices import local_devices
from lvfit.core.errors import choose
from lvfit.core.machine import memory_budget

WORTH_A_GPU = 100_000  # Animals in all runs together.


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]
    form: str

    @property
    def description(self) -> str:
        first = self.devices[0]
        kind = "cpu" if first.platform == "cpu" else f"{first.platform}: {first.device_kind}"
        return kind if len(self.devices) == 1 else f"{len(self.devices)} x {kind}"

    @cached_property
    def memory(self) -> int:
        """Bytes that the worlds on one device may take up."""
        statistics = self.devices[0].memory_stats() or {}
        return statistics.get("bytes_limit", memory_budget() // len(self.devices))


def breadth(model: AgentModel) -> int:
    """How many things one run does side by side: its animals, or one if they are bare counts."""
    with explained(model):
        counts = zip(model.initial_counts(), model.with_traits(), strict=False)
        return 1 + sum(int(count) for count, has_traits in counts if has_traits)


def hardware(device: str, form: str | None, breadth: int) -> Hardware:
    """All local devices of the kind asked for. "auto" takes GPUs for work that is broad enough."""
    is_small = device == "auto" and form != "array" and breadth < WORTH_A_GPU
    devices = local_devices("cpu" if is_small else device)
    suited = "loop" if devices[0].platform == "cpu" else "array"
    return Hardware(tuple(devices), choose("form", form or suited, ("loop", "array")))
