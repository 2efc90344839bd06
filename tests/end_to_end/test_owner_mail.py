"""A real Alertmanager, with the routing that `owner_mail` writes, mails a real SMTP server."""

import email
import email.policy
import json
import shutil

import pytest
import yaml
from aiosmtpd.controller import Controller

from rusage_exporter.demo.children import free_address, local_session
from tests.support.bundles import Folder, accepted
from tests.support.exporters import eventually

ALERTS = ("RusageJobIdle", "RusageJobMemoryUnused", "RusageGpusHeldIdle")
NO_MAILBOXES = ("", "2001", "a@b.org", "a,b", "a b", "a\nBcc: b", "-a", "a.", "<a>", "a%b", "é")


class Mailboxes:
    def __init__(self):
        self.mails = []

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 (aiosmtpd's name)
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((envelope.rcpt_tos, mail))
        return "250 OK"

    def of(self, user):
        return [mail for to, mail in self.mails if to == [f"{user}@example.org"]]


def text_of(mail):
    (part,) = (each for each in mail.walk() if not each.is_multipart())
    assert part.get_content_type() == "text/plain"
    return part.get_content()


@pytest.fixture
def mailboxes(cleanup):
    boxes = Mailboxes()
    boxes.address = free_address()
    server = Controller(boxes, *boxes.address, server_hostname="localhost", ready_timeout=120)
    server.start()
    cleanup.callback(server.stop)
    return boxes


@pytest.fixture
def start(tmp_path, children, mailboxes):
    """Gives a function that raises alerts. Only the waits that are named are shortened."""

    def start(**waits):
        site = {"owner_mail": {"domain": "example.org", "smarthost": str(mailboxes.address)}}
        folder = Folder(tmp_path / "out").write(site=json.dumps(site))
        config = folder.load("alerts/alertmanager.yml")
        config["route"].update(group_interval="100ms", repeat_interval="100ms")
        config["route"]["routes"][0].update(group_wait="2s", **waits)
        (folder / "alerts/short.yml").write_text(yaml.safe_dump(config))
        arguments = [
            shutil.which("alertmanager") or "prometheus-alertmanager",
            f"--config.file={folder / 'alerts/short.yml'}",
            f"--storage.path={tmp_path / 'data'}",
            "--cluster.listen-address=",
        ]
        address = children.serve("alertmanager", arguments, "/-/ready")

        def post(*alerts):
            with local_session() as session:
                session.post(f"http://{address}/api/v2/alerts", json=alerts).raise_for_status()

        return post

    return start


def alert(user, jobid, name=ALERTS[0], description=None, **more):
    labels = {"alertname": name, "severity": "warning", "user": user, "jobid": str(jobid)}
    notes = {"description": description or f"Job {jobid}.", "dashboard_url": f"https://g/{jobid}"}
    return {"labels": labels, "annotations": notes, **more}


def test_one_mail_has_all_of_a_users_jobs_and_no_other_follows(start, mailboxes):
    post = start()
    first = [alert("alice", jobid, name) for jobid, name in enumerate(ALERTS)]
    odd = alert("b.o-b", 5, description="{{ 1 }} <b>\r\n.\r\nBcc: eve@example.org")
    post(*first, odd, *(alert("many", jobid) for jobid in range(100)))
    eventually(lambda: len(mailboxes.mails) == 3)
    text = text_of(mailboxes.of("alice")[0])
    for jobid, advice in enumerate(("Idle CPUs:", "do not lower your request", "Idle GPUs:")):
        assert f"- Job {jobid}.\r\n  https://g/{jobid}\r\n" in text
        assert text.count(advice) == 1
    text = text_of(mailboxes.of("b.o-b")[0])
    assert "- {{ 1 }} <b>  .  Bcc: eve@example.org\r\n" in text
    assert "GPU" not in text
    assert "the first 30 of 100" in text_of(mailboxes.of("many")[0])

    # Her jobs all end, and then another is idle. The others' mails mark when hers would have come.
    post(*({**each, "endsAt": "2020-01-01T00:00:00Z"} for each in first), alert("carol", 6))
    eventually(lambda: mailboxes.of("carol"))
    post(alert("alice", 7), alert("b.o-b", 8))
    for user in ("dave", "erin"):
        post(alert(user, 9))
        eventually(lambda user=user: mailboxes.of(user))
    assert len(mailboxes.mails) == 6


def test_the_next_days_mail_has_only_the_jobs_that_are_idle_then(start, mailboxes):
    post = start(group_interval="2500ms", repeat_interval="2400ms")
    post(alert("alice", 1))
    eventually(lambda: mailboxes.mails)
    post(alert("alice", 1, endsAt="2020-01-01T00:00:00Z"), alert("alice", 2))
    texts = eventually(lambda: [t for t in map(text_of, mailboxes.of("alice")) if "Job 2." in t])
    assert "Job 1." not in texts[-1]


def test_only_a_plain_name_is_mailed(start, mailboxes):
    post = start()
    post(*(alert(user, 1) for user in NO_MAILBOXES), alert("zed", 1, "RusageLeftoverJobs"))
    for user in ("alice", "3m"):
        post(alert(user, 2))
        eventually(lambda user=user: mailboxes.of(user))
    assert len(mailboxes.mails) == 2


@pytest.mark.parametrize("name", ALERTS)
def test_receivers(tmp_path, name):
    routing = Folder(tmp_path).write(site="owner_mail: example.org") / "alerts/alertmanager.yml"
    for labels, receiver in (
        (["user=alice", "severity=critical"], "owner"),
        (["user=2001", "severity=warning"], "ticket"),
    ):
        test = ("amtool", "config", "routes", "test", f"--config.file={routing}")
        assert accepted(*test, f"alertname={name}", *labels).split()[0] == receiver
