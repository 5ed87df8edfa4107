"""A column is chosen only if its whole name is understood, and a row with a time is data."""

import json

import numpy as np
import pytest

import lvfit
from lvfit import InputError


def table(header, *columns):
    return (
        header
        + "\n"
        + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    )


def notes(series):
    return " ".join(json.loads(series.attrs["notes"]))


YEARS, HARES, LYNX, OTHER = [1900, 1901, 1902, 1903], [30, 47, 70, 36], [4, 6, 9, 35], [3, 5, 2, 7]
NETLOGO = '"BehaviorSpace results (NetLogo 6.4.0)","x"\n"a.nlogo"\n"min-x","max-x"\n"-25","25"\n'


@pytest.mark.parametrize(
    "name",
    ["(std) count sheep", "SEM hares", "prey_sd", "prey_cv", "hare (SE)", "hare (%)", "hare (kg)"]
    + ["hare size", "hare plots", "prey per predator", "log hare", "hare_q95", "Hare (ha)"],
)
def test_a_name_that_is_only_partly_understood_is_a_question(read, name):
    with pytest.raises(InputError, match=r"\(column 2\).*`prey=`"):
        read(table(f"year,{name},lynx", YEARS, OTHER, LYNX))
    series = read(table(f"year,{name},hares,lynx", YEARS, OTHER, HARES, LYNX))
    assert series["prey"][0].values.tolist() == HARES


@pytest.mark.parametrize(
    "name",
    ["nb_preys", "No. of hares", "hare (ind/km2)", "hares per km2", "Hare population size"]
    + ["hare (ind km-2)", "count sheep", "algae (10^6 cells/ml)"],
)
def test_a_name_that_is_wholly_understood_needs_no_option(read, name):
    series = read(table(f"year,prey min_of each.energy,{name},lynx", YEARS, OTHER, HARES, LYNX))
    assert series["prey"][0].values.tolist() == HARES


@pytest.mark.parametrize(
    "header",
    ["prey_mean,prey_n", "prey_typical,prey_count", "hare (mean),hare (n)", "Mean hares,SEM hares"]
    + ["(mean) count sheep,(std) count sheep"],
)
def test_a_sample_size_or_a_spread_is_never_taken_for_the_count(read, header):
    text = table(f"year,{header},lynx", YEARS, HARES, OTHER, LYNX)
    with pytest.raises(InputError, match=r"ambiguous.*\(column 2\)"):
        read(text)
    assert read(text, prey=2)["prey"][0].values.tolist() == HARES


def test_means_get_a_caution(read):
    text = NETLOGO + table(
        '"[step]","(mean) count sheep","(mean) count wolves"', YEARS, HARES, LYNX
    )
    assert "mean over runs looks damped" in notes(read(text, prey=2, predator=3))


def test_a_second_header_row_is_part_of_the_names(read):
    with pytest.raises(InputError, match=r"'hare \(n\)' \(column 2\) or 'hare \(mean\)'"):
        read(table("year,hare,,lynx\n,n,mean,", YEARS, OTHER, HARES, LYNX))


def test_a_slider_is_no_count(read):
    text = table("step,number-of-sheep,count sheep,count wolves", YEARS, [50] * 4, HARES, LYNX)
    assert read(text)["prey"][0].values.tolist() == HARES
    with pytest.raises(InputError, match="whether 'number-of-sheep'"):
        read(text.replace("count sheep", "count turtles"))


@pytest.mark.parametrize("header", ["year,species,mean,n", "year,species,biomass,n"])
def test_a_long_tables_sample_size_is_a_question(read, header):
    kinds = ["hare"] * 4 + ["lynx"] * 4
    with pytest.raises(InputError, match="count column is ambiguous"):
        read(table(header, YEARS * 2, kinds, HARES + LYNX, OTHER * 2))


def test_letters_with_rivals_are_a_question(read):
    with pytest.raises(InputError, match="`prey=`"):
        read(table("day,N,P,daphnia", YEARS, HARES, LYNX, OTHER))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("year,wolves,moose,ticks (per moose)", (YEARS, LYNX, HARES, OTHER)),
        ("cycle,nb_preys,nb_predators", (YEARS, HARES, LYNX)),
        (",Wolves,Sheep,Grass", (YEARS, LYNX, HARES, [300, 302, 305, 306])),
        ("year,plots,hare,lynx", (YEARS, OTHER, HARES, LYNX)),
        ("year,hare,lynx,rain by month,,,,,", (YEARS, HARES, LYNX, *[OTHER] * 6)),
    ],
)
def test_ordinary_headers_need_no_option(read, header, columns):
    series = read(table(header, *columns))
    assert series["time"].values.tolist() == YEARS and series["prey"].values.tolist() == [HARES]


def test_an_index_is_not_the_time_beside_a_column_that_may_be(read):
    with pytest.raises(InputError, match="'Jahr'"):
        read(table(",Jahr,hare,lynx", range(4), [1900, 1901, 1905, 1906], HARES, LYNX))


def test_an_ensemble_from_agents_jl(read):
    text = table("time,count_sheep,count_wolf,ensemble", [0, 1, 0, 1], HARES, LYNX, [1, 1, 2, 2])
    assert read(text)["prey"].values.tolist() == [HARES[:2], HARES[2:]]


def test_mesas_rows_for_each_agent(read):
    header = "RunId,iteration,Step,Sheep,Wolves,AgentID,energy"
    text = table(header, [0] * 4, [0] * 4, [0, 0, 1, 1], [9, 9, 8, 8], [2] * 4, [1, 2, 1, 2], OTHER)
    series = read(text)
    assert series["prey"].values.tolist() == [[9, 8]] and "energy" not in series
    assert "2 rows (3, 5): further agents" in notes(series)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,0,1,2\nprey,3,4,5\npredator,1,2,3\n", "transposed"),
        (
            NETLOGO + '"[reporter]","[run number]","[step]","[0]","[1]"\n'
            '"(list count sheep count wolves)",1,0,150,33\n'
            '"(list count sheep count wolves)",1,1,170,38\n',
            "output of lists",
        ),
        (
            NETLOGO
            + table(
                "[run number],[step],count sheep,count wolves", range(4), [500] * 4, HARES, LYNX
            ),
            "only final values",
        ),
        ("year\thare\tlynx\n1900\t950\t40\n1901\t1.200\t61\n", "row 3: '1.200' is ambiguous"),
        ("year,hare,lynx\n1900,950,40\n1901,1.200,61\n", "row 3: '1.200' is ambiguous"),
    ],
)
def test_the_real_cause_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "labels",
    [
        ("#1", "#2"),
        ("Yellowstone", "Grand Teton"),
        ("ND", "SD"),
        ("Mean Creek", "Total"),
        ("# 1", "Sum"),
    ],
)
def test_a_row_with_a_time_and_counts_is_data_whatever_its_label(read, labels):
    sites = np.repeat(labels, 4)
    text = table("site,year,hare,lynx", sites, YEARS * 2, HARES * 2, LYNX * 2)
    series = read(text + "# checked, twice\nTotal,,366,108\n#x,later,1,2\n".replace("later", ""))
    assert set(series["run"].values) == set(labels) and series["prey"].count() == 8
    assert "1 row (10): text" in notes(series) and "2 rows (11, 12): a comment" in notes(series)


def test_a_total_that_also_sums_the_years(read):
    text = table("site,year,hare,lynx", "aaaa", YEARS, HARES, LYNX) + "Total,7606,183,54\n"
    assert read(text)["prey"].values.tolist() == [HARES]


def test_every_column_is_kept_or_named_with_its_reason(read):
    header = "year,hare,lynx,snow,observer,area"
    series = read(table(header, YEARS, HARES, LYNX, [1, 2, 3, "NA yet"], "abcd", [7] * 4))
    np.testing.assert_array_equal(series["snow"], [[1, 2, 3, np.nan]])
    assert "('observer'): not all numbers" in notes(series)
    assert "('area'): the same in every row" in notes(series)


def test_a_fit_counts_every_missing_value(pelts):
    holed = pelts.copy(deep=True)
    holed["predator"][0, [4, 9]] = holed["prey"][0, 9] = np.nan
    fit = lvfit.fit("lotka-volterra", holed, method="trajectory", intervals=False)
    assert "Skipped 3 missing values." in fit.notes


def test_a_mask_marks_gaps():
    prey = np.ma.masked_equal([3, -999, 5], -999)
    np.testing.assert_array_equal(
        lvfit.from_arrays([0, 1, 2], prey, LYNX[:3])["prey"], [[3, np.nan, 5]]
    )


def trials(write_text, header, *columns, **options):
    path = write_text(table(header, *columns))
    return lvfit.read_trials(path, replaced=True, duration=1, **options)


@pytest.mark.parametrize("name", ["predator_id", "fish ID", "tank", "temperature (C)"])
def test_an_identifier_is_no_number_of_predators(write_text, name):
    assert (trials(write_text, f"{name},density,eaten", OTHER, HARES, LYNX).predators == 1).all()


@pytest.mark.parametrize("name", ["predators_per_tank", "No. of predators", "Npredator"])
def test_a_number_of_predators_is_used(write_text, name):
    assert (
        trials(write_text, f"{name},density,eaten", OTHER, HARES, LYNX).predators.tolist() == OTHER
    )


@pytest.mark.parametrize(
    "name", ["predator (mm)", "predator", "crabs", "n_fish", "fish_per_tank", "P"]
)
def test_a_column_that_could_count_predators_is_a_question(write_text, name):
    with pytest.raises(InputError, match=r"\(column 1\).*`predators=`"):
        trials(write_text, f"{name},density,eaten", OTHER, HARES, LYNX)
    assert len(trials(write_text, f"{name},density,eaten", OTHER, HARES, LYNX, predators=1)) == 4


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("prey_remaining,eaten", "offered"),
        ("density,not_eaten", "eaten"),
        ("density,% eaten", "eaten"),
    ],
)
def test_what_was_left_is_not_what_was_offered_or_eaten(write_text, header, role):
    with pytest.raises(InputError, match=f"`{role}=`"):
        trials(write_text, header, HARES, LYNX)


@pytest.mark.parametrize("labels", ["1234", "abcd"])
def test_a_total_of_trials_is_no_trial(write_text, labels):
    found = trials(write_text, "tank,density,eaten", [*labels, "Total"], [*HARES, 183], [*LYNX, 54])
    assert found.eaten.tolist() == LYNX and "1 row (6): a comment or a total" in found.notes[1]


def test_the_command_line_names_its_own_options(cli, write_text):
    status, _, error = cli("fit", write_text(table("wolves,sheep", LYNX, HARES)))
    assert status == 2 and "with --time, or give --time none" in error
