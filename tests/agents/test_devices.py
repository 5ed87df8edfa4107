"""`make gpu` runs this file and the benchmark. Without a GPU, its GPU tests are skipped."""

import os
import subprocess
import sys

import jax
import pytest

import lvfit

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")


@pytest.mark.parametrize("form", ["loop", "array"])
@pytest.mark.slow
def test_work_spreads_over_all_local_devices(form, tmp_path):
    script = f"""
import lvfit
from lvfit.agents.stepping import advancer
runs = lvfit.simulate(lvfit.WellMixed(), 50, 14, device="cpu", form={form!r})
lvfit.write(runs, {str(tmp_path / "runs.nc")!r})
print(len({{signature[0] for signature in advancer({form!r})._compiled}}))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    spread = lvfit.read(tmp_path / "runs.nc")
    assert (done.stdout.strip(), spread.attrs["device"]) == ("3", "3 x cpu")
    assert spread.equals(lvfit.simulate(lvfit.WellMixed(), 50, 14, device="cpu", form=form))


@needs_gpu
@pytest.mark.parametrize(
    "model", [lvfit.WolfSheep(cap=500), lvfit.RabbitFox()], ids=lambda model: model.name
)
def test_integer_models_give_the_cpus_results_on_a_gpu(model):
    on_gpu, on_cpu = (lvfit.simulate(model, 500, 64, device=device) for device in ("gpu", "cpu"))
    assert "gpu" in on_gpu.attrs["device"] and on_gpu.equals(on_cpu)


@needs_gpu
@pytest.mark.parametrize("model", [lvfit.Steppe, lvfit.Herds, lvfit.WellMixed])
def test_real_valued_models_pass_the_check_on_a_gpu(model):
    assert "forms agree" in lvfit.check(model)[-1]


@needs_gpu
def test_fits_batch_on_a_gpu(pelts):
    fit = lvfit.fit(lvfit.LotkaVolterra, pelts, method="trajectory", device="gpu", intervals=False)
    assert fit.log_likelihood == pytest.approx(-122.926, abs=0.001)
    assert fit.bootstrap(64)["alpha"].median() == pytest.approx(0.54, rel=0.2)
