"""Dates as numbers that are the same in every file: decimal years, or days since 1970."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lvfit.core.errors import InputError

YEARS = {"year": 1.0, "month": 12.0, "week": 365.25 / 7, "day": 365.25}  # A year in each unit.
EPOCH = "1970-01-01"
DAY = pd.Timedelta(days=1)


class Times(NamedTuple):
    """`origin` is the date of day zero, for days that came from dates."""

    values: np.ndarray
    unit: str | None
    on_calendar: bool = False
    note: str = ""
    origin: str | None = None

    @property
    def attributes(self) -> dict[str, str]:
        """Those that tell a series' clock."""
        given = {"time_unit": self.unit, "time_origin": self.origin}
        return {name: value for name, value in given.items() if value}


def _floats(values: pd.Series) -> np.ndarray:
    return values.to_numpy(float, na_value=np.nan)


def days_since(origin: str, dates: pd.Series) -> np.ndarray:
    return _floats((dates - pd.Timestamp(origin)) / DAY)


def _are_months(dates: pd.Series) -> bool:
    """Spreadsheets and parsers write a month as its first day."""
    known = dates.dropna()
    return bool((known.dt.is_month_start & (known == known.dt.normalize())).all())


def decimal_years(dates: pd.Series) -> np.ndarray:
    """The year and the share of it that has passed. Whole months count as twelfths."""
    if _are_months(dates):
        return _floats(dates.dt.year + (dates.dt.month - 1) / 12)
    elapsed = dates.dt.day_of_year - 1 + (dates - dates.dt.normalize()) / DAY
    return _floats(dates.dt.year + elapsed / (365 + dates.dt.is_leap_year))


def dates_of_years(years: np.ndarray) -> pd.Series:
    """The inverse of `decimal_years`."""
    months = np.round(years * 12)
    if np.allclose(years * 12, months, rtol=0, atol=1e-6):
        return pd.Series((months - 1970 * 12).astype(int).astype("M8[M]").astype("M8[s]"))
    year = (np.floor(years) - 1970).astype(int).astype("M8[Y]")
    start = year.astype("M8[s]")
    length = ((year + np.timedelta64(1, "Y")).astype("M8[s]") - start).astype(float)
    return pd.Series(start + np.round(years % 1 * length).astype("m8[s]"))


def dates_of_days(origin: str, days: np.ndarray) -> pd.Series:
    return pd.Series(np.datetime64(origin, "s") + np.round(days * 86_400).astype("m8[s]"))


def from_dates(dates: pd.Series) -> Times:
    """Years if samples are four weeks or more apart, and otherwise days."""
    if dates.isna().all():
        raise InputError("the time column is empty")
    days = days_since(EPOCH, dates)
    gaps = np.diff(np.unique(days[np.isfinite(days)]))
    if len(gaps) and np.median(gaps) < 28:
        first = f"{dates.min().date()} is day {np.floor(np.nanmin(days)):.0f}"
        return Times(days, "day", True, f"Dates became days since {EPOCH}: {first}.", EPOCH)
    how = "years, with twelve equal months" if _are_months(dates) else "decimal years"
    return Times(decimal_years(dates), "year", True, f"Dates became {how}.")
