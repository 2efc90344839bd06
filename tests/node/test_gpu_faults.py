"""A driver that is missing, hung or broken costs only the GPU series."""

import json
import subprocess
import sys
import threading

import psutil
import pytest

from rusage_exporter.node import gpus as nvidia
from rusage_exporter.node.gpus import meter
from tests.support.exporters import eventually, settings
from tests.support.gpus import CRASH, HANG, LOST, REFUSED, give
from tests.support.machine import GIB

BUSY, ENERGY = "job_gpu_utilization_ratio", "job_gpu_energy_joules_total"


@pytest.fixture
def job(machine, gpus):
    path = machine.slurm_job(7)
    give(machine, 71, SLURM_JOB_GPUS="0,1")
    gpus[0].run({71: GIB}, busy=50)
    return path


def helpers():
    psutil.PROCFS_PATH = "/proc"
    children = psutil.Process().children()
    alive = (child for child in children if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in alive if "gpus.driver" in " ".join(child.cmdline())]


def check_lost_only_gpus(page, reason):
    assert page.total("job_cpu_seconds_total") == 10
    assert page.value("job_memory_rss_bytes")
    assert "rusage_job_gpu" not in page.text
    assert page.value("source_up", source="nvml") == 0
    assert page.by("reason", "source_errors_total", source="nvml").keys() == {reason}


def test_without_a_driver_nothing_of_it_is_imported(machine):
    machine.slurm_job(7)
    program = (
        "import sys; from rusage_exporter.cli.main import main; main(); "
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", program, "node", "--once", *machine.flags]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 'jobid="7"' in result.stdout
    assert "nvml" not in result.stdout
    unwanted = ("pynvml", "rusage_exporter.node.gpus.")
    assert [name for name in result.stderr.split() if name.startswith(unwanted)] == []


@pytest.mark.parametrize("why", ["flag", "no driver", "no binding"])
def test_gpus_that_are_not_wanted_start_no_process(machine, job, node, monkeypatch, why):
    if why == "no driver":
        (machine.root / "proc/driver/nvidia/version").unlink()
    monkeypatch.setattr(nvidia, "has_binding", lambda: why != "no binding")
    page = node(machine, *["--gpu=none"] * (why == "flag")).scrape()
    assert ("nvml" in page.text, "gpu" in page.text, helpers()) == (False, False, [])


def test_driver_that_is_loaded_late(machine, job, node):
    version = machine.root / "proc/driver/nvidia/version"
    version.unlink()
    exporter = node(machine)
    assert exporter.scrape().find(BUSY) == []
    version.touch()
    assert exporter.scrape().by("gpu", BUSY) == {"0": 0.5, "1": 0}


def test_n10_node_that_lacks_the_library(machine, job, node, monkeypatch, tmp_path, caplog):
    # A file that cannot be loaded hides any real library.
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library" * 100)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    exporter = node(machine, "--gpu=nvidia")
    for _ in range(2):
        check_lost_only_gpus(exporter.scrape(after=60), "missing")
    assert caplog.text.count("NVML Shared Library Not Found") == 1


def test_binding_that_is_asked_for_and_missing(machine, job, node, monkeypatch, tmp_path, caplog):
    (tmp_path / "pynvml.py").write_text("raise ModuleNotFoundError('pynvml')")
    monkeypatch.syspath_prepend(tmp_path)
    check_lost_only_gpus(node(machine, "--gpu=nvidia").scrape(), "missing")
    assert "install rusage-exporter[gpu]" in caplog.text


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("!9", "missing"), ("!18", "unreadable"), (REFUSED, "permission"), (CRASH, "exit_status")],
)
def test_driver_that_fails_is_tried_again_after_a_minute(machine, gpus, job, node, fault, reason):
    gpus.driver.set(init=fault)
    exporter = node(machine)
    check_lost_only_gpus(exporter.scrape(), reason)
    gpus.driver.set(init="")
    check_lost_only_gpus(exporter.scrape(after=59), reason)
    assert helpers() == []
    assert exporter.scrape(after=1).value(BUSY, gpu="0") == 0.5


def test_lost_gpu_costs_only_its_own_series(machine, gpus, job, node):
    exporter = node(machine)
    exporter.scrape()
    gpus[1].set(handle=LOST)
    page = exporter.scrape()
    assert page.by("gpu", BUSY) == {"0": 0.5}
    assert page.value("source_errors_total", source="nvml", reason="unreadable") == 1
    (part,) = json.loads(exporter.exporter.serve_jobs().body)["parts"]
    assert {key: n for key, n in part["usage"].items() if "gpu" in key} == {"gpus": 2}


@pytest.mark.parametrize("kind", ["compute", "mps", "graphics"])
def test_list_of_processes_that_fails_is_not_an_empty_one(machine, gpus, job, node, kind):
    gpus[1].set(**{kind: REFUSED})
    page = node(machine).scrape()
    assert page.by("gpu", "job_gpu_memory_used_bytes") == {"0": GIB}
    assert page.value("source_errors_total", source="nvml", reason="permission") == 1


def test_hung_driver_is_given_up_and_no_energy_is_lost(machine, gpus, job, node, monkeypatch):
    exporter = node(machine)
    exporter.scrape()
    (hung,) = helpers()
    gpus[0].set(busy=HANG)
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0.05)
    check_lost_only_gpus(exporter.scrape(after=15), "timeout")
    # If these waited, the test would never end.
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 10**6)
    check_lost_only_gpus(exporter.scrape(after=15), "timeout")
    assert helpers() == [hung]
    check_lost_only_gpus(exporter.scrape(after=45), "timeout")
    eventually(lambda: helpers() == [])
    gpus[0].set(busy=70).joules(5900)
    page = exporter.scrape(after=60)
    assert (page.value(BUSY, gpu="0"), page.value(ENERGY, gpu="0")) == (0.7, 900)


def test_helper_that_cannot_be_killed_gets_no_successor(machine, gpus, job, node, monkeypatch):
    gpus.driver.set(init=HANG)
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0.05)
    exporter = node(machine)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "kill", lambda process: None)
        for _ in range(5):
            check_lost_only_gpus(exporter.scrape(after=60), "timeout")
    stuck = helpers()
    gpus.driver.set(init="")
    assert len(stuck) == 1
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 120)
    eventually(lambda: exporter.scrape(after=60).find(BUSY))


def test_driver_that_is_always_slow_is_one_scrape_behind(machine, job, node, monkeypatch):
    monkeypatch.setattr(meter, "PATIENCE_SECONDS", 0)
    exporter = node(machine)
    check_lost_only_gpus(exporter.scrape(), "timeout")
    assert eventually(lambda: exporter.scrape().value(BUSY, gpu="0")) == 0.5


def test_jobs_can_be_read_while_a_scrape_waits_for_the_driver(machine, gpus, job, node):
    gpus.driver.set(init=HANG)
    exporter, pages = node(machine), []
    scraping = threading.Thread(target=lambda: pages.append(exporter.scrape()))
    scraping.start()
    eventually(helpers)
    exporter.exporter.shed_descriptors()  # takes the lock that the reading of ending jobs needs
    assert pages == []
    gpus.driver.set(init="")
    scraping.join()
    assert pages[0].value(BUSY, gpu="0") == 0.5


def test_node_without_jobs_lets_go_of_the_driver(machine, job, node):
    exporter = node(machine)
    exporter.scrape()
    assert len(helpers()) == 1
    machine.remove(job)
    machine.kill(70, 71)
    assert exporter.scrape().find("source_up", source="nvml") == []
    eventually(lambda: helpers() == [])
    machine.slurm_job(8)
    give(machine, 81, SLURM_JOB_GPUS=3)
    assert exporter.scrape().by("gpu", BUSY) == {"3": 0}
    exporter.exporter.close()
    eventually(lambda: helpers() == [])


def test_reload_without_gpus_lets_go_of_the_driver_before_any_scrape(machine, job, node):
    exporter = node(machine)
    exporter.scrape()
    exporter.exporter.reconfigure(settings("node", *machine.flags, "--hide-users"))
    assert len(helpers()) == 1
    exporter.exporter.reconfigure(settings("node", *machine.flags, "--gpu=none"))
    eventually(lambda: helpers() == [])
