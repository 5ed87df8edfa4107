import json

import pandas as pd
import pytest

import lvfit

RESULTS = {
    "fit": lambda pelts: lvfit.fit("lotka-volterra", pelts, method="trajectory", intervals=False),
    "comparison": lambda pelts: lvfit.compare(
        pelts, ["lotka-volterra"], method="trajectory", intervals=False
    ),
    "summary": lvfit.summarise,
    "solution": lambda _: lvfit.solve(lvfit.LotkaVolterra(), (40, 9), 5),
    "bifurcation": lambda _: lvfit.bifurcation(lvfit.RosenzweigMacArthur(), cycles=0),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_results_share_their_conventions(kind, pelts):
    result = RESULTS[kind](pelts)
    assert repr(result) == str(result) and "<table" in result._repr_html_()
    assert isinstance(result.to_pandas(), pd.DataFrame) and len(result.to_pandas())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))


def test_a_users_text_stays_text_in_html(pelts):
    named = pelts.assign_attrs(notes=json.dumps(["Read <b>pelts</b>."]))
    assert "&lt;b&gt;pelts" in RESULTS["fit"](named)._repr_html_()
