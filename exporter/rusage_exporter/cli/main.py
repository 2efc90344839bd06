"""The `rusage-exporter` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from rusage_exporter import __version__, signals
from rusage_exporter.config import load
from rusage_exporter.config.settings import CONTROLLER_PORT
from rusage_exporter.errors import CommandError, UsageError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rusage-exporter",
        description="Prometheus exporter for the jobs and daemons of batch clusters.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    load.add_flags(add("node", "Serve the usage of this machine's jobs."), "node")
    load.add_flags(add("controller", "Serve job totals and daemon memory."), "controller")

    doctor = add("doctor", "Say what can be measured here, and the setting that fixes the rest.")
    doctor.add_argument("--json", action="store_true", help="Print the checks as JSON.")
    load.add_flags(doctor, "doctor")

    job = add("job", "Show one job's measured usage, and what to request next time.")
    job.add_argument("jobid", metavar="JOBID", help="As users type it: 123, 123_4 or 123.0.")
    job.add_argument("--json", action="store_true", help="Print the figures as JSON.")
    job.add_argument("--scheduler", metavar="NAME", help="Where several have that id.")
    job.add_argument(
        "--htcondor.schedd", dest="schedd", metavar="NAME", help="The same, for schedds."
    )
    job.add_argument(
        "--controller.url",
        dest="url",
        metavar="URL",
        default=f"http://localhost:{CONTROLLER_PORT}",
        help="The controller exporter. Default: %(default)s",
    )
    _add_http_config(job)

    _add_leak_report_flags(
        add("leak-report", "Write the evidence of a daemon's leak, from Prometheus's history.")
    )

    add("condor-ad", "Turn the HTCondor job ad on standard input into one report line.")

    bundle = add("bundle", "Write rules, dashboards, server configuration and systemd units.")
    bundle.add_argument("directory", metavar="DIR")
    bundle.add_argument(
        "--site.file",
        dest="site_file",
        metavar="FILE",
        help="The site's thresholds, selectors and addresses. "
        "Default: that of the last run, or DIR/site.yml",
    )
    bundle.add_argument("--force", action="store_true", help="Overwrite files that you changed.")

    demo = add("demo", "Run the whole system on loopback, with no scheduler and no root.")
    demo.add_argument(
        "--speedup",
        type=int,
        default=120,
        metavar="N",
        help="Divide every window of the rules by N, from 1 to 300. Default: %(default)s",
    )
    return parser


def _add_http_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--http.config.file",
        dest="http_config_file",
        metavar="FILE",
        help="TLS and credentials, in Prometheus's http_config format.",
    )


def _add_leak_report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prometheus.url", dest="url", metavar="URL", required=True, help="Has the history.")
    add("--daemon", metavar="NAME", help="Without it, the daemon that has grown most.")
    add("--instance", metavar="HOST:PORT", help="Where several hosts run that daemon.")
    add("--cluster", metavar="NAME", help="The same, for clusters.")
    add("--since", default="7d", metavar="DURATION", help="How far back. Default: %(default)s")
    add("--until", metavar="TIME", help="The end, in RFC 3339 or epoch seconds. Default: now")
    add("--format", choices=("markdown", "html"), help="Default: by --output, or else markdown.")
    add("--output", metavar="FILE", help="Default: standard output.")
    add("--mask-users", action="store_true", help="Replace user names with user-1, user-2, ...")
    _add_http_config(parser)


def main(argv: Sequence[str] | None = None) -> int:
    with signals.hangup_held():
        arguments = build_parser().parse_args(argv)
        if arguments.command not in ("node", "controller"):
            signals.release_hangup()
        return _run(arguments)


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
