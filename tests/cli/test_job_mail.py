"""`job-mail` behind the shipped script, called as slurmctld calls its MailProg.

`_mail_proc` in Slurm's agent.c gives the arguments, and `job_common_env_vars` the whole
environment. run_command.c reads the output to its end, and then kills the process group.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import threading
import time

import psutil
import pytest

from rusage_exporter import bundle
from rusage_exporter.demo.children import free_address
from rusage_exporter.job_mail import summary
from rusage_exporter.job_mail.letter import Letter
from rusage_exporter.web.routes import json_reply
from tests.support.bundles import Folder
from tests.support.commands import booked, job, node
from tests.support.exporters import COMMAND, Controller, eventually, serving
from tests.support.machine import BOOT_TIME, MIB

START = BOOT_TIME + 50
SUBJECT = "Slurm Job_id=9 Name=sim Ended, Run time 00:01:40, COMPLETED, ExitCode 0"
ENDED = {
    "SLURM_JOB_ID": "9",
    "SLURM_JOB_USER": "alice",
    "SLURM_JOB_NODELIST": "n1",
    "SLURM_JOB_START_TIME": str(START),
    "SLURM_JOB_MAIL_TYPE": "Ended",
}
_MAIL = """#!/bin/sh
body=$(/bin/cat)
[ -n "$body" ] && [ -e {box}/refuses-bodies ] && exit 1
printf '%s\\0' "$SLURM_JOB_ID" "$body" "$@" > {box}/$$
/bin/mv {box}/$$ {box}/$$.mail
"""


class Slurm:
    def __init__(self, directory):
        self.box, self.spool, self.script = (directory / n for n in ("box", "spool", "job-mail"))
        self.box.mkdir()
        self._mail = directory / "mail"
        self._mail.write_text(_MAIL.format(box=self.box))
        self._mail.chmod(0o755)
        self.configure(free_address())

    def configure(self, address, wait="1h", command=COMMAND):
        flags = f"--controller.url=http://{address} --wait={wait}"
        self.script.write_text(
            (bundle.root() / "deploy/job-mail")
            .read_text()
            .replace("/usr/bin/mail", str(self._mail))
            .replace("/opt/rusage-exporter/bin/rusage-exporter", shlex.join(command))
            .replace("/var/tmp/rusage-job-mail-$(id -u)", str(self.spool))
            .replace("--mail.program", f"{flags} --mail.program")
        )
        self.script.chmod(0o755)

    def mail(self, subject=SUBJECT, recipient="alice", **changes):
        kept = {name: it for name, it in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
        with subprocess.Popen(
            [self.script, "-s", subject, recipient],
            env={**kept, **ENDED, **changes},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            output = process.communicate(timeout=120)[0].decode()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, output
        return output

    def processes(self):
        every = psutil.process_iter(["cmdline"])
        return [it for it in every if f"--spool.dir={self.spool}" in (it.info["cmdline"] or ())]

    def mails(self):
        """Each one's job id, body and arguments."""
        return sorted(tuple(it.read_text().split("\0")[:-1]) for it in self.box.glob("*.mail"))

    def all_mails(self):
        eventually(lambda: not self.processes())
        return self.mails()


@pytest.fixture
def slurm(tmp_path):
    made = Slurm(tmp_path)
    yield made
    for process in made.processes():
        process.kill()


def plain(jobid="9", subject=SUBJECT, recipient="alice"):
    return (jobid, "", "-s", subject, recipient)


@pytest.fixture
def end_job(slurm, machine, commands, served_node, cleanup):
    """The controller exporter has job 9 running, until this is called."""
    path = machine.slurm_job(9, cpu=50, anon=300 * MIB)
    commands.slurm([job(9, NodeList="n1")], [node("n1")])
    commands.sacct([])
    target = f"--node.target=n1={served_node(machine)}"
    controller = Controller("--scheduler=slurm", "--audit.interval=1ms", target)
    controller.poll()
    answer, asked = controller.exporter.routes()["/api/v1/job"], threading.Event()

    def route(request):
        reply = answer(request)
        asked.set()
        return reply

    slurm.configure(cleanup.enter_context(serving({"/api/v1/job": route})))

    def end():
        machine.usage(path, cpu=100, populated=0)
        commands.slurm([job(9, State="COMPLETED", NodeList="n1", EndTime=START + 100)])
        commands.sacct([booked(9, NodeList="n1"), booked("9.batch", MaxRSS="290M")])
        controller.poll()

    end.asked = asked
    return end


def test_mail_waits_for_the_final_figures_and_slurm_does_not(slurm, end_job):
    assert slurm.mail() == ""
    eventually(end_job.asked.is_set)
    assert slurm.mails() == []
    end_job()
    ((jobid, body, *arguments),) = slurm.all_mails()
    assert (jobid, arguments) == ("9", ["-s", SUBJECT, "alice"])
    assert body.startswith("slurm job 9\n")
    assert "CPU time           0:01:40" in body


def test_slurms_own_follows_if_the_summary_is_refused(slurm, end_job):
    end_job()
    (slurm.box / "refuses-bodies").touch()
    slurm.mail()
    assert slurm.all_mails() == [plain()]
    assert "exit status 1" in (slurm.spool / "log").read_text()


@pytest.mark.parametrize("answer", [None, {}, {"jobs": []}, {"jobs": [1]}])
def test_without_figures_in_time_slurms_own_is_sent(slurm, cleanup, answer):
    address = free_address()
    if answer is not None:
        reply = json_reply(answer, hide_users=False)
        address = cleanup.enter_context(serving({"/api/v1/job": lambda request: reply}))
    slurm.configure(address, wait="1s")
    slurm.mail()
    assert slurm.all_mails() == [plain()]
    assert "no figures in time" in (slurm.spool / "log").read_text()


@pytest.mark.parametrize("change", [{"SLURM_JOB_MAIL_TYPE": "Began"}, {"SLURM_JOB_NODELIST": ""}])
def test_mail_that_can_have_no_figures_goes_at_once(slurm, change):
    slurm.mail(**change)
    assert slurm.mails() == [plain()]


def test_spool_that_others_can_write_is_not_used(slurm):
    slurm.spool.mkdir()
    slurm.spool.chmod(0o777)
    assert "only this user can write" in slurm.mail()
    assert slurm.mails() == [plain()]


@pytest.mark.parametrize("broken", [{"command": ["/absent"]}, {"wait": "soon"}])
@pytest.mark.parametrize("recipient", ["alice", "-X/a"])
def test_broken_installation_still_sends_slurms_own(slurm, broken, recipient):
    slurm.configure(free_address(), **broken)
    slurm.mail(recipient=recipient)
    assert slurm.mails() == [plain()]


def test_many_mails_wait_in_one_process_which_sends_them_when_it_is_stopped(slurm):
    slurm.mail(SLURM_JOB_ID="0")
    # The rest need no Python.
    slurm.configure(free_address(), command=["/absent"])
    for jobid in range(1, 99):
        assert slurm.mail(SLURM_JOB_ID=str(jobid)) == ""
    (courier,) = slurm.processes()
    assert slurm.mails() == []
    courier.terminate()
    assert slurm.all_mails() == sorted(plain(str(jobid)) for jobid in range(99))


def test_next_mail_picks_up_after_a_kill_and_past_a_damaged_letter(slurm):
    slurm.mail()
    slurm.processes()[0].kill()
    assert slurm.all_mails() == []
    (slurm.spool / "0.letter").write_text("{")
    slurm.mail(SLURM_JOB_ID="10")
    eventually((slurm.spool / "log").read_text)
    slurm.processes()[0].terminate()
    assert slurm.all_mails() == [plain("10"), plain()]


@pytest.mark.parametrize(
    ("recipient", "expected"),
    [
        ("a+b@example.org,c-d", "a+b@example.org,c-d"),
        *((it, "alice") for it in ("--wait=0", "a -X", "|a", "/a", "+a", "a\nBcc: b")),
    ],
)
def test_owners_text_stays_text(slurm, recipient, expected):
    """By the script alone, by the command, and through a letter that the script wrote."""
    for kind in ("Began", "Ended", "Ended"):
        slurm.mail("Name=é $(a)\nBcc: b", recipient, SLURM_JOB_MAIL_TYPE=kind)
    slurm.processes()[0].terminate()
    subjects = [f"Name=é $(a){newline}Bcc: b" for newline in (" ", "\\n", "\\n")]
    assert slurm.all_mails() == [plain(subject=it, recipient=expected) for it in subjects]


def test_bundle_writes_the_script_for_its_program(tmp_path):
    folder = Folder(tmp_path).write(site=json.dumps({"program": "/my $opt/rusage-exporter"}))
    assert " '/my $opt/rusage-exporter' job-mail " in (folder / "deploy/job-mail").read_text()


def letter(subject=SUBJECT, **changes):
    return Letter(subject, "alice", {**ENDED, **changes}, time.time())


def ended(**changes):
    totals = {"cpu_seconds_total": 1, "start_time_seconds": START, "end_time_seconds": time.time()}
    facts = {"scheduler": "slurm", "jobid": "9", "user": "alice", "state": "ended", "nodes": []}
    return {**facts, "totals": totals, **changes}


@pytest.mark.parametrize(
    ("said", "known", "has_summary"),
    [
        ({}, {}, True),
        ({}, {"user": "bob"}, False),
        ({}, {"totals": {"start_time_seconds": START}}, False),
        ({"SLURM_JOB_START_TIME": str(START + 60)}, {}, False),
        ({"SLURM_JOB_START_TIME": ""}, {}, True),
        ({"SLURM_JOB_START_TIME": "", "SLURM_JOB_RESTART_COUNT": "1"}, {}, False),
    ],
)
def test_summary_is_only_of_this_run_and_waits_for_the_accounting(said, known, has_summary):
    found = {"jobs": [ended(**known)]}
    assert summary.body(letter(**said), found, is_last_try=False) is None
    assert bool(summary.body(letter(**said), found, is_last_try=True)) == has_summary


@pytest.mark.parametrize("is_final", [False, True])
def test_job_that_was_read_at_its_end_needs_no_accounting(is_final):
    known = ended(outcome="COMPLETED", nodes=[{"node": "n1", "usage_final": is_final}])
    assert bool(summary.body(letter(), {"jobs": [known]}, is_last_try=False)) == is_final


def test_array_is_summed_up_once_all_its_tasks_are_known():
    said = {"SLURM_ARRAY_JOB_ID": "9", "SLURM_ARRAY_TASK_ID": "1", "SLURM_ARRAY_TASK_COUNT": "3"}
    whole = letter("Slurm Array Summary Job_id=9_* (9) Name=sim Ended", **said)
    assert (summary.query(whole)["id"], summary.query(letter(**said))["id"]) == ("9", "9_1")
    two, three = ({"array": "9", "jobs": [ended()] * count} for count in (2, 3))
    assert summary.body(whole, two, is_last_try=True) is None
    assert "job 9, summed up" in summary.body(whole, three, is_last_try=True)
