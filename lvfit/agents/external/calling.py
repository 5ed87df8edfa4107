"""One run of a function or a Mesa model. A worker process imports this, and nothing heavier."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

SEEDS = ("seed", "rng", "random_seed")
SUPPLIED = ("self", "steps", "simulator", "scenario", *SEEDS)


def is_mesa_model(target: Any) -> bool:
    mesa = sys.modules.get("mesa")
    return bool(mesa) and isinstance(target, type) and issubclass(target, mesa.Model)  # type: ignore[union-attr]


def scenario_class(target: Any) -> Any:
    """From Mesa 3.5 a model may keep its parameters in a Scenario, defined beside it."""
    if not is_mesa_model(target) or "scenario" not in inspect.signature(target.__init__).parameters:
        return None
    beside = target.__init__.__globals__.values()
    found = [one for one in beside if isinstance(one, type) and vars(one).get("_scenario_defaults")]
    return found[0] if len(found) == 1 else None


def _run_mesa(target: Any, scenario: Any, steps: int, seed: int, values: Mapping[str, Any]) -> Any:
    taken, scheduler = inspect.signature(target.__init__).parameters, None
    if scenario is not None:
        given = {
            "scenario": scenario(rng=seed, **{n: v for n, v in values.items() if n not in taken})
        }
        given |= {name: value for name, value in values.items() if name in taken}
    else:
        given = {**values, next((name for name in SEEDS if name in taken), "seed"): seed}
    if "simulator" in taken:
        from mesa.experimental.devs import ABMSimulator

        given["simulator"] = scheduler = ABMSimulator()
    model, rows = target(**given), list[dict[str, Any]]()
    for step in range(steps + 1):
        if step:
            if not getattr(model, "running", True) and 0 not in rows[-1].values():
                raise RuntimeError(f"it stopped itself after step {step - 1} of {steps}")
            scheduler.run_for(1) if scheduler else model.step()
        rows.append(_census(model))
    return {name: [row.get(name, 0) for row in rows] for name in rows[0] | rows[-1]}


def _census(model: Any) -> dict[str, Any]:
    """Collected here, since models differ in whether they collect before a step or after it."""
    collector = getattr(model, "datacollector", None)
    if not getattr(collector, "model_reporters", None):
        return {kind.__name__: len(agents) for kind, agents in model.agents_by_type.items()}
    collector.collect(model)  # type: ignore[union-attr]
    return {name: values[-1] for name, values in collector.model_vars.items()}  # type: ignore[union-attr]


def run_once(
    target: Callable[..., Any], scenario: Any, steps: int, seed: int, values: Mapping[str, Any]
) -> Any:
    if is_mesa_model(target):
        return _run_mesa(target, scenario, steps, seed, values)
    return target(steps, seed, **values)
