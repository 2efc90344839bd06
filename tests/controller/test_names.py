"""Names that are hidden, hostile, or of a scheduler that nobody asks."""

import json

import pytest

from rusage_exporter.controller import lookup
from rusage_exporter.web.exposition import Format
from rusage_exporter.web.server import Request
from tests.support.cluster import part
from tests.support.commands import job, node
from tests.support.exporters import Controller, promtool_findings
from tests.support.fake_nodes import FakeNode, http_reply

HOSTILE = 'a"b\\c\n\x1b[31m<b>{{x}}\0\udcff'


@pytest.fixture
def cluster(commands, cleanup, tmp_path):
    """Starts a controller that asks Slurm, whose one node reports these parts."""
    server = cleanup.enter_context(FakeNode())

    def start(jobs, parts, *flags):
        server.reply = lambda: http_reply(*parts)
        commands.slurm(jobs, [node("n1")])
        commands.sacct([])
        flags = [*flags, f"--node.port={server.address.port}", f"--state.dir={tmp_path}/state"]
        return cleanup.enter_context(
            Controller("--scheduler=slurm", "--collect=jobs,audit", *flags)
        )

    return start


def find(controller, jobid):
    reply = controller.exporter.routes()[lookup.JOB_ROUTE](Request("", {"id": jobid}))
    (found,) = json.loads(reply.body)["jobs"]
    return found


def test_hidden_users_stay_hidden_when_the_state_directory_has_them(cluster, caplog, format_log):
    format_log(hide_users=True)
    with cluster([job(7), job(8, UserName="bob")], [part(60), part(5, jobid="8")]) as before:
        assert before.poll().by("user", "user_cpu_seconds_total") == {"alice": 60, "bob": 5}
    controller = cluster([job(7), job(9, State="SUNNY")], [part(70)], "--hide-users")
    page = controller.poll()
    output = page.text + caplog.text + json.dumps([find(controller, it) for it in "78"])
    assert [word for word in ("alice", "bob", 'user="') if word in output] == []
    assert "squeue line 2: expected a job id and a known state" in caplog.text
    assert page.value("user_cpu_seconds_total") == 75
    assert page.value("cluster_job_info", jobid="7", account="physics") == 1


def test_jobs_are_totalled_when_the_nodes_hide_users_too(cluster):
    page = cluster([], [part(60, scheduler="xce", user=None)], "--hide-users").poll()
    assert (page.value("cluster_job_info"), page.value("user_cpu_seconds_total")) == (1, 60)


def test_output_of_a_failed_command_is_not_logged_while_users_are_hidden(
    cluster, commands, caplog, format_log
):
    format_log(hide_users=True)
    controller = cluster([], [], "--hide-users")
    commands.shell("squeue", "echo '1|1|N/A|RUNNING|alice|'; exit 1")
    controller.poll()
    assert "squeue exited with 1" in caplog.text
    assert "alice" not in caplog.text


def test_hostile_names_in_a_report_stay_text(cluster):
    # The second would be printed just as the first is.
    names = [HOSTILE, HOSTILE.replace("\udcff", "\\udcff")]
    parts = [part(1, scheduler=it, jobid=it, user=it, place=str(n)) for n, it in enumerate(names)]
    for _ in range(2):
        with cluster([job(7)], [part(60), *parts]) as controller:
            page = controller.poll()
            assert page.by("user", "user_cpu_seconds_total") == {"alice": 60, names[1]: 2}
            assert page.jobids() == {"7", names[1]}
            assert page.find("source_errors_total") == []
            assert find(controller, names[1])["user"] == names[1]
            assert promtool_findings(controller.exporter.metrics(Format())) == (0, "")


def test_hostile_names_in_a_listing_stay_text(cluster, commands, caplog):
    name = 'a"b\\c\x1b[31m<b>'
    controller = cluster([job(7, Account=name)], [part(60)])
    assert controller.poll().by("account", "account_cpu_seconds_total") == {name: 60}
    commands.shell("squeue", r"printf 'no\033[2J\rERROR forged' >&2; exit 1")
    controller.poll()
    assert r"no\x1b[2J ERROR forged" in caplog.records[-1].args[-1].full


@pytest.mark.parametrize("slurm_answers", [True, False])
def test_scheduler_that_only_the_nodes_know_is_totalled_beside_slurm(
    cluster, commands, slurm_answers
):
    others = [part(30, scheduler="pbs", place="/pbs"), part(20, scheduler="lsf", place="/lsf")]
    controller = cluster([job(7)], [part(60), *others], "--audit.grace=0s")
    if not slurm_answers:
        commands.shell("squeue", "exit 1")
    page = controller.poll()
    assert page.by("scheduler", "user_cpu_seconds_total") == {"slurm": 60, "pbs": 30, "lsf": 20}
    assert page.value("cluster_job_info", scheduler="pbs", user="alice") == 1
    assert page.value("user_allocated_memory_bytes", scheduler="lsf") == 500
    assert page.by("scheduler", "audit_jobs").keys() == {"slurm"}
    assert not page.total("cluster_jobs_mismatched")
