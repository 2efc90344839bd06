"""New settings on a running node. tests/cli/test_serving.py sends the signal."""

import os
import threading

import pytest

from rusage_exporter.node import compat
from tests.support.exporters import eventually, settings

UNIT = "--unit=mine=work-{jobid}.service"


def reconfigure(exporter, machine, *flags):
    exporter.exporter.reconfigure(settings("node", *machine.flags, *flags))


def test_new_way_to_show_jobs_applies_to_ended_ones_and_keeps_counts(machine, node):
    ended, _ = machine.slurm_job(1), machine.slurm_job(2)
    machine.io(20, 0, 0)
    machine.io(21, 100, 0)
    exporter = node(machine)
    exporter.scrape()
    machine.remove(ended)
    machine.kill(10, 11, 21)
    exporter.scrape()
    reconfigure(exporter, machine, "--hide-users", "--linger=10m", "--compat=jobstats")
    page = exporter.scrape(after=500)
    assert page.users() == {"1": None, "2": None}
    assert b"alice" not in exporter.exporter.serve_jobs().body
    assert "\ncgroup_cpu_user_seconds" in page.text
    # Only the reader that saw the task knows this.
    assert page.value("job_io_read_bytes_total", jobid="2") == 100
    reconfigure(exporter, machine)
    page = exporter.scrape()
    assert (page.users(), "\ncgroup_" in page.text) == ({"2": "alice"}, False)


def test_new_way_to_find_jobs_ends_none_and_leaks_nothing(machine, node):
    ended, running = machine.slurm_job(1, cpu=42), machine.slurm_job(2)
    for unit in ("work-3.service", "xcecd-worker-4.service"):
        machine.usage(unit)
    exporter = node(machine)
    exporter.exporter.start()
    assert exporter.scrape().jobids() == {"1", "2", "4"}
    # The event thread must not see a change half made, which the kernel never shows.
    with exporter.exporter._lock:
        machine.remove(ended)
        machine.kill(10, 11)
    held = []
    for flags in ([UNIT], [], [UNIT]):
        reconfigure(exporter, machine, *flags)
        with exporter.exporter._lock:
            held.append((len(os.listdir("/proc/self/fd")), threading.active_count()))
    assert all(last <= first for first, last in zip(held[0], held[2]))
    page = exporter.scrape()
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 42, "2": 10, "3": 10}
    assert page.by("jobid", "job_end_time_seconds").keys() == {"1"}
    assert page.by("scheduler", "node_jobs") == {"slurm": 1, "mine": 1}
    with exporter.exporter._lock:
        machine.usage(running, cpu=77, populated=0)
    eventually(lambda: exporter.scrape().value("job_usage_final", jobid="2"))


def test_failure_leaves_the_old_settings_in_force(machine, node, monkeypatch):
    machine.slurm_job(1)
    machine.usage("work-3.service")
    exporter = node(machine)
    monkeypatch.delattr(compat, "publisher")
    with pytest.raises(AttributeError):
        reconfigure(exporter, machine, UNIT, "--hide-users", "--compat=jobstats")
    assert exporter.scrape().users() == {"1": "alice"}
    assert exporter.scrape().jobids() == {"1"}
