import pytest

from rusage_exporter.node import gpus as nvidia
from tests.support.gpus import LOST
from tests.support.machine import SCOPE


@pytest.fixture(autouse=True)
def job(machine):
    machine.slurm_job(7)
    machine.cgroup(SCOPE, {"memory.stat": ""})


def test_node_without_a_driver_hears_nothing_of_gpus(machine, doctor):
    assert not [name for name in doctor(machine) if name.startswith("gpu")]


@pytest.mark.parametrize("remedy", [None, "run/gpustat/.keep", "proc/1/environ"])
def test_idle_gpus_need_a_prolog_or_the_environments(machine, gpus, doctor, remedy):
    gpus[3].instance(0)
    machine.write({remedy: ""} if remedy else {})
    checks = doctor(machine)
    assert checks["gpu.driver"]["message"] == "NVML shows 3 whole GPUs and 1 MIG instance"
    assert checks.trouble == ({} if remedy else {"gpu.assignment": "warn"})


def test_driver_that_fails(machine, gpus, doctor):
    gpus.driver.set(init="!18")
    checks = doctor(machine)
    assert checks.trouble == {"gpu.driver": "fail"}
    assert "version mismatch" in checks["gpu.driver"]["message"]


def test_gpu_that_is_lost(machine, gpus, doctor):
    gpus[1].set(handle=LOST)
    check = doctor(machine)["gpu.driver"]
    assert (check["status"], "GPU is lost" in check["message"]) == ("warn", True)


@pytest.mark.parametrize(
    ("kind", "status"), [("auto", "warn"), ("nvidia", "fail"), ("none", "skip")]
)
def test_without_the_extra(machine, gpus, doctor, monkeypatch, kind, status):
    monkeypatch.setattr(nvidia, "has_binding", lambda: False)
    assert doctor(machine, f"--gpu={kind}")["gpu.driver"]["status"] == status
