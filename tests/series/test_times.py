import numpy as np
import pandas as pd
import pytest

from lvfit import InputError

MONTHS = pd.date_range("1999-07-01", periods=30, freq="MS")
WEEKS = pd.date_range("2019-11-04", periods=30, freq="7D")


def days(date):
    return (pd.Timestamp(date) - pd.Timestamp("1970-01-01")).total_seconds() / 86_400


@pytest.fixture
def times(read):
    def of(cells, name="time", **options):
        rows = "".join(f"{cell},{5 + n},2\n" for n, cell in enumerate(cells))
        return read(f"{name},hare,lynx\n{rows}", **options)["time"].values

    return of


@pytest.mark.parametrize("first", [1970, 1996, 2000])
@pytest.mark.parametrize(
    "layout",
    [
        "{0}-{3:02}",
        "{0}/{3:02}",
        "{0}–{1}",
        "{2:02}/{3:02}",
        "{0}{3:02}",
        "{0}.{3:02}",
        "winter {0}-{3:02}",
    ],
)
def test_winters_are_years(times, first, layout):
    years = range(first, first + 10)
    cells = [layout.format(year, year + 1, year % 100, (year + 1) % 100) for year in years]
    assert times(cells, "year").tolist() == list(years)


def test_a_slip_among_winters_is_named(times):
    with pytest.raises(InputError, match="row 4: '2002-04'"):
        times(["2000-01", "2001-02", "2002-04", "2003-04"])


@pytest.mark.parametrize("name", ["time", "date", "month"])
@pytest.mark.parametrize(
    "layout", ["%Y-%m", "%Y.%m", "%Y%m", "%b-%y", "%B %Y", "%y-%b", "%YM%m", "%m/%Y", "%Y.%-m"]
)
def test_months_are_months(times, layout, name):
    cells = [month.strftime(layout.replace("%-m", str(month.month))) for month in MONTHS]
    assert times(cells, name) == pytest.approx(1999.5 + np.arange(30) / 12)


def test_a_spreadsheet_drops_octobers_zero(times):
    cells = [float(month.strftime("%Y.%m")) for month in MONTHS]
    assert times(cells) == pytest.approx(1999.5 + np.arange(30) / 12)


@pytest.mark.parametrize("layout", ["%G%V", "%Y%j", "%y%m%d", "%d%m%Y", "%G.%V", "%Y%m%d%H"])
def test_other_codes_are_a_question_that_the_format_settles(times, layout):
    cells = WEEKS.strftime(layout)
    with pytest.raises(InputError, match=f'`time_format="{layout}"`'):
        times(cells)
    assert times(cells, time_format=layout).tolist() == [days(week) for week in WEEKS]


def test_numbers_stay_numbers(times):
    for cells in (
        [1990.0, 1990.25, 1990.5, 1991.0],
        [200_100, 200_200, 200_300],
        [1901, 1903, 1904],
    ):
        assert times(cells).tolist() == cells
    quarters = [1990.1, 1990.2, 1990.3, 1990.4, 1991.1]
    with pytest.raises(InputError, match="ambiguous"):
        times(quarters)
    assert times(quarters, time_format="number").tolist() == quarters


def test_a_month_with_a_small_number_is_a_question(times):
    cells = ["Jan-05", "Jan-12", "Feb-02"]
    with pytest.raises(InputError, match="a year or a day"):
        times(cells)
    assert np.diff(times(cells, time_format="%b-%d")).tolist() == [7, 21]


def test_two_digit_years_stay_together(times):
    found = times([f"15/01/{year}" for year in (66, 68, 70)])
    assert found.tolist() == [1966 + 14 / 365, 1968 + 14 / 366, 1970 + 14 / 365]


def test_separate_columns_give_one_time(times):
    assert times(
        ["2020-01-01,06:00", "2020-01-01,18:00", "2020-01-02,6:00"], "date,time"
    ).tolist() == [days("2020-01-01") + day for day in (0.25, 0.75, 1.25)]
    assert times(["1990,Jan", "1990,Jul", "1991,Jan"], "year,month").tolist() == [
        1990,
        1990.5,
        1991,
    ]
    assert times(["1990,1,1,0", "1990,1,1,12"], "year,month,day,hour").tolist() == [7305, 7305.5]


def test_rows_as_steps(read):
    series = read("site,wolves,sheep\na,1,5\na,2,6\nb,3,7\nb,4,8\n", time="none")
    assert series["time"].values.tolist() == [0, 1] and series["prey"].values.tolist() == [
        [5, 6],
        [7, 8],
    ]


@pytest.mark.parametrize("options", [{}, {"time": 1}, {"time": 3}])
@pytest.mark.parametrize(
    "header", ["time,prey,time,predator", "t1,prey,t2,predator", "day,hare,day.1,lynx"]
)
def test_each_species_keeps_its_own_times(read, header, options):
    text = f"{header}\n0,5,0.5,1\n1,6,1.5,2\n2,7,,\n"
    series = read(text, **options or {"time": 1} if "t1" in header else options)
    assert series["prey"].dropna("time")["time"].values.tolist() == [0, 1, 2]
    assert series["predator"].dropna("time")["time"].values.tolist() == [0.5, 1.5]
