import datetime
import json

import numpy as np
import pandas as pd
import pytest

import lvfit
from lvfit import InputError
from lvfit.series.clock import Clock, from_first_date, on_clock_of
from lvfit.series.scenario import scenario_from
from lvfit.series.tables.columns import Choices
from lvfit.series.tables.layout import open_table


def counted(**columns):
    rows = np.arange(len(next(iter(columns.values()))))
    return pd.DataFrame({**columns, "hare": 50 + rows, "lynx": 5 + rows})


def dated(first, every, periods=8):
    return lvfit.read(counted(date=pd.date_range(first, periods=periods, freq=every)))


def day(*date):
    return (datetime.date(*date) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("season", ["spring", "autumn"], [1990.25, 1990.75, 1991.25, 1991.75]),
        ("Season", ["Win.", "Sum."], [1990, 1990.5, 1991, 1991.5]),
        ("season", ["Fall", "Winter"], [1990.75, 1991, 1991.75, 1992]),
        ("quarter", [1, 3], [1990, 1990.5, 1991, 1991.5]),
        ("Qtr", ["Q2", "Q4"], [1990.25, 1990.75, 1991.25, 1991.75]),
        ("mon", ["April", "Oct"], [1990.25, 1990.75, 1991.25, 1991.75]),
        ("day_of_year", [74, 293], [1990.2, 1990.8, 1991.2, 1991.8]),
        ("Julian day", [74, 293], [1990.2, 1990.8, 1991.2, 1991.8]),
        ("day", [74, 293], [1990.2, 1990.8, 1991.2, 1991.8]),
    ],
)
def test_a_year_and_its_part_are_one_time(name, cells, expected):
    frame = counted(year=[1990, 1990, 1991, 1991], **{name: cells * 2})
    for options in ({}, {"time": [name, "year"]}):
        assert lvfit.read(frame, **options)["time"].values == pytest.approx(expected, abs=1e-9)
    assert lvfit.read(frame[::-1])["time"].values == pytest.approx(expected, abs=1e-9)


def test_weeks_are_iso_unless_their_numbers_say_otherwise():
    mondays = pd.date_range("2020-01-06", periods=70, freq="7D")
    weeks = mondays.isocalendar()
    series = lvfit.read(counted(year=weeks["year"].values, week=weeks["week"].values))
    assert series["time"].values.tolist() == list(day(2020, 1, 6) + 7 * np.arange(70))
    plain = lvfit.read(counted(year=np.repeat([2020, 2021], 52), week=np.tile(range(1, 53), 2)))
    assert plain["time"].values[[0, 52]].tolist() == [day(2020, 1, 1), day(2021, 1, 1)]


def test_doubtful_parts_of_a_year_are_questions():
    years = [1990, 1990, 1991, 1991, 1992, 1992]
    with pytest.raises(InputError, match="ambiguous"):  # Days that run on through the years.
        lvfit.read(counted(year=years, day=[0, 10, 20, 30, 40, 50]))
    with pytest.raises(InputError, match="backwards"):  # Sorted by name.
        lvfit.read(counted(year=years, season=["autumn", "spring"] * 3))
    with pytest.raises(InputError, match=r"`time=\['year', 'season'\]`"):
        lvfit.read(counted(year=years, season=["spring", "autumn"] * 3), time="year")
    rains = counted(year=years, season=["wet", "dry"] * 3)
    with pytest.raises(InputError, match="when in the year 'wet', 'dry'"):
        lvfit.read(rains)
    assert np.diff(lvfit.read(rains, time=["year", "season"])["time"]).tolist() == [0.5] * 5


def test_a_season_can_be_both_time_and_driver():
    frame = counted(year=np.repeat([1990, 1991, 1992], 2), season=["spring", "autumn"] * 3)
    series = lvfit.read(frame, keep=["season"])
    assert series["season"].values.tolist() == [["spring", "autumn"] * 3]


def test_dates_keep_their_day_and_their_number_in_every_file(tmp_path):
    assert dated("2001-01-31", "ME")["time"].values[:2] == pytest.approx(
        [2001 + 30 / 365, 2001 + 58 / 365], abs=1e-9
    )
    july = dated("2010-07-05", "14D")
    assert july["time"].values[0] == day(2010, 7, 5) == dated("2010-06-28", "7D")["time"][1]
    for name in ("a.csv", "a.nc"):
        assert Clock.of(lvfit.read(lvfit.write(july, tmp_path / name))) == Clock.of(july)
    assert from_first_date(july)["time"].values[:2].tolist() == [0, 14]


def test_held_out_data_take_the_fits_clock():
    days, years = dated("2000-01-03", "14D"), dated("2010-07-31", "ME")
    assert on_clock_of(days, years, True)["time"].values[0] == day(2010, 7, 31)
    assert on_clock_of(years, days, True)["time"].values[0] == pytest.approx(2000 + 2 / 366, 1e-12)
    earlier = lvfit.read(counted(day=[0, 14, 28])).assign_attrs(
        notes=json.dumps(["Dates became days since 2000-01-01."])
    )
    assert on_clock_of(earlier, days, True)["time"].values[:2].tolist() == [2, 16]
    undated = lvfit.read(counted(week=[0, 1, 2]))
    assert on_clock_of(days, undated, False)["time"].values == pytest.approx([0, 7, 14])
    with pytest.raises(InputError, match="seasons cannot be matched"):
        on_clock_of(days, undated, True)


@pytest.mark.parametrize(
    "text",
    [
        "date\n2012-01-01\n2013-01-01\n",
        "Plan\nSurvey date\n1 Jan 2012\n1 Jan 2013\n",
        "year\n2012\n2013\n",
        "2012\n2013\n",
        "year,day\n2012,1\n2013,1\n",
        "time\n15340\n15706\n",
    ],
)
def test_a_scenario_may_have_only_times(write_text, text):
    found = scenario_from(
        open_table(write_text(text)), dated("2010-07-05", "14D"), [], {}, Choices({})
    )
    assert found.times.tolist() == [day(2012, 1, 1), day(2013, 1, 1)]
