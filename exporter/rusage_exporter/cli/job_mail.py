"""`rusage-exporter job-mail -s SUBJECT RECIPIENT`, as Slurm calls its MailProg.

Slurm runs up to 64 of these at once, and kills them when it shuts down. So none waits: each leaves
its letter in a spool, and one process outside Slurm's reach sends them all.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import sys
import time
from functools import partial

from rusage_exporter.config import values
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.job_mail.courier import Courier
from rusage_exporter.job_mail.letter import Letter, slurms_variables
from rusage_exporter.job_mail.spool import Spool

# Slurm's defaults, in its order.
_PROGRAMS = ("/bin/mail", "/usr/bin/mail")
_TIMEOUT_SECONDS = 5


def run(arguments: argparse.Namespace) -> None:
    if len(arguments.mail) != 2:
        raise UsageError("expected -s SUBJECT RECIPIENT, after any other flag")
    subject, recipient = arguments.mail
    letter = Letter(subject, recipient, slurms_variables(os.environ), time.time())
    program = _program(arguments.program)
    try:
        wait = values.duration(arguments.wait)
    except ValueError as error:
        raise UsageError(f"--wait: {error}") from error
    path = None
    try:
        spool = Spool(arguments.spool or f"/var/tmp/rusage-job-mail-{os.geteuid()}")
        path = spool.put(letter) if letter.tells_of_a_run else None
        # This also picks up the letters that a killed courier has left.
        if spool.paths() and spool.try_lock():
            _start(Courier(spool, partial(_ask, arguments), program, wait), spool)
    except OSError as error:
        print(f"rusage-exporter job-mail: sending without figures: {error}", file=sys.stderr)
        if path is not None:
            path.unlink()
        path = None
    if path is None:
        letter.send(program)


def _program(given: str | None) -> str:
    """Looked for now, while a failure still reaches Slurm's log."""
    names = [given] if given else _PROGRAMS
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        raise CommandError(f"cannot run {names[0]}; install it, or give --mail.program")
    return program


def _start(courier: Courier, spool: Spool) -> None:
    """Returns once it has left the process group, which Slurm kills when MailProg exits."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os.read(reader, 1)
        return
    try:
        os.setsid()
        spool.take_output()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, courier.stop)
        os.close(writer)
        courier.run()
    except Exception:
        with contextlib.suppress(OSError):
            sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _ask(arguments: argparse.Namespace, letter: Letter, is_last_try: bool) -> str | None:
    # Only the courier pays for these imports, and if they fail it still sends Slurm's mail.
    from rusage_exporter.cli.controller_client import ControllerClient
    from rusage_exporter.controller.lookup import JOB_ROUTE
    from rusage_exporter.job_mail import summary

    controller = ControllerClient(arguments.url, arguments.http_config_file)
    found = controller.get(JOB_ROUTE, summary.query(letter), _TIMEOUT_SECONDS)
    return summary.body(letter, found, is_last_try=is_last_try)
