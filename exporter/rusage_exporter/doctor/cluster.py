"""Whether the schedulers and the nodes answer what the controller exporter asks."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from rusage_exporter.controller.listings import busy_nodes, worth_polling
from rusage_exporter.controller.poller import NodePoller
from rusage_exporter.doctor.finding import FAIL, OK, SKIP, WARN, Finding, counted, some
from rusage_exporter.fanout import fan_out
from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.books import Answer, Books
from rusage_exporter.schedulers.listing import RUNNING, JobListing, NodeListing
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.client import Credentials

# An answer may take several commands, each with its own timeout, and each says why it failed.
_TIMEOUTS_PER_ANSWER = 4


def check(settings: Settings, schedulers: Sequence[str]) -> Iterator[Finding]:
    timeout = settings.command_timeout
    questions: dict[tuple[str, str], Callable[[], Answer]] = {}
    for name in schedulers:
        client = SCHEDULERS[name].client(settings, timeout)
        questions[f"{name}.jobs", client.jobs_source] = client.list_jobs
        questions[f"{name}.nodes", client.nodes_source] = client.list_nodes
        if "audit" in settings.collect:
            since = time.time() - settings.audit_interval
            questions[f"{name}.books", client.books_source] = partial(client.read_books, since)
    # At once, so that a daemon which hangs costs one timeout and not one for each question.
    deadline = time.monotonic() + _TIMEOUTS_PER_ANSWER * timeout
    answers = fan_out(lambda key: questions[key](), list(questions), len(questions), deadline)
    for (name, source), answer in answers.items():
        yield _judge(name, source, answer, settings)
    yield _nodes(settings, list(answers.values()))


def _judge(name: str, source: str, answer: Answer | SourceError, settings: Settings) -> Finding:
    if isinstance(answer, SourceError):
        answer = Answer(failures=[answer])
    shown = partial(SourceError.shown, hide_users=settings.hide_users)
    if answer.failures:
        causes = some(map(shown, answer.failures), "; ")
        message = causes if causes.startswith(source) else f"{source}: {causes}"
        return Finding(name, FAIL, message, _fix(name, answer.failures[0], settings))
    if answer.skipped:
        first = shown(answer.skipped[0])
        message = f"{source}: {counted(len(answer.skipped), 'record')} skipped: {first}"
        return Finding(name, WARN, message, "check that no wrapper script changes the output")
    return Finding(name, OK, f"{source} answers: {_summary(answer)}")


def _summary(answer: Answer) -> str:
    if isinstance(answer, JobListing):
        return f"{counted(answer.counts[RUNNING], 'job')} running"
    if isinstance(answer, NodeListing):
        up = sum(node.up for node in answer.nodes.values())
        return f"{up} of {counted(len(answer.nodes), 'node')} up"
    claims = len(answer.claims) if isinstance(answer, Books) else 0
    return f"{counted(claims, 'job')} booked lately"


def _fix(name: str, error: SourceError, settings: Settings) -> str:
    scheduler, _, question = name.partition(".")
    if error.reason == "timeout":
        return "see why the scheduler's daemon hangs; if it is only slow, raise --scheduler.timeout"
    if scheduler == "slurm" and settings.slurm_rest_url:
        return "check slurmrestd, --slurm.rest.url, and the token in --slurm.rest.token-file"
    variable = "SLURM_CONF" if scheduler == "slurm" else "CONDOR_CONFIG"
    otherwise = (
        "audit out of --collect" if question == "books" else f"{scheduler} out of --scheduler"
    )
    return (
        f"check that the daemons run, and this account's PATH and {variable}; or leave {otherwise}"
    )


def _targets(settings: Settings, answers: Sequence[object]) -> Mapping[str, Address]:
    if settings.node_targets:
        return dict(settings.node_targets)
    busy = busy_nodes(answer for answer in answers if isinstance(answer, JobListing))
    nodes = (answer for answer in answers if isinstance(answer, NodeListing))
    return worth_polling(nodes, busy, settings.node_port)


def _nodes(settings: Settings, answers: Sequence[object]) -> Finding:
    name, targets = "nodes.reachable", _targets(settings, answers)
    if not targets:
        if any(isinstance(answer, NodeListing) for answer in answers):
            fix = "bring a node up, or give --node.target"
            return Finding(name, WARN, "the scheduler has no node that is up", fix)
        if answers:
            return Finding(name, SKIP, "no scheduler has listed its nodes")
        fix = "put the scheduler's commands on PATH, or give --node.target or --collect daemons"
        return Finding(name, FAIL, "there is no scheduler to ask for the nodes", fix)
    try:
        credentials = Credentials.load(settings.node_http_config_file)
    except ValueError as error:
        return Finding(name, FAIL, str(error), "correct --node.http.config.file")
    reports, errors = NodePoller(settings.nodes_timeout, credentials).poll(targets)
    total = counted(len(targets), "node")
    if silent := sorted(targets.keys() - reports.keys()):
        return Finding(
            name,
            FAIL,
            f"{len(silent)} of {total} gave no report: {some(silent)} "
            f"({some(map(str, errors), '; ')})",
            "run `rusage-exporter node` there and open its port to this machine, or correct "
            "--node.port or --node.target; for TLS or a password, --node.http.config.file; "
            "where it runs, `rusage-exporter doctor` there says more",
        )
    return Finding(name, OK, f"{total} answered")
