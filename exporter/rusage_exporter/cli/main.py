"""The `rusage-exporter` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from rusage_exporter import __version__, signals
from rusage_exporter.config.settings import DEFAULT_URL, URL_FILE, URL_VARIABLE
from rusage_exporter.errors import CommandError, UsageError

_JOB_MAIL = "As Slurm's MailProg, add a job's usage to its last mail."


def build_parser() -> argparse.ArgumentParser:
    from rusage_exporter.config import load

    parser = argparse.ArgumentParser(
        prog="rusage-exporter",
        description="Prometheus exporter for the jobs and daemons of batch clusters.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    load.add_flags(add("node", "Run on each compute node: publish the usage of its jobs."), "node")
    load.add_flags(
        add(
            "controller",
            "Run beside the scheduler: publish job totals, the audit and daemon memory.",
        ),
        "controller",
    )

    doctor = add("doctor", "Check this machine's set-up, and say how to fix each problem.")
    doctor.add_argument("--json", action="store_true", help="Print the checks as JSON.")
    load.add_flags(doctor, "doctor")

    job = add("job", "Show one job's measured usage, and what to request next time.")
    job.add_argument("jobid", metavar="JOBID", help="The job's id, such as 123, 123_4 or 123.0.")
    job.add_argument("--json", action="store_true", help="Print the figures as JSON.")
    job.add_argument(
        "--scheduler",
        metavar="NAME",
        help="The job's scheduler, if several have a job with that id.",
    )
    job.add_argument(
        "--htcondor.schedd",
        dest="schedd",
        metavar="NAME",
        help="The job's schedd, if several have a job with that id.",
    )
    _add_controller_flags(job)

    jobs = add("jobs", "List running and ended jobs, with how well each used what it was given.")
    _add_listing_flags(jobs, ("table", "csv", "json"), order=None)

    report = add("report", "Total a period's usage by user, account or partition.")
    report.add_argument(
        "--by",
        action="append",
        metavar="LIST",
        help="Any of user, account, partition and scheduler. Default: user",
    )
    _add_listing_flags(report, ("table", "csv", "json", "html"), order="allocated_cpu_seconds")

    _add_job_mail_flags(add("job-mail", _JOB_MAIL))

    _add_leak_report_flags(
        add("leak-report", "Write a report on a daemon's memory leak, to send to the vendor.")
    )

    _add_heap_scan_flags(add("heap-scan", "Count a Slurm daemon's live and lost heap blocks."))

    add("condor-ad", "Turn the HTCondor job ad on standard input into a line for --reports.file.")

    bundle = add("bundle", "Write rules, dashboards, server configuration and systemd units.")
    bundle.add_argument(
        "directory", metavar="DIR", help="The folder to write to, or to bring up to date."
    )
    bundle.add_argument(
        "--site.file",
        dest="site_file",
        metavar="FILE",
        help="The site's thresholds, selectors and addresses. "
        "Default: that of the last run, or DIR/site.yml",
    )
    bundle.add_argument(
        "--force",
        action="store_true",
        help="Replace files that you changed, and save a copy of each.",
    )

    demo = add("demo", "Try everything on this machine, with a made-up scheduler and without root.")
    demo.add_argument(
        "--speedup",
        type=int,
        default=120,
        metavar="N",
        help="Run the alert rules N times faster, from 1 to 300. Default: %(default)s",
    )
    return parser


def _add_listing_flags(
    parser: argparse.ArgumentParser, formats: Sequence[str], order: str | None
) -> None:
    add = parser.add_argument
    for name in ("user", "account", "partition", "scheduler"):
        add(f"--{name}", action="append", metavar="LIST", help=f"Only the jobs of these {name}s.")
    add("--array", metavar="ID", help="Only the tasks of this array, or this HTCondor cluster.")
    add(
        "--state",
        action="append",
        metavar="LIST",
        help="Only runs in these states, such as running, ended, completed, failed or timeout.",
    )
    add("--idle", metavar="DURATION", help="Only running jobs that have been idle for this long.")
    add(
        "--since",
        metavar="TIME",
        help="Where the period begins: 7d, yesterday, 2026-11-01 or an ISO time. "
        "Default: a week before its end, and no limit with --array or --idle.",
    )
    add("--until", metavar="TIME", help="Where it ends. A date is that day's start. Default: now")
    add("--month", metavar="MONTH", help="The period is this month: 2026-11, november or last.")
    add(
        "--sort",
        default=order,
        metavar="COLUMN",
        help="A column of the CSV, such as cpu_efficiency or unused_cpu. "
        "The largest amount or the lowest efficiency comes first.",
    )
    add("--reverse", action="store_true", help="Sort the other way round.")
    add("--format", choices=formats, default="table", type=str.lower, help="Default: table")
    _add_controller_flags(parser)


def _add_controller_flags(parser: argparse.ArgumentParser) -> None:
    """What `ControllerClient` takes."""
    parser.add_argument(
        "--controller.url",
        dest="url",
        metavar="URL",
        help="The address of the controller exporter. "
        f"Default: ${URL_VARIABLE}, or else the line in {URL_FILE}, or else {DEFAULT_URL}",
    )
    _add_http_config(parser)


def _add_http_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--http.config.file",
        dest="http_config_file",
        metavar="FILE",
        help="TLS and credentials, in Prometheus's http_config format.",
    )


def _add_job_mail_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    # The rest is the job owner's text, and must not be taken for flags.
    add(
        "-s",
        dest="mail",
        nargs=argparse.REMAINDER,
        required=True,
        help="SUBJECT RECIPIENT, as Slurm gives them. They come last.",
    )
    add(
        "--mail.program",
        dest="program",
        metavar="FILE",
        help="What sends the mail. Default: /bin/mail, or else /usr/bin/mail",
    )
    add(
        "--wait",
        # Two polls more than the default --audit.interval.
        default="7m",
        metavar="DURATION",
        help="How long a mail may wait for the job's figures. Default: %(default)s",
    )
    add(
        "--spool.dir",
        dest="spool",
        metavar="DIR",
        help="Where mails wait, with the log. Default: /var/tmp/rusage-job-mail-UID",
    )
    _add_controller_flags(parser)


def _add_heap_scan_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--daemon",
        dest="daemons",
        action="append",
        default=[],
        metavar="NAME",
        help="A daemon to scan. Repeatable. "
        "Default: each slurmctld, slurmdbd, slurmd and slurmrestd that runs here.",
    )
    add(
        "--pid",
        dest="pids",
        action="append",
        default=[],
        type=int,
        metavar="N",
        help="A process to scan, whatever its name. Repeatable.",
    )
    add("--json", action="store_true", help="Print the figures as JSON.")
    add("--output", metavar="DIR", help="Also leave them here, for an exporter's --heap.dir.")


def _add_leak_report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--prometheus.url",
        dest="url",
        metavar="URL",
        required=True,
        help="The Prometheus that has the daemon's history.",
    )
    add(
        "--daemon",
        metavar="NAME",
        help="The daemon to report on. Default: the one that has grown most.",
    )
    add(
        "--instance",
        metavar="HOST:PORT",
        help="The daemon's instance label, if several hosts run it.",
    )
    add("--cluster", metavar="NAME", help="The daemon's cluster label, if several clusters run it.")
    add(
        "--since",
        default="7d",
        metavar="DURATION",
        help="How far back to look. Default: %(default)s",
    )
    add(
        "--until",
        metavar="TIME",
        help="Where the period ends, in RFC 3339 or epoch seconds. Default: now",
    )
    add(
        "--format",
        choices=("markdown", "html"),
        help="Default: html if --output ends in .html, and otherwise markdown.",
    )
    add("--output", metavar="FILE", help="The file to write. Default: standard output.")
    add("--mask-users", action="store_true", help="Replace user names with user-1, user-2, ...")
    _add_http_config(parser)


def main(argv: Sequence[str] | None = None) -> int:
    with signals.hangup_held():
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        if arguments.command not in ("node", "controller"):
            signals.release_hangup()
        return _run(arguments)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Slurm starts job-mail for every mail, and most of a start goes on the exporters' flags."""
    if list(argv[:1]) != ["job-mail"]:
        return build_parser().parse_args(argv)
    parser = argparse.ArgumentParser(
        prog="rusage-exporter job-mail", description=_JOB_MAIL, allow_abbrev=False
    )
    _add_job_mail_flags(parser)
    return parser.parse_args(argv[1:], argparse.Namespace(command="job-mail"))


def _run(arguments: argparse.Namespace) -> int:
    # Imported by name, so that a node loads none of the other commands' libraries.
    command = importlib.import_module(f"rusage_exporter.cli.{arguments.command.replace('-', '_')}")
    try:
        command.run(arguments)
        sys.stdout.flush()
    except (UsageError, CommandError) as error:
        print(f"rusage-exporter {arguments.command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # As with `--once | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
