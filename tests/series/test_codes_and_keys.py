import numpy as np
import pandas as pd
import pytest

import lvfit
from lvfit import InputError
from lvfit.series.read import read_series

HARES = [56, 83, 140, 210, 235, 137, 47, 34]
WINTER = [0.03, 1.36, 1.22, -0.51, -0.3, -1.7, 0.8, 0.1]


def frame(column=None, value=None):
    found = pd.DataFrame({"year": range(8), "hare": HARES, "lynx": HARES[::-1], "winter": WINTER})
    if column:
        found[column] = found[column].astype(float).mask(found["year"] == 3, value)
    return found


@pytest.mark.parametrize("code", [-9999, -999.9, -99, -9, 999, 9999, -32768, 9.97e36])
@pytest.mark.parametrize(("column", "name"), [("hare", "prey"), ("winter", "winter")])
def test_a_code_is_a_question_and_then_a_gap(code, column, name):
    with pytest.raises(InputError, match=f"row 4: '{column}'.*`missing="):
        lvfit.read(frame(column, code), keep=["winter"])
    series = lvfit.read(frame(column, code), missing=code, keep=["winter"])
    assert np.flatnonzero(series[name].isnull()).tolist() == [3]


def test_a_fit_asks_about_a_covariate_that_was_read_before():
    series = lvfit.read(frame("winter", -9999))
    with pytest.raises(InputError, match="`missing=-9999`"):
        read_series(series, keep=["winter"])
    real = lvfit.read(frame("winter", -9999), missing="none")
    assert read_series(real, keep=["winter"])["winter"].min() == -9999
    assert lvfit.read(series, missing=-9999)["winter"].isnull().sum() == 1


def test_codes_may_be_text_and_leave_times_and_runs_alone(read):
    series = read("run,t,hare,lynx\n0,0,5,M\n0,1,0,m\n0,2,7,3\n", missing=[0, "M"])
    np.testing.assert_array_equal(series["prey"], [[5, np.nan, 7]])
    np.testing.assert_array_equal(series["predator"], [[np.nan, np.nan, 3]])


def test_values_that_could_be_measurements_are_read():
    assert lvfit.read(frame("hare", 99))["prey"][0, 3] == 99
    noisy = lvfit.read(frame("hare", -0.4))
    assert noisy["prey"][0, 3] == -0.4
    with pytest.raises(InputError, match=r"prey is negative \(-0.4\) at time 3.*normal"):
        lvfit.summarise(noisy)
    with pytest.raises(InputError, match="`missing=-1`"):
        lvfit.read(frame("hare", -1))


@pytest.mark.parametrize(
    ("title", "codes", "options"),
    [
        ("species", (101, 102), {"count": "count"}),
        ("species", (2, 3), {}),  # These are also the numbers of columns.
        ("kind", (1, 2), {"count": "count"}),
        ("kind", (10, 101), {}),
    ],
)
def test_species_may_have_numbers_for_labels(title, codes, options):
    long = pd.DataFrame(
        {"year": [*range(8)] * 2, title: np.repeat(codes, 8), "count": HARES + HARES[::-1]}
    )
    series = lvfit.read(long, prey=codes[0], predator=str(codes[1]), **options)
    assert series["prey"].values.tolist() == [HARES]
    assert series["predator"].values.tolist() == [HARES[::-1]]


def test_several_keys_give_a_run_for_each_combination():
    runs = pd.concat(
        frame().assign(cell=row, seed=seed, hare=np.add(HARES, 10 * row + seed))
        for row in (1, 2)
        for seed in (-3, 4)
    ).reset_index(drop=True)
    with pytest.raises(InputError, match=r"`run=\['cell', 'seed'\]`"):
        lvfit.read(runs)
    series = lvfit.read(runs, run=["cell", "seed"])
    assert series["run"].values.tolist() == ["1, -3", "1, 4", "2, -3", "2, 4"]
    assert series["prey"].values[:, 0].tolist() == [63, 70, 73, 80]
    assert series["cell"].values.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("cell", ["NA", "#REF!"])
def test_a_lost_key_makes_no_new_run(read, cell):
    with pytest.raises(InputError, match=f"row 3: '{cell}' in 'run' names no run"):
        read(f"run,t,hare,lynx\n1,0,5,2\n{cell},1,6,3\n1,2,7,3\n")
