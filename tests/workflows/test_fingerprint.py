import pytest

import lvfit
from lvfit.workflows.fingerprint import fingerprint

SCRIPT = """
import jax
import numpy as np
import lvfit

LIMIT, TABLE, K, runs = 11, np.array([12.0]), 300, 8

@jax.jit
def helper(value, scale=13):
    return value * scale + 14

def made(enclosed):
    class Own(lvfit.WellMixed):
        step_length = 15

        @staticmethod
        def fixed():
            return 16

        @property
        def derived(self):
            return 17 * self.K

        def census(self, world, engine):
            def rule(count):
                return helper(count) + 18 + LIMIT + TABLE[0] + enclosed

            return super().census(world, engine) | {"name19": rule(world.prey.count)}

    return Own

Own = made(20)
"""


def defined(script):
    space = {"__name__": "__main__"}
    exec(script, space)
    return space["Own"]


@pytest.mark.parametrize("constant", range(11, 21))
def test_an_edit_anywhere_in_a_scripts_rules_is_noticed(constant):
    edited = SCRIPT.replace(str(constant), "99")
    assert edited != SCRIPT and fingerprint(defined(edited)) != fingerprint(defined(SCRIPT))


def test_a_script_extends_its_sweep_but_not_with_other_rules(tmp_path):
    def swept(script, runs):
        return lvfit.sweep(defined(script), {"K": [300]}, tmp_path, runs=runs, steps=2)

    swept(SCRIPT, 2)
    assert swept("# More runs.\n" + SCRIPT.replace("300, 8", "400, 16"), 3).runs == 3
    with pytest.raises(lvfit.InputError, match="changed settings .model was Own"):
        swept(SCRIPT.replace("18", "99"), 3)
