"""With --hide-users, neither a name nor a uid leaves the node."""

import json
import re

import pytest

from rusage_exporter import packed_reply, protocol
from rusage_exporter.node.cgroups.finder import CgroupFinder
from rusage_exporter.web.server import Request
from tests.support.machine import MIB

USERS = re.compile("alice|bob|4200[12]")


@pytest.fixture
def busy(machine):
    """Each path has a uid, and each job something that gets its path logged."""
    slurm, unit = "slurm/uid_42001/job_1", "user.slice/user-42002.slice/xcecd-worker-2.service"
    machine.as_v1()
    for pid, path, uid in ((10, slurm, 42001), (20, unit, 42002)):
        machine.v1_job(path, pid, anon=0)
        machine.process(pid, "work", uid=uid, anon=50 * MIB)
    machine.cgroup(f"memory/{slurm}", {"memory.usage_in_bytes": "junk"})
    return machine


@pytest.mark.parametrize("dialect", ["none", "jobstats", "cgroup_exporter"])
@pytest.mark.parametrize("hidden", [True, False])
def test_page_report_and_log(busy, node, caplog, format_log, dialect, hidden):
    flags = [f"--compat={dialect}", "--slurm.steps", *["--hide-users"] * hidden]
    format_log(hide_users=hidden)
    exporter = node(busy, *flags)
    page, body = exporter.scrape(), exporter.exporter.serve_jobs().body
    parts = protocol.decode(body).parts
    series = " ".join(f"{s.labels} {s.value if 'uid' in s.name else ''}" for s in page.samples)
    places = " ".join(f"{part.user} {part.place}" for part in parts)
    assert [bool(USERS.search(text)) for text in (series, places, caplog.text)] == [not hidden] * 3
    assert caplog.text.count("/job_1") >= 2
    assert page.users() == ({"1": None, "2": None} if hidden else {"1": "alice", "2": "bob"})
    assert page.total("job_cpu_seconds_total") == 20
    assert len({part.place for part in parts}) == 2


def test_packed_reply(busy, node):
    request = Request("", {packed_reply.PARAMETER: packed_reply.FORM})
    shown, hidden = (
        node(busy, *flags).exporter.serve_jobs(request).body for flags in ([], ["--hide-users"])
    )
    columns = {**json.loads(hidden)["packed"], "rows": None}
    assert not USERS.search(str(columns))
    shown, hidden = map(packed_reply.decode, (shown, hidden))
    assert (sorted(shown.users), hidden.users) == (["alice", "bob"], [None, None])
    assert shown.places == hidden.places


def test_unexpected_exception(busy, node, caplog, format_log, monkeypatch):
    def fail(finder, known):
        raise RuntimeError("alice: /slurm/uid_42001/job_1")

    monkeypatch.setattr(CgroupFinder, "scan", fail)
    format_log(hide_users=True)
    node(busy, "--hide-users").scrape()
    assert "internal: RuntimeError" in caplog.text
    assert not USERS.search(caplog.text)


def test_owner_in_an_ad(machine, node):
    machine.condor_job("5.0", 100)
    exporter = node(machine, "--hide-users")
    assert exporter.scrape().users() == {"5.0": None}
    assert b"alice" not in exporter.exporter.serve_jobs().body
