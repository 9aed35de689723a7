"""Many sites, several devices and processes, lanes, checkpoints and memory limits."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxocc as jo
from jaxocc.data import formula
from jaxocc.inference import checkpoints, running
from jaxocc.kernels import devices
from jaxocc.models import predictor
from tests.support import ROOT, long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x + C(region)", "~ rain"), jo.Detection("~ wind"))


def many_sites(count=12_000):
    frame = simulated(count)
    return frame.assign(region=frame["site"] * 3 // count)


def answers(fit):
    return [fit.loglik, fit.aicc, *fit.coef["estimate"], *fit.coef["se"]]


def elsewhere(code, *arguments, devices=1):
    command = [
        sys.executable,
        "-c",
        f"import sys, json, jax\nfrom tests.test_scale import *\n{code}",
        *map(str, arguments),
    ]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def result_of(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def everything():
    fit = jo.fit(MODEL, long(many_sites()))
    small = jo.fit(MODEL, long(many_sites(120)))
    parts = [
        answers(fit),
        fit.trend().to_numpy(),
        jo.bootstrap(small, 20).coef["se"],
        jo.bootstrap(fit, 3).coef["se"],
    ]
    return len(fit.likelihood.sites[0].y.sharding.device_set), np.concatenate(
        [np.ravel(each) for each in parts]
    ).tolist()


def test_two_devices_equal_one():
    process = elsewhere("print(json.dumps(everything()))", devices=2)
    expected = everything()[1]
    used, values = result_of(process)
    assert used == 2
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-6)
    assert values[0] == pytest.approx(expected[0], abs=1e-6)


def test_two_processes_equal_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = """
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
frame = many_sites()
frame = frame[(frame["site"] < 7000) == (rank == 0)]
frame = frame[frame["visit"] < 3 + rank]
fit = jo.fit_distributed(MODEL, long(frame))
print(json.dumps([answers(fit), len(fit.states())]))
"""
    with elsewhere(code, address, 0) as first, elsewhere(code, address, 1) as second:
        try:
            results = [result_of(first), result_of(second)]
        finally:
            first.kill(), second.kill()
    expected = answers(jo.fit(MODEL, long(many_sites().query("site >= 7000 or visit < 3"))))
    assert results[0][0] == results[1][0] and [each[1] for each in results] == [28_000, 20_000]
    np.testing.assert_allclose(results[0][0], expected, rtol=1e-5, atol=1e-6)
    assert results[0][0][0] == pytest.approx(expected[0], abs=1e-6)


def test_a_pilot_sample_and_chunked_designs_change_nothing(monkeypatch):
    frame = many_sites(40_000)
    fit = jo.fit(MODEL.replace(p="~ wind + C(season)"), long(frame))
    assert fit.likelihood.thinned() is not None
    monkeypatch.setattr(type(fit.likelihood), "thinned", lambda _: None)
    monkeypatch.setattr(formula, "LONG", np.inf)
    monkeypatch.setattr(predictor, "CHUNK", 10**9)
    np.testing.assert_allclose(
        answers(fit), answers(jo.fit(fit.model, fit.surveys)), rtol=1e-5, atol=1e-6
    )


def test_merging_identical_sites_changes_nothing():
    likelihood = jo.likelihood(
        jo.Occupancy(jo.Dynamic(), jo.Detection("~ C(visit)")), long(simulated(12_000, 2))
    )
    assert (
        np.count_nonzero(likelihood.compact[0].weight) <= 64
        and likelihood.compact[0].weight.sum() == 12_000
    )
    fit = jo.fit(likelihood.model, likelihood.selection.surveys)
    assert fit.loglik == pytest.approx(float(likelihood(fit.coef["estimate"].to_numpy())), abs=1e-8)


def test_the_vectorised_lanes_of_a_gpu_give_the_same_answers(monkeypatch):
    fit = jo.fit(MODEL, long(many_sites(120)))
    expected = jo.bootstrap(fit, 20, "parametric").draws
    monkeypatch.setattr(running, "lanes_pay", lambda: True)
    pd.testing.assert_frame_equal(jo.bootstrap(fit, 20, "parametric").draws, expected, atol=1e-6)


def test_an_interrupted_batch_resumes(tmp_path, monkeypatch):
    fit, done, execute = jo.fit(MODEL, long(many_sites(120))), [], running._one_by_one
    expected = jo.bootstrap(fit, 100).draws

    def counted(runs):
        done.extend(runs)
        if len(done) == 64:
            raise KeyboardInterrupt
        return execute(runs)

    monkeypatch.setattr(running, "_one_by_one", counted)
    monkeypatch.setattr(checkpoints, "CHUNK", 16)
    with pytest.raises(KeyboardInterrupt), jo.checkpoint(tmp_path / "progress"):
        jo.bootstrap(fit, 100)
    with jo.checkpoint(tmp_path / "progress"):
        pd.testing.assert_frame_equal(jo.bootstrap(fit, 100).draws, expected)
        assert len(done) == 116
        assert not jo.bootstrap(fit, 100, seed=1).draws.equals(expected)


def test_a_job_too_large_is_refused_with_its_size(monkeypatch):
    with pytest.raises(jo.InputError, match=r"about 4,800\.0 GB"):
        jo.Surveys.planned(10**9, 4, 10)
    monkeypatch.setattr(devices, "host_memory", lambda: 1e8)
    with pytest.raises(jo.InputError, match=r"C\(region\)' would need about 0\.[2-4] GB"):
        jo.fit(
            MODEL.replace(p="~ C(region)"),
            long(many_sites(20_000).assign(region=lambda rows: rows["site"] % 100)),
        )
