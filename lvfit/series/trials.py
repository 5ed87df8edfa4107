"""Feeding trials: how many prey were offered and eaten, by how many predators, in what time."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lvfit.core.errors import InputError
from lvfit.core.parameters import Parameter
from lvfit.core.text import listing
from lvfit.series.tables import names
from lvfit.series.tables.layout import open_table
from lvfit.series.tables.numerals import to_number
from lvfit.series.tables.rows import without_remarks
from lvfit.series.tables.table import Column, Table

COLUMNS = ("offered", "eaten", "predators", "duration")
# Names that are wholly of these words, or mark an identifier, are not a number of predators.
BYSTANDERS = names.word_set(
    "trial replicate rep run block batch tank arena dish cage plot site row obs observation no nr "
    "day date year month week hour h min time duration temp temperature c ph light salinity volume "
    "ml l area prey alive remaining left surviving survivor survived final not uneaten dead eaten "
    "initial start offered x"
)


@dataclass(frozen=True)
class Trials:
    """One entry a trial. `eaten` is the total for all its predators."""

    offered: np.ndarray
    eaten: np.ndarray
    predators: np.ndarray
    duration: np.ndarray
    replaced: bool
    groups: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.offered)

    def __getitem__(self, rows: Any) -> "Trials":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, groups=groups, **{name: getattr(self, name)[rows] for name in COLUMNS})

    def to_pandas(self) -> pd.DataFrame:
        frame = pd.DataFrame({name: getattr(self, name) for name in COLUMNS})
        return frame if self.groups is None else frame.assign(group=self.groups)


def _constant(table: Table, role: str, given: Any) -> float | None:
    """The one value for all trials, if that is what the user gave."""
    number = float(given) if isinstance(given, numbers.Real) else None
    if isinstance(given, str) and given not in table.names:
        number = to_number(given, ".")
    return None if number is None else Parameter(above=0).checked(role, number)


def _could_count_predators(table: Table, column: int) -> bool:
    name, values = table.full_name(column), table.numbers_or_gaps(column)
    values, spoken = values[np.isfinite(values)], names.letters(name)
    if not name or (values == 1).all() or spoken & names.IDENTIFIER:
        return False
    is_count = (values % 1 == 0).all() and (values >= 0).all()
    is_other = spoken - names.COUNT and spoken - names.COUNT <= BYSTANDERS and "density" not in name
    return names.mentions(name, "predators") or bool(is_count and not is_other)


def _predators(table: Table, unused: list[int]) -> int | float:
    """Their column, or 1 if no column could hold their number."""
    found, _ = table.choice("predators", unused)
    possible = [column for column in unused if _could_count_predators(table, column)]
    if found is None and possible:
        raise table.question("predators", possible, ", or give one number for all trials")
    return 1.0 if found is None else found


def _sources(table: Table, given: Mapping[str, Any], group: Any) -> dict[str, int | float]:
    """For each role, a column's position as an int, or one value for all trials as a float."""
    sources: dict[str, int | float] = {}
    for role, wanted in given.items():
        constant = _constant(table, role, wanted) if role in ("predators", "duration") else None
        if wanted is not None:
            sources[role] = table.named(wanted) if constant is None else constant
    grouping = None if group is None else table.named(group)
    for role in (
        role for role in ("eaten", "offered", "duration", "predators") if role not in sources
    ):
        used = [source for source in sources.values() if isinstance(source, int)]
        unused = [c for c in table.frame if c not in used and table.is_numeric(c)]
        if role == "predators":
            named = names.is_understood(table.names[grouping or 0], role)
            sources[role] = _predators(table, [c for c in unused if c != grouping or named])
        else:
            more = ", or give one number for all trials" * (role == "duration")
            sources[role] = table.for_role(role, None, unused, more)
    return sources


def _check(table: Table, values: Mapping[str, np.ndarray], replaced: bool) -> None:
    offered, eaten = values["offered"], values["eaten"]
    faults = {
        "more were eaten ({eaten:g}) than offered ({offered:g}); correct the row, or give "
        "`replaced=True` if eaten prey were replaced": (eaten > offered) & (not replaced),
        "{eaten:g} eaten is not a whole number; give each trial's own count, "
        "not a mean or a rate": eaten % 1 > 0,
        "{offered:g} offered is not a whole number; without replacement, give the number of prey "
        "in the trial, not a density": (offered % 1 > 0) & (not replaced),
        "prey were eaten with no prey, predators or time; correct the row": (eaten > 0)
        & (offered * values["predators"] * values["duration"] == 0),
    }
    for message, faulty in faults.items():
        if faulty.any():
            at = int(faulty.argmax())
            raise table.fault(at, message.format(eaten=eaten[at], offered=offered[at]))


def read_trials(
    source: Any,
    *,
    replaced: bool,
    offered: Column | None = None,
    eaten: Column | None = None,
    predators: str | float | None = None,
    duration: str | float | None = None,
    group: Column | None = None,
    where: Mapping[Any, Any] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Trials:
    """Trials from a file, DataFrame or dict of arrays.

    `replaced` says whether eaten prey were replaced during a trial, which no file records.
    `predators` and `duration` are a column's name, or one number for all trials. Predators
    default to 1. `group` names a column of treatments to compare.
    """
    if not isinstance(replaced, bool):
        raise InputError(
            "say whether eaten prey were replaced: give `replaced=True` or `replaced=False`"
        )
    table = open_table(source, (offered, eaten, predators, duration, group), sheet, decimal).where(
        where
    )
    given = dict(zip(COLUMNS, (offered, eaten, predators, duration), strict=True))
    sources = _sources(table, given, group)
    table = without_remarks(table, [], [int(sources["offered"]), int(sources["eaten"])])
    values, said = {}, []
    for role in COLUMNS:
        source = sources[role]
        if isinstance(source, int):
            values[role] = table.counts(source)
            said.append(f"{role} from {table.label(source)}")
        else:
            values[role] = np.full(len(table.frame), source)
            said.append(f"{role} {source:g}")
    used = [source for source in sources.values() if isinstance(source, int)]
    if len(set(used)) < len(used):
        raise InputError(
            f"{table.source}: offered, eaten, predators and duration need different columns"
        )
    _check(table, values, replaced)

    exposure = values["offered"] * values["predators"] * values["duration"]
    usable = (exposure > 0) & np.isfinite(values["eaten"])
    table = table.keeping(usable, "a value is missing, or there were no prey, predators or time")
    notes = [
        f"Read {len(table.frame):,} trials from {table.source}: {', '.join(said)}.",
        *table.notes,
    ]
    groups = None if group is None else table.identities(table.named(group), "group").astype(str)
    for column in range(len(table.names)) if group is None else []:
        labels = table.texts(column).unique()
        if not table.is_numeric(column) and 1 < len(labels) <= len(table.frame) / 4:
            notes.append(
                f"Pooled trials that differ in {table.label(column)} ({listing(labels)}); "
                "`group=` compares them."
            )
    used += [] if group is None else [table.named(group)]
    notes += table.columns_left_out([c for c in table.frame if c not in used], "not asked for")
    return Trials(
        **{role: values[role][usable] for role in COLUMNS},
        replaced=replaced,
        groups=groups,
        notes=notes,
    )
