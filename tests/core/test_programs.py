import jax
import numpy as np

from lvfit.core import programs


def test_a_stored_program_runs_without_its_python(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "folder", tmp_path)
    given = (np.float32([1, 2]),)
    programs.traced("double", lambda x: {"twice": 2 * x}, given, "cpu")
    assert programs.traced("double", None, given, "cpu")(*given)["twice"].tolist() == [2, 4]


def test_a_program_that_cannot_be_stored_still_runs(tmp_path, monkeypatch):
    def by_the_host(x):
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    monkeypatch.setattr(programs, "folder", tmp_path)
    given = (np.float32([1, 2]),)
    assert programs.traced("negate", by_the_host, given, "cpu")(*given).tolist() == [-1, -2]
    assert not list(tmp_path.iterdir())
