import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lvfit
from lvfit import InputError


def made_up(random, a=0.6, h=0.05, precision=None, trials=60):
    offered = np.resize([4, 8, 16, 32, 64, 128], trials)
    share = a / (1 + a * h * offered)
    share = random.beta(share * precision, (1 - share) * precision) if precision else share
    return pd.DataFrame({"offered": offered, "eaten": random.binomial(offered, share)})


@pytest.mark.slow
def test_default_intervals_allow_for_overdispersion_and_binomial_ones_do_not():
    random, covered = np.random.default_rng(0), {None: [], "binomial": []}
    for _ in range(30):
        trials = made_up(random, precision=6)
        for noise, found in covered.items():
            found.append(
                lvfit.response(trials, duration=1, replaced=True, noise=noise)
                .parameters["h"]
                .covers(0.05)
            )
    assert np.mean(covered[None]) >= 0.87 and np.mean(covered["binomial"]) <= 0.75


def test_the_beta_binomial_likelihood_is_scipys():
    frame = made_up(np.random.default_rng(1), precision=6)
    fit = lvfit.response(frame, duration=1, replaced=False)
    share, size = (
        fit.expected(frame["offered"]) / frame["offered"],
        fit.values["overdispersion"] ** -2,
    )
    assert fit.log_likelihood == pytest.approx(
        stats.betabinom.logpmf(
            frame["eaten"], frame["offered"], share * size, (1 - share) * size
        ).sum(),
        abs=1e-3,
    )


def test_groups_differ_where_they_should_and_survive_saving(tmp_path):
    random = np.random.default_rng(2)
    frame = pd.concat(
        [
            made_up(random, h=h).assign(kind=label)
            for label, h in (("$cold_", 0.1), ("_warm$", 0.04))
        ]
    )
    fit = lvfit.response(frame, duration=1, replaced=True, group="kind")
    attack, handling = fit.differences
    assert attack.p_value > 0.05 and attack.difference.covers(0)
    assert handling.p_value < 1e-4 and handling.difference.covers(-0.06)
    assert lvfit.read(fit.save(tmp_path / "trials.nc")).to_dict() == fit.to_dict()
    assert "$cold_" in lvfit.plot.save(
        lvfit.plot.response(fit), tmp_path / "a.svg"
    ).read_text().replace("\\$", "$")


@pytest.mark.parametrize(
    ("eaten", "options", "cause"),
    [
        ([1, 9, 2, 3, 4], {}, r"row 2: more were eaten \(9\) than offered \(5\).*`replaced=True`"),
        ([1, 2.5, 2, 3, 4], {}, "row 2: 2.5 eaten is not a whole number"),
        ([1, -2, 2, 3, 4], {}, "row 2: 'eaten' is negative"),
        ([0, 0, 0, 0, 0], {}, "no prey were eaten"),
        ([1, 2, 2, None, None], {}, "too few rows"),
        ([1, 2, 2, 3, 4], {"replaced": None}, "`replaced=True` or `replaced=False`"),
        ([1, 2, 2, 3, 4], {"duration": None}, "`duration=`"),
    ],
)
def test_bad_trials_name_the_row_and_remedy(eaten, options, cause):
    with pytest.raises(InputError, match=cause):
        lvfit.response(
            {"offered": [5, 5, 9, 9, 20], "eaten": eaten},
            **{"duration": 1, "replaced": False} | options,
        )


@pytest.mark.slow
def test_trials_on_agents_recover_the_true_response_beside_free_runs():
    fit = lvfit.response(lvfit.WellMixed(), predators=[1, 3])
    assert [fit.values["a"], fit.values["h"]] == pytest.approx([0.32, 0.0174], rel=0.05)
    free = fit.free_runs
    np.testing.assert_allclose(free["rate"][2:-2], fit.rate(free["prey"][2:-2]), rtol=0.08)
    depleted = lvfit.response(
        lvfit.feeding_trials(lvfit.WellMixed(), predators=3, replaced=False, replicates=40)
    )
    assert [depleted.values["a"], depleted.values["h"]] == pytest.approx([0.32, 0.0174], rel=0.05)


def test_counts_with_rounding_error_are_whole():
    shares = {"offered": [25, 50, 100], "eaten": [0.56 * 25, 0.28 * 50, 0.28 * 100]}
    assert lvfit.read_trials(shares, duration=1, replaced=False).eaten.tolist() == [14, 14, 28]


def summarised(trials, **statistics):
    return trials.groupby("offered")["eaten"].agg(**statistics).round(2).reset_index()


@pytest.mark.parametrize(
    ("statistics", "options"),
    [
        ({"eaten_mean": "mean", "eaten_se": "sem", "n": "size"}, {}),
        ({"Mean": "mean", "SD": "std"}, {"sample_size": 10}),
        ({"y": "mean", "e": "sem", "k": "size"}, {"eaten": "y", "se": "e", "sample_size": "k"}),
    ],
)
def test_means_give_the_fit_of_the_trials_behind_them(statistics, options):
    trials = made_up(np.random.default_rng(1), precision=6)
    means = summarised(trials, **statistics)
    for noise, share_of_interval in (("binomial", 1e-3), (None, 0.15)):
        design = {"duration": 1, "replaced": False, "noise": noise}
        found = lvfit.response(means, **design, **options).to_pandas().loc[["a", "h"]]
        expected = lvfit.response(trials, **design).to_pandas().loc[["a", "h"]]
        misses = (found - expected).div(expected["upper"] - expected["lower"], axis=0)
        assert np.abs(misses.to_numpy()).max() < share_of_interval


@pytest.mark.parametrize(
    ("statistics", "cause"),
    [
        ({"eaten": "median", "se": "sem"}, "`sample_size=`"),
        ({"mean_eaten": "mean", "n": "size"}, "`se=` or `sd=`"),
        ({"mean": "mean", "se": "std", "n": "size"}, "cannot have a standard deviation"),
    ],
)
def test_means_need_their_number_and_a_possible_spread(statistics, cause):
    means = summarised(made_up(np.random.default_rng(1), precision=6), **statistics)
    with pytest.raises(InputError, match=cause):
        lvfit.read_trials(means, duration=1, replaced=False)


def test_shares_are_not_taken_for_means():
    shares = {"offered": [5, 10, 20], "mean": [0.7, 0.6, 0.45], "se": [0.04] * 3, "n": [20] * 3}
    with pytest.raises(InputError, match="not a rate or a share"):
        lvfit.read_trials(shares, duration=1, replaced=False)
