import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import lvfit
from lvfit import InputError

CLEAN = "year,hare,lynx\n1900,1030.5,4\n1901,47.25,6\n1902,70,9\n"
EXPECTED = [[1900, 1901, 1902], [1030.5, 47.25, 70], [4, 6, 9]]


def columns(series):
    return [
        series["time"].values.tolist(),
        series["prey"].values[0].tolist(),
        series["predator"].values[0].tolist(),
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1030", "1.030"),
        CLEAN.replace("1030.5", '"1,030.5"'),
        "Lynx and hare, by year\n\n# a comment, with commas, 1900\n"
        + CLEAN.replace("\n1901", "\n,,\n\n1901"),
        CLEAN.replace("lynx\n", "lynx\n,thousands,thousands\n")
        + "Total,1147.75,19\nSource: Hewitt 1921\n",
        CLEAN.replace("\n1902", "\nyear,hare,lynx\n1902"),
        "# " + CLEAN.replace(",", " "),
        "Canada lynx (pelts),Year,Snowshoe_Hare\n4,1900,1030.5\n6,1901,47.25\n9,1902,70\n",
        "year,hare,lynx\n1902,70,9\n1901,47.25,6\n1900,1030.5,4\n",
        CLEAN.replace("year", "date").replace("\n19", "\n1 Jan 19"),
        "Date,N,P\n1900-01-01,1030.5,4\n1901-01-01,47.25,6\n1902-01-01,70,9\n",
        "date,N,P\n19000101,1030.5,4\n19010101,47.25,6\n19020101,70,9\n",
        "year,species,count\n1900,Hare,1030.5\n1900,lynx,4\n1901,hare,47.25\n1902,hare,70\n1901,Lynx,6\n1902,lynx,9\n",
    ],
)
def test_files_as_people_save_them_read_alike(read, text):
    assert columns(read(text)) == EXPECTED


def test_workbooks_frames_and_arrays_read_alike(tmp_path):
    frame = pd.DataFrame(dict(zip(("Year", "Hare", "Lynx"), EXPECTED, strict=True)))
    dated = frame.assign(Year=[datetime.date(year, 1, 1) for year in frame["Year"]])
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["pelts"]}).to_excel(book, sheet_name="Notes")
        dated.to_excel(book, sheet_name="Counts", startrow=2, startcol=1, index=False)
    sources = (
        tmp_path / "book.xlsx",
        frame,
        frame.set_index("Year"),
        dated,
        frame.to_dict("list"),
        lvfit.from_arrays(*EXPECTED),
    )
    for source in sources:
        assert columns(lvfit.read(source)) == EXPECTED
    assert columns(lvfit.read(frame.to_numpy(), time=1, prey=2, predator=3)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("year,hare,lynx\n", "no rows"),
        ("year,a,b\n1,2,3\n2,3,4\n", "no column is clearly the prey.*`prey=`"),
        ("year,hare,marten\n1,2,3\n2,3,4\n", "clearly the predator.*`predator=.none.`"),
        (
            "year,hare,rabbit,lynx\n1,2,3,4\n2,3,4,5\n",
            "could be 'hare' .column 2. or 'rabbit' .column 3.; .*`prey=`",
        ),
        ("site,t,hare,lynx\nNorth,1,2,3\nnorth,2,3,4\n", "row 3: .*'north' and 'North'"),
        ("hare,lynx,year\n1,2,1\n#DIV/0!,3,2\n4,5,3\n", "row 3: '#DIV/0!' in 'hare'"),
        ("1,2,3\n2,3,4\n", "no header, so give columns by number"),
        (CLEAN.replace("47.25", "-999"), "row 3: 'hare' is negative"),
        (CLEAN.replace("47.25", "47x"), "row 3: '47x' in 'hare' is not a number"),
        (CLEAN.replace("47.25", "47,25"), "row 3: there are 4 cells"),
        (CLEAN.replace("1901", ""), "row 3: 'year' is empty"),
        (CLEAN.replace("1902", "1901"), "row 4: duplicate time 1901, also in row 3; .*`run=`"),
        (CLEAN.replace("1902", "1899"), "row 4: time runs backwards, from 1901 to 1899; correct"),
        (
            "date,hare,lynx\n01/02/2024,1,2\n01/03/2024,2,3\n",
            "row 2: the date '01/02/2024' is ambiguous.*`date_order=",
        ),
        ("year;hare;lynx\n1;1,234;2\n2;2,500;3\n", "'1,234' is ambiguous.*`decimal="),
    ],
)
def test_a_fault_names_its_place_and_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_options_settle_ambiguities(read):
    dates = "date,hare,lynx\n01/02/2024,1,2\n01/03/2024,2,3\n"
    assert np.diff(read(dates, date_order="dmy")["time"]) == pytest.approx(1 / 12)
    assert read(dates, date_order="mdy")["time"].values.tolist() == [19724, 19725]
    assert read("year;hare;lynx\n1;1,234;2\n", decimal=",")["prey"].item() == 1.234
    assert read("year,hare,marten\n1,2,3\n", predator="none")["predator"].isnull().all()


def test_dates_that_a_spreadsheet_left_as_numbers(read):
    assert read("date,hare,lynx\n43831,1,2\n44197,2,3\n")["time"].values.tolist() == [2020, 2021]


def test_gaps_stay_gaps_and_zeros_stay_zeros(read):
    series = read("t,prey,predator\n0,NA,1\n0.5,0,\n2,3,-\n")
    np.testing.assert_array_equal(
        columns(series), [[0, 0.5, 2], [np.nan, 0, 3], [1, np.nan, np.nan]]
    )


def test_interleaved_runs_of_unequal_length_stay_apart(read):
    series = read("site,step,sheep,wolves\nb,0,5,6\na,0,1,2\nb,1,7,8\na,1,3,4\nb,2,9,10\n")
    assert series["run"].values.tolist() == ["a", "b"]
    np.testing.assert_array_equal(series["prey"], [[1, 3, np.nan], [5, 7, 9]])


def test_large_times_stay_distinct(read):
    series = read(
        "time,prey,predator\n" + "".join(f"{1_700_000_000 + 30 * n},1,2\n" for n in range(4))
    )
    assert np.diff(series["time"]).tolist() == [30, 30, 30]


@pytest.mark.parametrize("name", ["runs.nc", "a $b, ü.CSV"])
def test_agent_runs_survive_a_round_trip(tmp_path, name):
    runs = lvfit.simulate(lvfit.WellMixed(K=1500), 900, 3, seed=2**63 + 1)
    back = lvfit.read(lvfit.write(runs, tmp_path / name))
    assert back.equals(runs)
    assert name.endswith("CSV") or back.identical(runs)
    assert [path.name for path in tmp_path.iterdir()] == [name]


LABELS = st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
) | st.sampled_from(
    [
        "#1",
        "a;b",
        "a|b",
        "a\tb",
        "Total",
        "SD",
        "NA",
        "007",
        "1",
        "1.0",
        "=1+1",
        "'tis",
        " a",
        "A",
        "a",
    ]
    + ["a\r\nb", "run", "1 2 3 4 5 6", 'say "x"', "", "2020-01-01", "#N/A"]
)


@settings(max_examples=150)
@given(
    st.lists(LABELS, min_size=1, max_size=4, unique=True)
    | st.lists(st.integers(-(10**17), 10**17), min_size=1, max_size=4, unique=True),
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=3, unique=True),
    st.lists(st.floats(0, 1e20) | st.just(np.nan), min_size=24, max_size=24),
)
def test_any_labels_times_and_counts_survive_both_formats(tmp_path, labels, times, values):
    counts = np.reshape(values, (2, 4, 3))[:, : len(labels), : len(times)]
    series = lvfit.from_arrays(sorted(times), *counts).assign_coords(run=labels)
    for name in ("any.csv", "any.nc"):
        back = lvfit.read(lvfit.write(series, tmp_path / name))
        assert back["run"].values.tolist() == labels and back.equals(series)


@pytest.mark.parametrize(
    ("labels", "fault"), [(["a", "a"], "two runs"), (["a", "\0b"], "cannot hold")]
)
def test_labels_that_a_file_would_lose_are_refused(tmp_path, labels, fault):
    series = lvfit.from_arrays([0, 1], np.ones((2, 2)), np.ones((2, 2)))
    with pytest.raises(InputError, match=fault):
        lvfit.write(series.assign_coords(run=np.array(labels, object)), tmp_path / "a.csv")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    file = lvfit.write(lvfit.from_arrays(*EXPECTED), tmp_path / "data.csv")
    before = file.read_bytes()

    def fail(self, path, **_):
        path.write_text("half")
        raise OSError("disk full")

    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    with pytest.raises(OSError, match="disk full"):
        lvfit.write(lvfit.from_arrays(*EXPECTED), file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == before


def test_newer_and_damaged_files_are_refused(tmp_path):
    series = lvfit.from_arrays(*EXPECTED)
    xr.Dataset.to_netcdf(
        series.assign_attrs(format_version=99), tmp_path / "new.nc", engine="h5netcdf"
    )
    (tmp_path / "cut.nc").write_bytes(lvfit.write(series, tmp_path / "whole.nc").read_bytes()[:900])
    for name, message in (
        ("new.nc", "upgrade lvfit"),
        ("cut.nc", "damaged"),
        ("none.nc", "no file"),
    ):
        with pytest.raises(InputError, match=message):
            lvfit.read(tmp_path / name)


def test_period_and_lag_of_a_known_wave():
    time = np.arange(0, 400, 0.5)
    series = lvfit.from_arrays(
        time, 50 + 20 * np.sin(2 * np.pi * time / 23), 9 + np.sin(2 * np.pi * (time - 5) / 23)
    )
    summary = lvfit.summarise(series).to_dict()
    assert [summary["period"], summary["lag"], summary["prey_peak"]] == pytest.approx(
        [23, 5, 70], rel=0.02
    )


def test_netlogo_and_mesa_layouts_hold_the_same_runs(published):
    mesa, table = (
        lvfit.read(published / name) for name in ("mesa_batch_run.csv", "behaviorspace_table.csv")
    )
    assert mesa.sizes == {"run": 6, "time": 301} and table["prey"].count() == 1686
    assert (table["prey"].values == mesa["prey"].values)[table["prey"].notnull()].all()
    collected, plotted = (
        lvfit.read(published / name)
        for name in ("mesa_datacollector.csv", "netlogo_export_plot.csv")
    )
    assert plotted["predator"].equals(collected["predator"][:, :400])


def test_a_behaviorspace_spreadsheet(published):
    series = lvfit.read(
        published / "behaviorspace_spreadsheet.csv", prey="counter", predator="counter / 2"
    )
    assert series["prey"].count("time").values.tolist() == [2, 3, 4]
    assert series["predator"][2].values.tolist() == [0, 0.5, 1, 1.5]


def test_faults_in_published_files_are_stated(published):
    with pytest.raises(InputError, match="row 34: time runs backwards"):
        lvfit.read(published / "veilleux_vr.raw_fixed.txt", time=1, prey=2, predator=3)
    with pytest.raises(InputError, match="duplicate time.*'Treatment'.*`where=`"):
        lvfit.read(published / "huffaker_1963.csv")
    with pytest.raises(
        InputError, match="different wolf_gain_from_food.*'wolf_gain_from_food': 15"
    ):
        lvfit.fit("logistic", published / "mesa_batch_run.csv")
