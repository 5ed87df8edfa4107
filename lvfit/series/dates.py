"""Dates as numbers: years or days."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lvfit.core.errors import InputError

YEARS = {"year": 1.0, "month": 12.0, "week": 365.25 / 7, "day": 365.25}  # A year in each unit.


class Times(NamedTuple):
    values: np.ndarray
    unit: str | None
    on_calendar: bool = False
    note: str = ""


def from_dates(dates: pd.Series) -> Times:
    """Years if samples are a month or more apart, and otherwise days."""
    known = dates.dropna()
    if known.empty:
        raise InputError("the time column is empty")
    start = known.min()
    days = ((dates - start) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
    gaps = np.diff(np.unique(days[np.isfinite(days)]))
    if len(gaps) and np.median(gaps) < 28:
        return Times(days, "day", True, f"Dates became days since {start.date()}.")
    same_day = known.dt.day.nunique() == 1 or known.dt.is_month_end.all()
    if same_day and known.dt.time.nunique() == 1:
        years = (dates.dt.year + (dates.dt.month - 1) / 12).to_numpy(float, na_value=np.nan)
        return Times(years, "year", True, "Dates became years, with twelve equal months.")
    years = start.year + (start.dayofyear - 1 + days) / 365.25
    return Times(years, "year", True, "Dates became years of 365.25 days.")
