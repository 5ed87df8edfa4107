import gc
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import lvfit
from lvfit.cli.main import run

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "agg")
gc.set_threshold(200_000)  # As the command does: tracing makes many small objects.

ROOT = Path(__file__).parent.parent
PELTS = ROOT / "examples" / "lynx_hare.csv"


@pytest.fixture(autouse=True, scope="session")
def no_progress_bars():
    with lvfit.quiet():
        yield


@pytest.fixture(autouse=True, scope="session")
def shared_compilations(tmp_path_factory):
    """Parallel workers need many of the same kernels."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = tmp_path_factory.getbasetemp().parent / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(scope="session")
def published():
    """Other people's data sets, which keep their own licences and are not in this repository."""
    folder = Path(os.environ.get("LVFIT_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set LVFIT_DATA to the folder of published data sets")
    return folder


@pytest.fixture(scope="session")
def pelts():
    return lvfit.read(PELTS)


@pytest.fixture(scope="session")
def pelts_file():
    return PELTS


@pytest.fixture(scope="session")
def orbit():
    """The reference Lotka-Volterra orbit without noise, at times 0 to 50."""
    return lvfit.solve(lvfit.LotkaVolterra(), (40, 9), 50, times=np.arange(51)).series


@pytest.fixture(scope="session")
def mixed_runs():
    return lvfit.simulate(lvfit.WellMixed(), runs=10, seed=1)


@pytest.fixture(scope="session")
def mixed_fit(mixed_runs):
    return lvfit.fit(lvfit.RosenzweigMacArthur, mixed_runs)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its status, output (parsed if JSON) and errors."""

    def strictly(name):
        raise AssertionError(f"{name} is not JSON")

    def command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return (
            status,
            json.loads(out, parse_constant=strictly) if "--json" in arguments and out else out,
            err,
        )

    return command
