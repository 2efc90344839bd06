"""Whether the schedulers and the nodes answer what the controller exporter asks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from rusage_exporter.background import fan_out
from rusage_exporter.config.settings import Settings
from rusage_exporter.controller.polling.poller import NodePoller
from rusage_exporter.controller.targets import busy_nodes, worth_polling
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.privacy import worded
from rusage_exporter.schedulers.client import (
    RUNNING,
    Accounting,
    Answer,
    Client,
    JobListing,
    NoAccountingError,
    NodeListing,
)
from rusage_exporter.schedulers.scheduler import Remote
from rusage_exporter.state import State
from rusage_exporter.text import counted, some

# An answer may take several commands, each with its own timeout, and each says why it failed.
_TIMEOUTS_PER_ANSWER = 4
# The check's name, which scripts depend on.
_ACCOUNTING = "books"
_HUNG = "see why the scheduler's daemon hangs; if it is only slow, raise --scheduler.timeout"


def check(settings: Settings, asked: Mapping[str, Remote]) -> Iterator[Finding]:
    state = State()
    clients = {name: remote.connect(settings, state) for name, remote in asked.items()}
    since = time.time() - settings.audit_interval
    questions: dict[tuple[str, str, str], Callable[[], Answer]] = {}
    for name, client in clients.items():
        questions[name, "jobs", client.jobs_source] = client.list_jobs
        questions[name, "nodes", client.nodes_source] = client.list_nodes
        if "audit" in settings.collect:
            read = partial(client.read_accounting, since)
            questions[name, _ACCOUNTING, client.accounting_source] = read
    # At once, so that a daemon which hangs costs one timeout and not one for each question.
    deadline = time.monotonic() + _TIMEOUTS_PER_ANSWER * settings.command_timeout
    answers = fan_out(lambda key: questions[key](), list(questions), len(questions), deadline)
    for (name, question, source), answer in answers.items():
        unwanted = (
            "audit out of --collect" if question == _ACCOUNTING else f"{name} out of --scheduler"
        )
        fix = f"{asked[name].remedy(settings)}; or leave {unwanted}"
        finding = _judge(f"{name}.{question}", source, answer, fix)
        if question == _ACCOUNTING and finding.status == OK and isinstance(answer, Accounting):
            listing = answers[name, "jobs", clients[name].jobs_source]
            if not answer.runs and isinstance(listing, JobListing):
                finding = _hidden(finding.name, clients[name], asked[name], listing) or finding
        yield finding
    yield _nodes(settings, state, list(answers.values()))


def _hidden(name: str, client: Client, remote: Remote, listing: JobListing) -> Finding | None:
    """An accounting that is empty although jobs have ended. Its settings may be unreadable."""
    due = time.time() - remote.policy.grace
    starts = {
        key.jobid: job.start_time
        for key, job in listing.jobs.items()
        if job.outcome and job.start_time and (job.end_time or due) < due
    }
    jobids = list(starts)[:1]
    if not (jobids and remote.policy.hidden_by):
        return None
    try:
        if client.read_accounting(starts[jobids[0]], jobids).runs:
            return None
    except SourceError:
        return None
    return Finding(
        name,
        FAIL,
        f"{client.accounting_source} shows no job, although {len(starts)} ended a while ago",
        f"look for {' or '.join(remote.policy.hidden_by)}; or leave audit out of --collect",
    )


def _judge(name: str, source: str, answer: Answer | SourceError, fix: str) -> Finding:
    if isinstance(answer, NoAccountingError):
        return Finding(name, SKIP, f"there is no audit, because {answer}")
    failures = [answer] if isinstance(answer, SourceError) else answer.failures
    if isinstance(answer, SourceError) or failures:
        start = "" if str(failures[0]).startswith(source) else f"{source}: "
        causes = worded(lambda show: start + some((show(each.text) for each in failures), "; "))
        return Finding(name, FAIL, causes, _HUNG if failures[0].reason == Reason.TIMEOUT else fix)
    if answer.restrictions:
        settings = some(each.setting for each in answer.restrictions)
        return Finding(name, FAIL, f"{source} is kept out by {settings}", f"change that; or {fix}")
    if isinstance(answer, NodeListing) and answer.negotiators == 0:
        fix = "start condor_negotiator on a central manager"
        return Finding(name, FAIL, "the collector knows no negotiator, so no job is matched", fix)
    if answer.skipped:
        start = f"{source}: {counted(len(answer.skipped), 'record')} skipped: "
        fix = "check that no wrapper script changes the output"
        return Finding(name, WARN, answer.skipped[0].after(start), fix)
    return Finding(name, OK, f"{source} answers: {_summary(answer)}")


def _summary(answer: Answer) -> str:
    if isinstance(answer, JobListing):
        return f"{counted(answer.counts[RUNNING], 'job')} running"
    if isinstance(answer, NodeListing):
        up = sum(node.up for node in answer.nodes.values())
        return f"{up} of {counted(len(answer.nodes), 'node')} up"
    records = len({key for key, _ in answer.runs}) if isinstance(answer, Accounting) else 0
    return f"{counted(records, 'job')} recorded lately"


def _nodes(settings: Settings, state: State, answers: Sequence[object]) -> Finding:
    name = "nodes.reachable"
    busy = busy_nodes(answer for answer in answers if isinstance(answer, JobListing))
    listed = (answer for answer in answers if isinstance(answer, NodeListing))
    targets = dict(settings.node_targets) or worth_polling(listed, busy, settings.node_port)
    if not targets:
        if any(isinstance(answer, NodeListing) for answer in answers):
            fix = "bring a node up, or give --node.target"
            return Finding(name, WARN, "the scheduler has no node that is up", fix)
        if answers:
            return Finding(name, SKIP, "no scheduler has listed its nodes")
        fix = "put the scheduler's commands on PATH, or give --node.target or --collect daemons"
        return Finding(name, FAIL, "there is no scheduler to ask for the nodes", fix)
    replies, errors = NodePoller(settings, state).poll(targets)
    total = counted(len(targets), "node")
    if silent := sorted(targets.keys() - replies.keys()):
        start = f"{len(silent)} of {total} did not answer: {some(silent)}"
        return Finding(
            name,
            FAIL,
            worded(lambda show: f"{start} ({some((show(e.text) for e in errors), '; ')})"),
            "run `rusage-exporter node` there and open its port to this machine, or correct "
            "--node.port or --node.target; for TLS or a password, --node.http.config.file; "
            "where it runs, `rusage-exporter doctor` there says more",
        )
    return Finding(name, OK, f"{total} answered")
